//! A web origin, reduced to the one spelling that browsers send (RFC 6454, section 6.2).

use std::net::Ipv6Addr;

use crate::host::{self, Host, Invalid};

pub(super) fn parse(text: &str) -> Result<String, String> {
    const FORM: &str = "expected a page's scheme and host, such as https://app.example.com";
    if text.contains('*') {
        return Err("list each origin; there are no wildcards".to_owned());
    }
    let text = text.to_ascii_lowercase();
    let (scheme, rest) = text.split_once("://").filter(|(it, _)| is_scheme(it)).ok_or(FORM)?;
    if matches!(scheme, "ws" | "wss" | "file") {
        return Err(FORM.to_owned());
    }
    let authority = rest.strip_suffix('/').unwrap_or(rest);
    if authority.contains(['/', '?', '#']) {
        return Err("an origin has no path, so it admits every page of its site".to_owned());
    }
    let (host, port) = read_authority(authority).map_err(|invalid| invalid.to_string())?;
    Ok(match (scheme, port) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}"),
    })
}

/// Extensions and packaged apps have schemes of their own, such as `chrome-extension`.
fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn read_authority(text: &str) -> Result<(String, Option<u16>), Invalid> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => {
            (host, Some(host::decimal(port).filter(|&port| port > 0).ok_or(Invalid::Port)?))
        }
        None => (text, None),
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => {
            format!("[{}]", address.parse::<Ipv6Addr>().map_err(|_| Invalid::Address)?)
        }
        None if host.contains(':') => return Err(Invalid::NoPort),
        None => Host::parse(host)?.to_string(),
    };
    Ok((host, port))
}
