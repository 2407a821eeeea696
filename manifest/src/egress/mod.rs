//! Which destinations the enclave may connect to.

mod destination;
mod rule;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub use destination::{Destination, InvalidDestination};
pub use rule::{InvalidRule, Rule};

use crate::host::Host;

/// A manifest's egress rules. The default has none, and so denies everything.
#[derive(Clone, Debug, Default)]
pub struct Egress {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
}

impl Egress {
    /// Rules from another source than a manifest.
    pub fn new(allow: Vec<Rule>, deny: Vec<Rule>) -> Self {
        Self { allow, deny }
    }

    /// Whether there is no `allow` rule.
    pub fn is_closed(&self) -> bool {
        self.allow.is_empty()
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

    /// As [`decide`](Self::decide), and then judges the `address` that is about to be dialled.
    ///
    /// A `deny` rule that covers the address refuses it. So does a name that leads to the parent's
    /// loopback or to a link-local address, unless an `allow` rule covers that too.
    ///
    /// ```
    /// # use vestibule_manifest::{Egress, Rule};
    /// let rules = Egress::new(vec![Rule::try_from("**".to_owned())?], Vec::new());
    /// let destination = "rebound.example:80".parse()?;
    /// assert!(rules.decide_address(&destination, "192.0.2.1".parse()?).is_allowed());
    /// assert!(!rules.decide_address(&destination, "127.0.0.1".parse()?).is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn decide_address(&self, destination: &Destination, address: IpAddr) -> Decision {
        let (as_written, address) = (self.decide(destination), reached_by(address));
        let covers = |rule: &&Rule| rule.covers(address, destination.port);
        match self.deny.iter().find(covers) {
            _ if !as_written.is_allowed() => as_written,
            Some(rule) => Decision::Denied(rule.clone()),
            None if is_local(address) && !self.allow.iter().any(|rule| covers(&rule)) => {
                Decision::Local(address)
            }
            None => as_written,
        }
    }

    /// Whether `name` is permitted on any port, so that a program may be told that it exists.
    pub fn permits_name(&self, name: &str) -> bool {
        let Ok(host @ Host::Name(_)) = Host::parse(name) else { return false };
        let denies = |port| {
            (self.deny.iter())
                .any(|rule| rule.matches_host(&host) && [None, port].contains(&rule.port()))
        };
        self.allow.iter().any(|rule| rule.matches_host(&host) && !denies(rule.port()))
    }
}

/// The address that a connection to `address` arrives at.
fn reached_by(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    }
}

fn is_local(address: IpAddr) -> bool {
    /// Over IPv6, EC2 serves its instance metadata here and not on a link-local address.
    const EC2_SERVICES: [u16; 2] = [0xfd00, 0xec2];
    address.is_loopback()
        || match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => {
                address.is_unicast_link_local() || address.segments().starts_with(&EC2_SERVICES)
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
    /// It leads to this loopback or link-local address, which no `allow` rule covers.
    Local(IpAddr),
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
            Self::Local(address) => write!(
                f,
                "denied: it leads to {address}, which is the parent's own and needs a rule that covers it"
            ),
        }
    }
}
