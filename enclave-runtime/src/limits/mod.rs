//! Keeps connections within their limits.
//!
//! Each connection counts what it does in a [`Tracker`]. Twice a second its worker looks at them
//! all and applies the time-outs, so a request sets no timer and reads no clock. What connections
//! take is charged to a memory budget. As that runs low their output is held back, and when it is
//! spent the same counts tell the guard which to abort.

mod budget;
mod connections;
mod departure;
pub(crate) mod guard;
mod meminfo;
mod metered;
mod output;
mod shedding;
mod timeouts;
mod tracker;
mod trim;

use std::time::Duration;

pub(crate) use self::budget::Gate;
pub(crate) use self::connections::Limiter;
pub(crate) use self::metered::{ABORTED, ClientSocket, Metered};
pub use self::output::InFlight;
pub(crate) use self::shedding::FullLink;
pub(crate) use self::timeouts::Shutdown;
pub(crate) use self::tracker::Tracker;

/// A runtime's limits. Time-outs are checked twice a second.
///
/// ```
/// let mut limits = enclave_runtime::Limits::default();
/// limits.connections = 1000;
/// let builder = enclave_runtime::builder().limits(limits);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections, upgraded ones included. Past it, new ones are reset. 16,384 by default.
    pub connections: usize,
    /// The bytes in a request's head, at least 8 KiB. Past it, the answer is 431. 64 KiB by default.
    pub header_size: u32,
    /// The memory of the whole process, where that is less than the machine has.
    ///
    /// Near this or the machine's limit, output is held back, and then the connections that hold
    /// the most are cut.
    pub memory: Option<u64>,
    /// The time for a stream's header, and again for the TLS handshake. 10 s by default.
    pub handshake_timeout: Duration,
    /// The time from the first byte of an HTTP/1 request to the end of its head. 30 s by default.
    pub header_timeout: Duration,
    /// The time between requests. It is 75 s by default, so that a load balancer closes first.
    pub keep_alive_timeout: Duration,
    /// How long a request or a WebSocket may move no byte either way. An hour by default.
    pub idle_timeout: Duration,
    /// How long a drain waits for open connections. 30 s by default.
    pub drain_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 16 * 1024,
            header_size: 64 * 1024,
            memory: None,
            handshake_timeout: Duration::from_secs(10),
            header_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(75),
            idle_timeout: Duration::from_secs(3600),
            drain_timeout: Duration::from_secs(30),
        }
    }
}
