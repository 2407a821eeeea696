//! Starts, watches and calls the project's programs, for the tests and for xtask.

pub mod archive;
pub mod client;
pub mod dnsmasq;
pub mod http2;
pub mod namespace;
pub mod nginx;
pub mod parent;
pub mod pebble;
pub mod port;
pub mod postgres;
pub mod process;
pub mod stalled;

/// The limit on every wait. Only a hang takes this long, however busy the machine is.
pub const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);
