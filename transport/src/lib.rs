//! Moves bytes between a parent instance and an AWS Nitro Enclave.
//!
//! - An [`Address`] names a TCP, VSOCK or Unix endpoint, and a [`Network`] turns it into a
//!   [`Socket`] or a [`Listener`]. One socket type covers all three, so a simulated network runs
//!   the code that production runs.
//! - A [`link`] carries many streams over one socket, and batches their writes.
//! - [`protocol`] has the messages that the proxy and an enclave exchange on those streams.
//! - A [`relay`] joins a socket to another socket or to a stream. It copies small messages and
//!   splices bulk.
//! - [`Workers`] are the single-threaded executors that all of this runs on in an enclave.
//! - The feature `event-loop` adds the proxy's data path: one thread that drives links and relays
//!   with no task for any of them.
//!
//! The crate knows nothing of HTTP or attestation, and needs no system call newer than Linux 4.14.
//! Only the event loop can use io_uring, where the kernel has it.
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use vestibule_transport::{Address, Network};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let network = Network::simulated(dir.path());
//! let address: Address = "vsock:16:8443".parse()?;
//! let listener = network.listen(&address)?.register()?;
//!
//! let mut client = network.connect(&address).await?;
//! client.write_all(b"ping").await?;
//! let mut server = listener.accept().await.register()?;
//! assert_eq!(server.read_u32().await?.to_be_bytes(), *b"ping");
//! # Ok(())
//! # }
//! ```

#![cfg_attr(
    not(feature = "event-loop"),
    allow(dead_code, reason = "only the loop uses some hooks")
)]

mod buffer;
mod counters;
#[cfg(feature = "event-loop")]
pub mod event_loop;
#[doc(hidden)]
pub mod isolation;
#[doc(hidden)]
pub mod lab;
pub mod link;
mod lock;
mod net;
mod pipe;
pub mod protocol;
pub mod proxy_protocol;
mod rate_limiter;
pub mod relay;
mod stderr;
mod workers;

pub use counters::{BATCH_SIZES, Counters, Method, Route};
pub use lock::lock;
pub use net::address::{ANY_CID, Address, ParseAddressError};
pub use net::bare_socket::{BareSocket, Kind};
pub use net::dial::Family;
pub use net::listener::{Acceptor, Listener};
pub use net::network::{Error, Network, SIMULATED_CID, WriteCap, WriteCapError};
pub use net::socket::Socket;
pub use net::sys::raise_descriptor_limit;
pub use pipe::{MAX_PIPES, limit_pipes};
pub use rate_limiter::RateLimiter;
pub use relay::bridge::{Truncation, bridge};
pub use stderr::QueuedStderr;
pub use workers::{Serving, Workers};

/// Settings for a property test that runs the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(17010);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
