//! Many streams over one socket, with their writes batched.
//!
//! A link opens with a hello from each side, and then speaks
//! [yamux](https://github.com/hashicorp/yamux/blob/master/spec.md). Small messages from many
//! streams share one write, so the enclave pays for a fraction of the system calls and crossings.
//!
//! [`open`] gives a [`Link`], which opens [`Stream`]s, and a [`Driver`], which must be run. Keep
//! all three on one single-threaded runtime, or give the driver to an event loop.
//!
//! ```
//! use tokio::io::AsyncReadExt;
//! use vestibule_transport::link::{self, Budget, Config, Role};
//! # use vestibule_transport::Network;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let network = Network::simulated(dir.path());
//! # let address = "vsock:16:17010".parse()?;
//! # let listener = network.listen(&address)?.register()?;
//! # let dialled = network.connect(&address).await?;
//! # let accepted = listener.accept().await.register()?;
//! let config = Config::new(Budget::new(64 << 20));
//! let ((parent, parent_driver), (_, enclave_driver)) = tokio::try_join!(
//!     link::open(dialled, Role::Parent, &config),
//!     link::open(accepted, Role::Enclave, &config),
//! )?;
//! tokio::spawn(parent_driver.run(drop));
//! tokio::spawn(enclave_driver.run(|stream| {
//!     tokio::spawn(async {
//!         let (mut from, mut to) = tokio::io::split(stream);
//!         tokio::io::copy(&mut from, &mut to).await
//!     });
//! }));
//!
//! let mut stream = parent.open(b"echo")?;
//! assert_eq!(stream.read_u32().await?.to_be_bytes(), *b"echo");
//! # Ok(())
//! # }
//! ```

mod driver;
mod error;
mod hello;
mod pool;
mod shared;
mod stream;
mod yamux;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

pub use self::driver::Driver;
pub use self::error::LinkError;
use self::hello::{Hello, PREFIX_LEN};
pub use self::pool::Pool;
#[cfg(feature = "event-loop")]
pub(crate) use self::shared::Core;
pub(crate) use self::shared::Shared;
pub use self::stream::{Stream, StreamWatch};
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub use self::yamux::fuzzing;
pub(crate) use self::yamux::{BULK_SIZE, REVIEW_PERIOD, Traffic};
pub use self::yamux::{Budget, OpenError, Role, Violation};
use self::yamux::{FIRST_WINDOWS, Session, Settings};
use crate::{Counters, Socket};

/// How long a peer that has refused a stream is taken to be full.
const REFUSAL_TIME: Duration = Duration::from_secs(5);

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);

/// What a link's socket may hold each way. With VSOCK's usual 256 KiB, each side of a bulk transfer
/// keeps waiting for the other to wake. With more than this, small messages wait behind the bulk.
const IN_FLIGHT: usize = 512 * 1024;

/// One side's settings for its links.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The memory that receive windows may grow into. Give every link of a process the same one.
    pub budget: Budget,
    /// The window that a stream starts with, from 1 to 256 KiB. The smaller side's is used.
    pub first_window: u32,
    /// How many workers this side has, so that the parent can open a link for each.
    pub workers: u16,
    /// Where the link's traffic is counted.
    pub counters: Arc<Counters>,
}

impl Config {
    /// A first window of 16 KiB, and one worker.
    pub fn new(budget: Budget) -> Self {
        Self { budget, first_window: 16 * 1024, workers: 1, counters: Arc::default() }
    }
}

/// Exchanges hellos on `socket`, which takes at most five seconds, and makes a link of it.
pub async fn open(
    mut socket: Socket,
    role: Role,
    config: &Config,
) -> Result<(Link, Driver), LinkError> {
    if !FIRST_WINDOWS.contains(&config.first_window) {
        return Err(LinkError::FirstWindow { bytes: config.first_window });
    }
    let ours = Hello { first_window: config.first_window, workers: config.workers };
    let theirs = tokio::time::timeout(HELLO_TIMEOUT, exchange_hellos(&mut socket, ours))
        .await
        .map_err(|_| LinkError::Silent(HELLO_TIMEOUT))??;
    let session = Session::new(Settings {
        role,
        first_window: ours.first_window.min(theirs.first_window),
        budget: config.budget.clone(),
    });
    if let Err(error) = socket.set_buffer_size(IN_FLIGHT) {
        tracing::debug!(%error, "a link keeps the system's buffer size");
    }
    let (open_for_streams, retiring) = watch::channel(());
    let driver = Driver::new(socket.deregister(), session, config, open_for_streams);
    Ok((Link { shared: driver.shared.clone(), retiring, peer_workers: theirs.workers }, driver))
}

async fn exchange_hellos(socket: &mut Socket, ours: Hello) -> Result<Hello, LinkError> {
    socket.write_all(&ours.encode()).await?;
    let mut prefix = [0; PREFIX_LEN];
    socket.read_exact(&mut prefix).await?;
    let mut fields = vec![0; Hello::check_prefix(prefix)?];
    socket.read_exact(&mut fields).await?;
    Hello::decode(&fields)
}

/// Opens streams on a link. Clones refer to the same link.
#[derive(Clone, Debug)]
pub struct Link {
    shared: Shared,
    retiring: watch::Receiver<()>,
    peer_workers: u16,
}

/// Clones of one link are equal.
impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        self.retiring.same_channel(&other.retiring)
    }
}

impl Link {
    /// Opens a stream whose first bytes are `opening`. It can be written to at once; if the peer
    /// refuses it, it is reset.
    pub fn open(&self, opening: &[u8]) -> Result<Stream, OpenError> {
        let id = self.shared.change().session.open(opening)?;
        Ok(Stream { shared: self.shared.clone(), id })
    }

    /// Stops new streams on both sides. The link ends when those that are open have ended.
    pub fn retire(&self) {
        self.shared.change().session.retire();
    }

    /// Whether the link is neither retiring nor ended.
    pub fn takes_streams(&self) -> bool {
        self.shared.lock().session.takes_streams()
    }

    /// Waits until the link is retiring or has ended, which is the time to open its successor.
    pub async fn retiring(&self) {
        // Nothing is ever sent: the driver drops its end.
        let _ = self.retiring.clone().changed().await;
    }

    /// Whether the peer has lately refused a stream as it opened, so that another link is better.
    pub fn is_refusing(&self) -> bool {
        self.shared.lock().session.last_refusal.is_some_and(|time| time.elapsed() < REFUSAL_TIME)
    }

    /// How many streams are open.
    pub fn stream_count(&self) -> usize {
        self.shared.lock().session.stream_count()
    }

    /// Whether no stream can arrive any more: both sides have agreed to retire, or it has ended.
    pub fn has_retired(&self) -> bool {
        self.shared.lock().session.has_retired()
    }

    /// How many bytes wait to be written.
    pub fn backlog(&self) -> usize {
        self.shared.lock().session.outbox.len()
    }

    /// For how long the socket has taken nothing of the backlog, if it is full now.
    pub fn stalled_for(&self) -> Option<Duration> {
        self.shared.lock().stalled_since.map(|time| time.elapsed())
    }

    /// How long the latest answered ping took, if this side pings.
    pub fn round_trip(&self) -> Option<Duration> {
        self.shared.lock().session.round_trip
    }

    /// How many workers the peer says that it has.
    pub fn peer_workers(&self) -> u16 {
        self.peer_workers
    }
}
