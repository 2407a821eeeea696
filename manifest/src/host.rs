//! Host names, addresses and ports, each reduced to one spelling so that no other escapes a rule.

use std::fmt;
use std::net::IpAddr;

/// The name by which an enclave reaches its parent's loopback.
pub(crate) const PARENT: &str = "host";

/// What stands before a rule or a destination that is for UDP.
pub(crate) const UDP: &str = "udp:";

const MAX_NAME_LEN: usize = 253;
const MAX_LABEL_LEN: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    /// Never IPv4-mapped: `::ffff:10.0.0.1` reaches `10.0.0.1`, so it is that address.
    Address(IpAddr),
    /// In lower case, without a trailing dot.
    Name(String),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => name(text).map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// What is wrong with a host, a port or a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("expected a port from 1 to 65535")]
    Port,
    #[error("expected HOST:PORT, with an IPv6 address in brackets")]
    NoPort,
    #[error("expected a host, not a URL; leave out the scheme and the path")]
    Url,
    #[error("not a valid IP address")]
    Address,
    #[error("not a valid CIDR range such as 10.0.0.0/8 or fd00::/8")]
    Range,
    #[error("the name, or a part between its dots, is empty")]
    EmptyLabel,
    #[error("a name has at most {MAX_NAME_LEN} characters, and {MAX_LABEL_LEN} between dots")]
    TooLong,
    #[error("a name cannot contain {0:?}")]
    Character(char),
    #[error("names are ASCII; write an international one in its xn-- form")]
    NotAscii,
    #[error("`*` and `**` stand for whole parts of a name, as in *.example.com")]
    PartialWildcard,
    #[error(
        "a label before `**` would be ignored; write `*` for each unknown label, as in \
         kms.*.amazonaws.com, or begin the rule with `**`"
    )]
    LabelBeforeStars,
    #[error("ACME's TLS-ALPN-01 challenge cannot prove a wildcard")]
    AcmeWildcard,
}

/// What follows `udp:`. In `udp:53` that is a host's name, and so there is nothing.
pub(crate) fn strip_udp(text: &str) -> Option<&str> {
    let (prefix, rest) = text.split_at_checked(UDP.len())?;
    let is_port = rest.bytes().all(|byte| byte.is_ascii_digit());
    (prefix.eq_ignore_ascii_case(UDP) && !is_port && !rest.starts_with("//")).then_some(rest)
}

/// The name behind `_SERVICE._PROTOCOL.`, each of which has at most 15 characters (RFC 6335).
pub(crate) fn strip_service(name: &str) -> Option<&str> {
    let mut parts = name.splitn(3, '.');
    let is_service = |label: &str| label.starts_with('_') && (2..=16).contains(&label.len());
    (is_service(parts.next()?) && is_service(parts.next()?)).then(|| parts.next())?
}

/// Takes an optional `:PORT` off the end, and the brackets off an IPv6 address or range.
pub(crate) fn split_port(text: &str) -> Result<(&str, Option<u16>), Invalid> {
    if text.contains("://") {
        return Err(Invalid::Url);
    }
    let (host, port) = if let Some(bracketed) = text.strip_prefix('[') {
        match bracketed.split_once(']') {
            Some((host, _)) if !host.contains(':') => return Err(Invalid::Address),
            Some((host, "")) => (host, None),
            Some((host, rest)) => (host, Some(rest.strip_prefix(':').ok_or(Invalid::Port)?)),
            None => return Err(Invalid::Address),
        }
    } else {
        match text.split_once(':') {
            // Two colons or more make a bare IPv6 address, which cannot carry a port.
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (text, None),
        }
    };
    let port = port.map(|port| decimal(port).filter(|&port| port != 0).ok_or(Invalid::Port));
    Ok((host, port.transpose()?))
}

/// Parses digits and nothing else; `str::parse` alone would take a sign.
pub(crate) fn decimal<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// Checks a host name, and returns it in lower case without a trailing dot.
pub(crate) fn name(text: &str) -> Result<String, Invalid> {
    let name = name_pattern(text)?;
    if name.contains('*') { Err(Invalid::Character('*')) } else { Ok(name) }
}

/// As [`name`], but a label may also be `*`, and the first may be `**`.
pub(crate) fn name_pattern(text: &str) -> Result<String, Invalid> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    if name.contains(':') || looks_like_ipv4(&name) {
        return Err(Invalid::Address);
    }
    if name.len() > MAX_NAME_LEN {
        return Err(Invalid::TooLong);
    }
    name.split('.').filter(|label| !is_wildcard(label)).try_for_each(check_label)?;
    if name.split('.').skip(1).any(|label| label == "**") {
        return Err(Invalid::LabelBeforeStars);
    }
    Ok(name)
}

fn check_label(label: &str) -> Result<(), Invalid> {
    match label.chars().find(|&c| !c.is_ascii_alphanumeric() && c != '-' && c != '_') {
        Some('*') => Err(Invalid::PartialWildcard),
        Some(c) if c.is_alphabetic() => Err(Invalid::NotAscii),
        Some(c) => Err(Invalid::Character(c)),
        None if label.is_empty() => Err(Invalid::EmptyLabel),
        None if label.len() > MAX_LABEL_LEN => Err(Invalid::TooLong),
        None => Ok(()),
    }
}

/// Resolvers read `127.1`, `0x7f000001` and `2130706433` as addresses, so as names these would
/// slip past address rules. As rules, `10.0.0.256` and `10.0.0.*` would silently match nothing.
fn looks_like_ipv4(name: &str) -> bool {
    name.rsplit('.').find(|label| !is_wildcard(label)).is_some_and(|last| {
        match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => !last.is_empty() && last.bytes().all(|b| b.is_ascii_digit() || b == b'-'),
        }
    })
}

fn is_wildcard(label: &str) -> bool {
    matches!(label, "*" | "**")
}
