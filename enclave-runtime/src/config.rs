//! A runtime's settings, as its builder has collected them.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use vestibule_manifest::Manifest;
use vestibule_transport::WriteCap;

use crate::platform::Platform;
use crate::{Limits, Readiness};

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub(crate) manifest: Manifest,
    pub(crate) platform: Platform,
    pub(crate) cid: Option<u32>,
    pub(crate) plain: Vec<u16>,
    pub(crate) direct: Option<SocketAddr>,
    pub(crate) workers: Option<NonZeroUsize>,
    pub(crate) write_cap: WriteCap,
    pub(crate) claim: Option<Vec<u8>>,
    pub(crate) limits: Limits,
    pub(crate) readiness: Readiness,
    pub(crate) raw_proxy_protocol: bool,
    pub(crate) supervised: Option<Supervised>,
}

/// What differs when the app is another program.
#[derive(Clone, Debug)]
pub struct Supervised {
    /// Where the manifest's relative paths begin.
    pub manifest_dir: PathBuf,
    /// What a simulated NSM measures of the program.
    pub measured: Vec<Vec<u8>>,
    /// The supervisor keeps these current.
    pub metrics: Arc<ProgramMetrics>,
}

/// What the parent is told of a supervised program.
#[derive(Debug, Default)]
pub struct ProgramMetrics {
    /// Its resident memory in bytes.
    pub memory: AtomicU64,
    /// The requests that got 502 in place of its reply.
    pub bad_gateways: AtomicU64,
}
