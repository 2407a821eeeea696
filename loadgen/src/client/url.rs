//! An `http://` or `https://` URL.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use rustls::pki_types::ServerName;
use vestibule_transport::Address;

use crate::load::Failure;

/// A URL with no space or control character, so it cannot break out of a request's head.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    pub(crate) is_https: bool,
    /// Without brackets.
    host: String,
    pub(super) port: u16,
    pub(super) authority: String,
    /// With the query.
    pub(crate) path: String,
}

impl Url {
    pub(crate) fn address(&self) -> Address {
        Address::Tcp { host: self.host.clone(), port: self.port }
    }

    /// The same server, at a path that a user gave.
    pub(crate) fn with_path(&self, path: &str) -> Result<Self, String> {
        if !path.starts_with('/') {
            return Err("expected a path that begins with /".into());
        }
        self.at(path.into()).to_string().parse()
    }

    pub(crate) fn without_tls(self) -> Self {
        Self { is_https: false, ..self }
    }

    /// The same server, at a path that this program made.
    pub(super) fn at(&self, path: String) -> Self {
        Self { path, ..self.clone() }
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    pub(super) fn server_name(&self) -> Result<ServerName<'static>, Failure> {
        let name = ServerName::try_from(self.host.clone());
        name.map_err(|_| Failure::Connect(format!("TLS cannot name the host {}", self.host)))
    }

    /// hello-world's own page, for servers that are known only by an address.
    pub(crate) fn hello_world() -> Self {
        "http://localhost/hello-world".parse().expect("it is a URL")
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected http://HOST[:PORT]/PATH, or the same with https";
        let uri: Uri = text.parse().map_err(|cause| format!("{cause}; {EXPECTED}"))?;
        let (is_https, default_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(EXPECTED.into()),
        };
        let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or(EXPECTED)?;
        if authority.as_str().contains('@') {
            return Err("a user name or password in the URL is not supported".into());
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => default_port,
            None | Some(0) => return Err("expected a port from 1 to 65535".into()),
            Some(port) => port,
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            is_https,
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port,
            authority: authority.to_string(),
            path: format!("{}{query}", uri.path()),
        })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme(), self.authority, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_path_cannot_change_the_server_or_the_head() {
        let url = Url::hello_world();
        assert_eq!(url.with_path("/a?b").unwrap().to_string(), "http://localhost/a?b");
        assert!([".example.com/", "/a b", "/\r\nA: b"].iter().all(|it| url.with_path(it).is_err()));
    }

    #[test]
    fn the_scheme_gives_the_default_port() {
        let port = |text: &str| text.parse::<Url>().unwrap().port;
        assert_eq!((port("http://a"), port("HTTPS://a/")), (80, 443));
    }

    #[test]
    fn unusable_urls_are_refused() {
        for text in [
            "",
            "a:80",
            "ftp://a",
            "http://:80",
            "http://a:0",
            "http://a:65536",
            "http://u:p@a",
            "http://a/b c",
            "http://a/\r\nInjected: yes",
        ] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
