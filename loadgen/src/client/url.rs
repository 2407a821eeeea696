//! An `http://` or `https://` URL, and the request for it.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use vestibule_transport::Address;

/// Its parts hold no space or control character, so they cannot break out of a request's head.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    pub(crate) is_https: bool,
    /// Without brackets.
    pub(crate) host: String,
    port: u16,
    authority: String,
    /// With the query.
    pub(crate) path: String,
}

impl Url {
    pub(crate) fn address(&self) -> Address {
        Address::Tcp { host: self.host.clone(), port: self.port }
    }

    /// The bytes of a GET for `path` on this URL's host.
    pub(crate) fn get(&self, path: &str) -> Vec<u8> {
        format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.authority).into_bytes()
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
        let scheme = if self.is_https { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_has_the_path_and_query_but_no_fragment() {
        let url: Url = "http://[::1]:8080?a=b#top".parse().unwrap();
        assert_eq!((url.host.as_str(), url.port), ("::1", 8080));
        assert_eq!(url.get(&url.path), b"GET /?a=b HTTP/1.1\r\nHost: [::1]:8080\r\n\r\n");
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
