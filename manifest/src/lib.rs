//! Reads `enclaver.yaml` manifests and decides their egress rules.
//!
//! The format is [enclaver]'s, with keys of our own beside its keys.
//! A [`Manifest`] exists only if the whole file is valid. Nothing here opens a socket.
//!
//! ```
//! use vestibule_manifest::Manifest;
//!
//! let text = r#"
//! version: v1
//! name: signer
//! ingress:
//!   - listen_port: 8443
//! egress:
//!   allow: ["kms.*.amazonaws.com:443"]
//! "#;
//! let manifest = Manifest::parse(text, "enclaver.yaml")?;
//! assert_eq!(manifest.ingress()[0].listen_port, 8443);
//!
//! let kms = "kms.eu-west-1.amazonaws.com:443".parse()?;
//! assert!(manifest.egress().decide(&kms).is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [enclaver]: https://github.com/enclaver-io/enclaver

mod blocks;
mod egress;
mod error;
#[doc(hidden)]
pub mod file;
mod host;
mod ingress;
mod kms;
mod load;
mod manifest;
mod schema;
mod settings;
#[doc(hidden)]
pub mod simulation;
#[cfg(feature = "supervisor")]
#[doc(hidden)]
pub mod supervisor;
mod validate;
#[doc(hidden)]
pub mod yaml;

pub use blocks::{Acme, KeySync, Metrics, Nitriding, Role, Upgrades};
pub use egress::{Decision, Destination, Egress, InvalidDestination, InvalidRule, Rule};
pub use error::Error;
pub use ingress::{Ingress, Issuer, KeySpec, KeyType, Keyless, Protocol, Tls};
pub use kms::{InvalidKeyArn, KeyArn, Kms};
pub use manifest::Manifest;
pub use settings::{Settings, SettingsError, Supplied};

/// The ALPN name of ACME's challenge. Its handshakes end in the enclave on every kind of TLS port.
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// The VSOCK port on which the runtime accepts the proxy's links. No ingress may use it.
pub const LINK_PORT: u16 = 17010;

/// The ingress port of the proxy and the runtime when they have no manifest.
pub const DEFAULT_PORT: u16 = 8443;

/// Where an image has its manifest.
pub const IMAGE_PATH: &str = "/etc/enclaver/enclaver.yaml";

/// The size of the largest manifest, in bytes.
pub const MAX_SIZE: usize = 1 << 20;
