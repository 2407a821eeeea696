//! One entry of an `allow` or `deny` list.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;

use super::{Destination, local};
use crate::host::{self, Host, Invalid, PARENT};

/// A name pattern, an address or a range, with an optional port, and with `udp:` before it if it is
/// for UDP. It displays as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rule {
    text: String,
    hosts: Hosts,
    pub(crate) port: Option<u16>,
    pub(crate) is_udp: bool,
}

impl Rule {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let after_udp = host::strip_udp(text);
        let (hosts, port) = host::split_port(after_udp.unwrap_or(text))?;
        let hosts = if let Some((address, prefix)) = hosts.split_once('/') {
            Hosts::Range(range(address, prefix).ok_or(Invalid::Range)?)
        } else if let Ok(address) = hosts.parse::<IpAddr>() {
            Hosts::Range(address.to_canonical().into())
        } else {
            Hosts::Names(host::name_pattern(hosts)?)
        };
        Ok(Self { text: text.to_owned(), hosts, port, is_udp: after_udp.is_some() })
    }

    pub(super) fn matches(&self, destination: &Destination) -> bool {
        self.matches_host(&destination.host) && self.matches_port(destination.port)
    }

    /// Whether it covers an address that is about to be dialled, whichever name led there.
    pub(super) fn covers(&self, address: IpAddr, port: u16) -> bool {
        let covers_host = match &self.hosts {
            Hosts::Range(range) => range.contains(&address),
            Hosts::Names(pattern) => pattern == PARENT && address.is_loopback(),
        };
        covers_host && self.matches_port(port)
    }

    /// Whether it covers local addresses only, so that its author must have meant them.
    pub(super) fn is_local(&self) -> bool {
        match &self.hosts {
            Hosts::Range(range) => local::is_local(*range),
            Hosts::Names(pattern) => pattern == PARENT,
        }
    }

    /// A rule for one address and port, which still displays as this one.
    pub(super) fn narrowed_to(self, address: IpAddr, port: u16) -> Self {
        Self { hosts: Hosts::Range(address.into()), port: Some(port), ..self }
    }

    pub(super) fn matches_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            // Opening the internet with `**` must not open the parent's own services too.
            (Hosts::Names(pattern), Host::Name(name)) if name == PARENT => pattern == PARENT,
            (Hosts::Names(pattern), Host::Name(name)) => name_matches(pattern, name),
            _ => false,
        }
    }

    fn matches_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }
}

impl TryFrom<String> for Rule {
    type Error = InvalidRule;

    fn try_from(text: String) -> Result<Self, InvalidRule> {
        Self::parse(&text).map_err(|why| InvalidRule { text, why })
    }
}

/// Why some text is not a [`Rule`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text:?} is not a rule: {why}")]
pub struct InvalidRule {
    text: String,
    why: Invalid,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Range(IpNet),
    Names(String),
}

/// Destinations are never IPv4-mapped, so a range of mapped addresses becomes an IPv4 range.
fn range(address: &str, prefix: &str) -> Option<IpNet> {
    let range = IpNet::new(address.parse().ok()?, host::decimal(prefix)?).ok()?;
    if let IpNet::V6(range) = range
        && let Some(address) = range.addr().to_ipv4_mapped()
        && let Some(prefix) = range.prefix_len().checked_sub(96)
    {
        return Ipv4Net::new(address, prefix).ok().map(IpNet::V4);
    }
    Some(range)
}

/// Compares from the right. `**` takes all the labels that remain.
fn name_matches(pattern: &str, name: &str) -> bool {
    let mut labels = name.rsplit('.');
    for wanted in pattern.rsplit('.') {
        match (wanted, labels.next()) {
            ("**", Some(_)) => return true,
            ("*", Some(_)) => {}
            (wanted, Some(label)) if wanted == label => {}
            _ => return false,
        }
    }
    labels.next().is_none()
}
