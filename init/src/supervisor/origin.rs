//! The headers that tell a program where a request came from, and from whom.
//! Only the supervisor may set them.

use std::net::{Ipv4Addr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};

/// Frameworks trust many such names, so they are matched by their parts, without separators.
const ANYWHERE: [&str; 2] = ["forwarded", "connectingip"];
const ENDINGS: [&str; 20] = [
    "clientaddr",
    "clientaddress",
    "clientip",
    "comingfrom",
    "externaladdress",
    "originalfor",
    "originalhost",
    "originalip",
    "originatingip",
    "realip",
    "remoteaddr",
    "remoteaddress",
    "remotehost",
    "remoteip",
    "remoteport",
    "socketip",
    "sourceip",
    "trueip",
    "userip",
    "vieweraddress",
];
const WHOLE: [&str; 16] = [
    "cfvisitor",
    "clientcert",
    "clientcertchain",
    "frontendhttps",
    "xarrssl",
    "xclienthost",
    "xclientport",
    "xcustomipauthorization",
    "xenvoyinternal",
    "xhost",
    "xhttphostoverride",
    "xoriginalport",
    "xoriginalproto",
    "xoriginalscheme",
    "xscheme",
    "xurlscheme",
];

/// Replaces what the client claims with what we know.
pub(super) fn set(headers: &mut HeaderMap, client: Option<SocketAddr>) {
    remove_claims(headers);
    // With no header, or with `unknown`, a program would take its loopback peer for the client.
    let address = client.map_or(Ipv4Addr::UNSPECIFIED.into(), |client| client.ip());
    let address = HeaderValue::try_from(address.to_string()).expect("an address is ASCII");
    headers.insert("x-forwarded-for", address);
    headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
}

/// Names the client as RFC 9440 does. [`set`] has removed any such header of the client's own.
pub(super) fn set_certificate(headers: &mut HeaderMap, der: &[u8]) {
    let value = format!(":{}:", BASE64_STANDARD.encode(der));
    headers.insert("client-cert", value.try_into().expect("base64 is ASCII"));
}

pub(super) fn remove_claims(headers: &mut HeaderMap) {
    let mut letters = String::new();
    let claims = headers.keys().filter(|name| is_claim(name.as_str(), &mut letters));
    for name in claims.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// `letters` is a buffer for the name without its separators.
fn is_claim(name: &str, letters: &mut String) -> bool {
    // CGI and its heirs read `_`, `.` and other signs as a dash.
    let words = || name.split(|c: char| !c.is_ascii_alphanumeric());
    letters.clear();
    letters.extend(words());
    matches!(words().next_back(), Some("ip" | "ipv4" | "ipv6"))
        || words().take(2).eq(["x", "real"])
        || letters.starts_with("xforward")
        || ANYWHERE.iter().any(|part| letters.contains(part))
        || ENDINGS.iter().any(|ending| letters.ends_with(ending))
        || WHOLE.contains(&letters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(names: &str, client: Option<SocketAddr>) -> Vec<String> {
        let forged = |name: &str| (name.parse().unwrap(), HeaderValue::from_static("forged"));
        let mut headers = names.split_whitespace().map(forged).collect();
        set(&mut headers, client);
        let line =
            |(name, value): (_, &HeaderValue)| format!("{name}: {}", value.to_str().unwrap());
        let mut lines: Vec<_> = headers.iter().map(line).collect();
        lines.sort();
        lines
    }

    #[test]
    fn no_claim_of_origin_passes_in_any_spelling() {
        let claims = "Forwarded Forwarded-For X-Forwarded X-Forwarded-For X-Forwarded-Prefix \
            X-Forwarded-Server X-Forwarded-Ssl X-Forwarded-Client-Cert X-Original-Forwarded-For \
            X_Forwarded_Host x.forwarded.proto X-Real-IP X-Client-IP Client-IP True-Client-IP \
            TrueClientIP X-Cluster-Client-IP CF-Connecting-IP CF-Connecting-IPv6 Fastly-Client-IP \
            WL-Proxy-Client-IP X-Originating-IP X-Remote-IP Remote_Addr X-Envoy-External-Address \
            CloudFront-Viewer-Address X-Appengine-User-IP X-Azure-SocketIP X-Host X-Url-Scheme \
            X-Client-IPv6 Cdn-Src-Ip X-NF-Client-Connection-IP X-IP CF-Pseudo-IPv4 X-Coming-From \
            X-Forward-Proto X-Original-Scheme X-Remote-Port X-Real-Host Client-Cert \
            client_cert Client-Cert-Chain";
        let lines = passed(claims, "[2001:db8::7]:1".parse().ok());
        assert_eq!(lines, ["x-forwarded-for: 2001:db8::7", "x-forwarded-proto: https"]);
    }

    #[test]
    fn other_headers_pass_and_an_unknown_client_is_not_local() {
        let lines =
            passed("Host Origin Max-Forwards X-Client-Id X-Client-Version X-Zip X-Realm", None);
        assert_eq!(lines.iter().filter(|line| line.ends_with("forged")).count(), 7);
        assert!(lines.contains(&"x-forwarded-for: 0.0.0.0".to_owned()));
    }
}
