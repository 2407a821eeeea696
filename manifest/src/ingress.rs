//! The ports that clients can reach, and their TLS.

use std::path::PathBuf;

use serde::Deserialize;

/// A port that clients can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ingress {
    /// The TCP port on the parent, and the VSOCK port in the enclave.
    pub listen_port: u16,
    /// What the entry says of TLS, if anything.
    pub tls: Option<Tls>,
    /// What attested TLS carries on this port.
    pub protocol: Protocol,
    /// Whether the enclave is kept from learning its clients' addresses.
    pub hide_client_address: bool,
    /// Where a supervised program takes this port's clients: `tcp:127.0.0.1:PORT` or `unix:PATH`.
    pub forward_to: String,
    /// The sites whose pages may open attested streams in a WebSocket, each as a browser writes it
    /// in `Origin`. With none, the port carries no stream in a WebSocket.
    pub browser_origins: Vec<String>,
}

impl Ingress {
    /// How the parent serves this port, if it uses keyless TLS.
    pub fn keyless(&self) -> Option<&Keyless> {
        self.key()?.keyless.as_ref()
    }

    /// The authorities, in PEM, of which a client must have a certificate.
    pub fn client_ca(&self) -> Option<&str> {
        self.key()?.client_ca.as_deref()
    }

    /// The key that the entry asks the enclave to make.
    pub fn key(&self) -> Option<&KeySpec> {
        match &self.tls {
            Some(Tls::Enclave(key)) => Some(key),
            _ => None,
        }
    }
}

/// What attested TLS carries on a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// HTTP/1.1 and HTTP/2.
    #[default]
    #[serde(alias = "HTTP")]
    Http,
    /// Any bytes, for clients that open an attested stream.
    #[serde(alias = "TCP")]
    Tcp,
}

/// Where an ingress's TLS key comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tls {
    /// There is none: a client's bytes reach the program as they are.
    Passthrough,
    /// A key made in the enclave.
    Enclave(KeySpec),
    /// A key in the image. Whoever has the image has the key, so it cannot be attested.
    Files {
        /// The private key.
        key_file: PathBuf,
        /// The certificate chain.
        cert_file: PathBuf,
    },
}

/// A key for the enclave to make, and what to do with it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeySpec {
    /// The certificate's names or addresses. There is at least one.
    pub names: Vec<String>,
    /// Who certifies it.
    pub issuer: Issuer,
    /// Its algorithm.
    pub key_type: KeyType,
    /// Set if the key is for keyless TLS.
    pub keyless: Option<Keyless>,
    /// The authorities, in PEM, of which a client must have a certificate.
    pub client_ca: Option<String>,
}

impl KeySpec {
    /// An ECDSA key that certifies itself, for sessions that end in the enclave.
    pub fn self_signed(names: Vec<String>) -> Self {
        Self {
            names,
            issuer: Issuer::Itself,
            key_type: KeyType::Ecdsa,
            keyless: None,
            client_ca: None,
        }
    }

    /// Whether its certificate is for the host `name`, which must be in lower case.
    ///
    /// ```
    /// let key = vestibule_manifest::KeySpec::self_signed(vec!["*.example.com".into()]);
    /// assert!(key.covers("api.example.com") && !key.covers("example.com"));
    /// ```
    pub fn covers(&self, name: &str) -> bool {
        let parent = name.split_once('.').map(|(_, parent)| parent);
        self.names.iter().any(|own| match own.strip_prefix("*.") {
            Some(own) => Some(own) == parent,
            None => own == name,
        })
    }
}

/// Who certifies a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {
    /// The key itself.
    Itself,
    /// The CA of the manifest's [`Acme`](crate::Acme) block.
    Acme,
}

/// A key's algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyType {
    /// ECDSA on P-256.
    #[serde(alias = "ECDSA")]
    Ecdsa,
    /// RSA with 2048 bits.
    #[serde(alias = "RSA")]
    Rsa,
}

/// Keyless TLS, which `session_keys: outside` asks for: sessions end on the parent, and the enclave
/// only signs their handshakes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Keyless {
    /// Where the parent sends the plaintext: `tcp:HOST:PORT` or `unix:PATH`.
    pub backend: String,
    /// The protocols that the backend speaks, best first. With none, ALPN is not used.
    pub alpn: Vec<String>,
    /// The most handshakes that the enclave signs in a second.
    pub signatures_per_second: u32,
}
