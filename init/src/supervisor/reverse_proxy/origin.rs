//! The headers that tell a program where a request came from, and from whom.
//! Only the supervisor may set them.

use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use enclave_runtime::{Client, ClientCertificate};
use http::HeaderMap;
use hyper::body::Frame;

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

/// What we know of a client.
pub(super) struct Origin {
    address: String,
    certificate: Option<String>,
}

impl Origin {
    pub(super) fn new(client: Client, certificate: Option<&ClientCertificate>) -> Self {
        // With no header, or with `unknown`, a program would take its loopback peer for the client.
        let address = client.address.map_or(Ipv4Addr::UNSPECIFIED.into(), |client| client.ip());
        // As RFC 9440 writes it.
        let certificate = certificate.map(|it| format!(":{}:", BASE64_STANDARD.encode(it.der())));
        Self { address: address.to_string(), certificate }
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let certificate = self.certificate.as_deref().map(|value| ("Client-Cert", value));
        [("X-Forwarded-For", &*self.address), ("X-Forwarded-Proto", "https")]
            .into_iter()
            .chain(certificate)
    }
}

pub(super) fn remove_claims(headers: &mut HeaderMap) {
    let mut letters = String::new();
    let claims = headers.keys().filter(|name| is_claim(name.as_ref(), &mut letters));
    for name in claims.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Some servers add trailers to the headers.
pub(super) fn without_claims(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    frame.trailers_mut().into_iter().for_each(remove_claims);
    frame
}

/// `letters` is a buffer for the name without its separators.
pub(super) fn is_claim(name: &[u8], letters: &mut String) -> bool {
    // CGI and its heirs read `_`, `.` and other signs as a dash.
    let words = || name.split(|byte| !byte.is_ascii_alphanumeric());
    let is = |word: Option<&[u8]>, wanted: &str| {
        word.is_some_and(|word| word.eq_ignore_ascii_case(wanted.as_bytes()))
    };
    letters.clear();
    letters.extend(words().flatten().map(|byte| char::from(byte.to_ascii_lowercase())));
    let last = words().next_back();
    ["ip", "ipv4", "ipv6"].iter().any(|wanted| is(last, wanted))
        || is(words().next(), "x") && is(words().nth(1), "real")
        || letters.starts_with("xforward")
        || ANYWHERE.iter().any(|part| letters.contains(part))
        || ENDINGS.iter().any(|ending| letters.ends_with(ending))
        || WHOLE.contains(&letters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(names: &str) -> Vec<&str> {
        let names = names.split_whitespace();
        names.filter(|name| !is_claim(name.as_bytes(), &mut String::new())).collect()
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
        assert_eq!(passed(claims), [""; 0]);
    }

    #[test]
    fn other_headers_pass() {
        let names = "Host Origin Max-Forwards X-Client-Id X-Client-Version X-Zip X-Realm";
        assert_eq!(passed(names).join(" "), names);
    }
}
