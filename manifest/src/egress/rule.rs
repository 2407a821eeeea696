//! One entry of an `allow` or `deny` list.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::Destination;
use crate::host::{self, Host, Invalid};

/// The name by which an enclave reaches its parent's loopback.
const PARENT: &str = "host";

/// A name pattern, an address or a range, with an optional port. It displays as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    text: String,
    hosts: Hosts,
    port: Option<u16>,
}

impl Rule {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let (hosts, port) = host::split_port(text)?;
        let hosts = if let Some((address, prefix)) = hosts.split_once('/') {
            Hosts::Range(range(address, prefix).ok_or(Invalid::Range)?)
        } else if let Ok(address) = hosts.parse::<IpAddr>() {
            Hosts::Range(address.to_canonical().into())
        } else {
            Hosts::Names(host::name_pattern(hosts)?)
        };
        Ok(Self { text: text.to_owned(), hosts, port })
    }

    pub(super) fn matches(&self, destination: &Destination) -> bool {
        let host_matches = match (&self.hosts, &destination.host) {
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            // Opening the internet with `**` must not open the parent's own services too.
            (Hosts::Names(pattern), Host::Name(name)) if name == PARENT => pattern == PARENT,
            (Hosts::Names(pattern), Host::Name(name)) => name_matches(pattern, name),
            _ => false,
        };
        host_matches && self.port.is_none_or(|port| port == destination.port)
    }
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

/// Compares from the right. As in enclaver, `**` takes all the labels that remain.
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
