//! The extensions: what a manifest can ask for, and Cargo features can leave out.
//!
//! Each has a `start` function, which gets a [`Handle`], registers its [`Hooks`] with the server,
//! and leaves in [`Extensions`] what the app or a later extension may ask for.

#[cfg(feature = "compat")]
mod compat;
#[cfg(feature = "sync")]
pub(crate) mod fleet;
#[cfg(feature = "http-proxy")]
pub mod http_proxy;
#[cfg(feature = "kms")]
pub mod kms;
#[cfg(any(feature = "compat", feature = "http-proxy", feature = "kms"))]
pub mod loopback;

use std::sync::Arc;

pub(crate) use http::Extensions;
use vestibule_attest::server::Endpoint;
use vestibule_manifest::Manifest;
use vestibule_transport::Workers;

use crate::platform::Identity;
use crate::server::{Health, Hooks};
use crate::{Egress, Error};

/// What an extension may use of the runtime.
pub(crate) struct Handle<'a> {
    pub(crate) manifest: &'a Manifest,
    /// It is read only for a manifest with a `sync` block, since that costs a document.
    pub(crate) identity: Option<&'a Identity>,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) egress: &'a Egress,
    pub(crate) health: &'a Arc<Health>,
    pub(crate) threads: &'a Workers,
}

type Start = fn(&Handle<'_>, &mut Hooks, &mut Extensions) -> Result<(), Error>;

/// `compat` comes after the fleet, whose state it serves.
const EXTENSIONS: &[Start] = &[
    #[cfg(feature = "sync")]
    fleet::start,
    #[cfg(feature = "compat")]
    compat::start,
    #[cfg(feature = "kms")]
    kms::start,
];

pub(crate) fn start(handle: &Handle<'_>) -> Result<(Extensions, Hooks), Error> {
    let mut hooks = Hooks::default();
    let mut extensions = Extensions::new();
    EXTENSIONS.iter().try_for_each(|start| start(handle, &mut hooks, &mut extensions))?;
    Ok((extensions, hooks))
}

/// Refuses a manifest that asks for an extension that was not compiled.
pub(crate) fn check_features(manifest: &Manifest) -> Result<(), Error> {
    let has_origins = manifest.ingress().iter().any(|port| !port.browser_origins.is_empty());
    let needs = [
        ("browser_origins", has_origins, "websocket", cfg!(feature = "websocket")),
        ("api", manifest.api_port().is_some(), "compat", cfg!(feature = "compat")),
        ("nitriding", manifest.nitriding().is_some(), "compat", cfg!(feature = "compat")),
        ("kms` or `kms_proxy", manifest.kms().is_some(), "kms", cfg!(feature = "kms")),
        ("sync", manifest.sync().is_some(), "sync", cfg!(feature = "sync")),
        ("acme", manifest.acme().is_some(), "acme", cfg!(feature = "acme")),
    ];
    match needs.into_iter().find(|&(_, is_asked, _, is_built)| is_asked && !is_built) {
        Some((block, _, feature, _)) => Err(Error::Feature { block, feature }),
        None => Ok(()),
    }
}
