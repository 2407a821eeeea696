//! Which destinations the enclave may connect to.

mod destination;
mod local;
mod rule;

use std::fmt;
use std::net::IpAddr;

pub use destination::{Destination, InvalidDestination};
pub use rule::{InvalidRule, Rule};

use self::local::{is_local, reached_by};
use crate::host::{self, Host, PARENT, UDP};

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
    /// An `allow` rule is for TCP, or with `udp:` for UDP. A `deny` rule without it is for both.
    ///
    /// Names are judged by name rules, and none is resolved. An address is judged as by
    /// [`decide_address`](Self::decide_address).
    pub fn decide(&self, destination: &Destination) -> Decision {
        match destination.address() {
            Some(address) => self.decide_address(destination, address),
            None => self.decide_as_written(destination),
        }
    }

    /// Judges a destination, and then the `address` that is about to be dialled for it.
    ///
    /// A `deny` rule that covers the address refuses it. A loopback, link-local or EC2 service
    /// address also needs an `allow` rule that covers it and only such addresses, which
    /// `0.0.0.0/0` does not.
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
        let as_written = self.decide_as_written(destination);
        if !as_written.is_allowed() {
            return as_written;
        }
        let address = reached_by(address);
        let covers = |rule: &&Rule| rule.covers(address, destination.port);
        if let Some(rule) = self.denying(destination.is_udp).find(covers) {
            return Decision::Denied(rule.clone());
        }
        if !is_local(address.into()) {
            return as_written;
        }
        match self.allowing(destination.is_udp).filter(covers).find(|rule| rule.is_local()) {
            Some(rule) => Decision::Allowed(rule.clone()),
            None if destination.is_udp => Decision::LocalUdp(address),
            None => Decision::Local(address),
        }
    }

    fn decide_as_written(&self, destination: &Destination) -> Decision {
        let matches = |rule: &&Rule| rule.matches(destination);
        if let Some(rule) = self.denying(destination.is_udp).find(matches) {
            return Decision::Denied(rule.clone());
        }
        let rule = self.allowing(destination.is_udp).find(matches);
        rule.cloned().map_or(Decision::Unlisted, Decision::Allowed)
    }

    fn allowing(&self, is_udp: bool) -> impl Iterator<Item = &Rule> {
        self.allow.iter().filter(move |rule| rule.is_udp == is_udp)
    }

    fn denying(&self, is_udp: bool) -> impl Iterator<Item = &Rule> {
        self.deny.iter().filter(move |rule| is_udp || !rule.is_udp)
    }

    /// Lets a wide rule such as `0.0.0.0/0` open this one local destination.
    pub(crate) fn open_to_wide_rules(&mut self, destination: &Destination) {
        if let Decision::Allowed(rule) = self.decide_as_written(destination)
            && let Some(address) = destination.address()
        {
            self.allow.push(rule.narrowed_to(address, destination.port));
        }
    }

    /// Whether `name` is permitted on any port, so that a program may be told that it exists.
    pub fn permits_name(&self, name: &str) -> bool {
        let Ok(host @ Host::Name(_)) = Host::parse(name) else { return false };
        let is_denied = |allow: &Rule| {
            (self.denying(allow.is_udp))
                .any(|rule| rule.matches_host(&host) && [None, allow.port].contains(&rule.port))
        };
        self.allow.iter().any(|rule| rule.matches_host(&host) && !is_denied(rule))
    }

    /// The one spelling of `name`, if DNS may be asked about it: it is permitted, or it is
    /// `_SERVICE._PROTOCOL.` and then such a name. `host` is no name in DNS.
    ///
    /// ```
    /// # use vestibule_manifest::{Egress, Rule};
    /// let rules = Egress::new(vec![Rule::try_from("db.example:27017".to_owned())?], Vec::new());
    /// assert!(rules.name_to_query("_mongodb._tcp.DB.example.").is_some());
    /// assert!(rules.name_to_query("secret.db.example").is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn name_to_query(&self, name: &str) -> Option<String> {
        let name = host::name(name).ok()?;
        let is_permitted = |name: &str| name != PARENT && self.permits_name(name);
        let host = Host::Name(name.clone());
        let is_denied = self.denying(false).any(|it| it.port.is_none() && it.matches_host(&host));
        let is_service = !is_denied && host::strip_service(&name).is_some_and(is_permitted);
        (is_service || is_permitted(&name)).then_some(name)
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
    /// It leads to this local address, which no `allow` rule for local addresses covers.
    Local(IpAddr),
    /// The same, for UDP.
    LocalUdp(IpAddr),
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
            Self::Local(address) | Self::LocalUdp(address) => write!(
                f,
                "denied: it leads to {address}, which is the parent's own; to permit it, add `{}{address}` to egress.allow",
                if matches!(self, Self::LocalUdp(_)) { UDP } else { "" }
            ),
        }
    }
}
