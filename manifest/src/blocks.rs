//! The manifest's optional blocks, once they are checked.

use crate::Destination;

/// nitriding's routes, for programs that were written for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nitriding {
    /// The loopback port of the routes that the program calls.
    pub internal_port: u16,
    /// Whether clients wait until the program has called `/enclave/ready`.
    pub wait_for_app: bool,
}

/// The app's own metrics, which the parent may read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The loopback port on which a supervised program serves them.
    pub port: Option<u16>,
    /// The path that it serves them under.
    pub path: String,
}

impl Metrics {
    /// The size of the largest page, in bytes.
    pub const MAX_LEN: usize = 4 << 20;
}

/// How enclaves find each other, and whom they share their keys with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeySync {
    /// The parent's TCP port on which peers ask.
    pub listen_port: u16,
    /// Every address of each of these is a peer. The egress rules permit them all.
    pub peers: Vec<Destination>,
    /// The IAM role that a peer's parent must have.
    pub role: Role,
    /// Which other images are peers.
    pub upgrades: Option<Upgrades>,
}

/// The IAM role of a fleet's parents, which Nitro reports in PCR3.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// That of this enclave's own parent, which must have one. It is the default.
    Own,
    /// The role of this ARN.
    Named(String),
    /// Any role or none, so anyone who has the image can run a peer.
    Any,
}

/// Lets secrets pass to images of one signer, toward equal or higher versions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Upgrades {
    /// The signer's PCR8, which is not zero.
    pub signer: [u8; 48],
    /// This image's version.
    pub version: u32,
}

/// The certificate authority for ingresses with `tls.acme`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acme {
    /// The `https` URL of its directory. The egress rules permit its host.
    pub directory: String,
    /// The account's contacts, as `mailto:` URLs.
    pub contact: Vec<String>,
    /// The roots of the directory's own TLS, in PEM, if they are not the public ones.
    pub roots: Option<String>,
}
