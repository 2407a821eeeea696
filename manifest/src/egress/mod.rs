//! Which destinations the enclave may connect to.

mod destination;
mod rule;

use std::fmt;

pub use destination::{Destination, InvalidDestination};
pub use rule::Rule;

/// A manifest's egress rules. The default has none, and so denies everything.
#[derive(Clone, Debug, Default)]
pub struct Egress {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
}

impl Egress {
    pub(crate) fn new(allow: Vec<Rule>, deny: Vec<Rule>) -> Self {
        Self { allow, deny }
    }

    /// Allows a destination that matches an `allow` rule and no `deny` rule, in whatever order.
    ///
    /// The destination is judged as written: names by name rules, addresses by address rules.
    /// No name is resolved.
    pub fn decide(&self, destination: &Destination) -> Decision {
        let first_match = |rules: &[Rule]| rules.iter().find(|r| r.matches(destination)).cloned();
        match first_match(&self.deny) {
            Some(rule) => Decision::Denied(rule),
            None => first_match(&self.allow).map_or(Decision::Unlisted, Decision::Allowed),
        }
    }
}

/// What the rules say about one destination. It displays with the rule that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Decision {
    /// This `allow` rule matches, and no `deny` rule does.
    Allowed(Rule),
    /// This `deny` rule matches.
    Denied(Rule),
    /// No rule matches, so the destination is denied.
    Unlisted,
}

impl Decision {
    /// Whether the connection may be made.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed(_))
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed(rule) => write!(f, "allowed by the egress.allow rule `{rule}`"),
            Self::Denied(rule) => write!(f, "denied by the egress.deny rule `{rule}`"),
            Self::Unlisted => f.write_str("denied: no egress.allow rule matches"),
        }
    }
}
