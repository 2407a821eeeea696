//! One thread that owns some links and all their clients, with no task, waker or timer for any client.
//!
//! epoll says which sockets are ready. The loop reads all the small messages in one batch, and
//! writes all the replies from one read of a link in another. Under [`IoDriver::IoUring`] each batch is
//! one system call. Everything else, such as bulk, ends and failures, goes through the same
//! [relay](crate::relay) that an enclave runs in a task.
//!
//! ```
//! use std::time::Duration;
//!
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use vestibule_transport::event_loop::{Config, Ends, EventLoop, IoDriver};
//! # use vestibule_transport::Network;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let listener = Network::real().listen(&"tcp:127.0.0.1:0".parse()?)?;
//! # let address = listener.address().clone();
//! # let acceptor = listener.register()?;
//! # let mut client = Network::real().connect(&address).await?;
//! # let front = acceptor.accept().await;
//! # let mut server = Network::real().connect(&address).await?;
//! # let back = acceptor.accept().await;
//! let config = Config {
//!     driver: IoDriver::Epoll,
//!     idle_timeout: Duration::from_secs(3600),
//!     half_closed_timeout: Duration::from_secs(300),
//!     counters: Default::default(),
//! };
//! let event_loop = EventLoop::start("loop".into(), config)?;
//! let _relay = event_loop.handle().relay_until_dropped(Ends::Sockets(front, back));
//!
//! client.write_all(b"ping").await?;
//! assert_eq!(server.read_u32().await?.to_be_bytes(), *b"ping");
//! # Ok(())
//! # }
//! ```

mod batch;
mod handle;
mod links;
mod listeners;
mod poller;
mod relays;
mod ring;
mod run;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use self::handle::{Handle, Job};
use self::run::Loop;
use crate::link::Stream;
use crate::relay::{Relay, RelayError};
use crate::{BareSocket, Counters};

/// How a loop makes its batches of reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoDriver {
    /// With one system call for each batch. It needs Linux 6.1.
    IoUring,
    /// With one for each read or write.
    Epoll,
}

/// A loop's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// How it reads and writes.
    pub driver: IoDriver,
    /// As [`Relay::idle_timeout`].
    pub idle_timeout: Duration,
    /// As [`Relay::half_closed_timeout`].
    pub half_closed_timeout: Duration,
    /// Where its relays count.
    pub counters: Arc<Counters>,
}

/// What a relay joins, with the client first. A stream's link must be driven by the same loop.
#[derive(Debug)]
pub enum Ends {
    /// As [`Relay::sockets`].
    Sockets(BareSocket, BareSocket),
    /// As [`Relay::over_link`].
    OverLink(BareSocket, Stream),
    /// As [`Relay::from_link`].
    FromLink(Stream, BareSocket),
}

/// Whoever a relay runs for. It is called on the loop's thread, and dropped after the relay's ends.
pub trait Owner: Send {
    /// Whether to reset both ends now. It is asked at the start, and after [`Handle::recheck`].
    fn is_revoked(&self) -> bool;

    /// Tells how a relay that was not revoked has ended.
    fn ended(self: Box<Self>, outcome: Result<(), RelayError>);
}

/// A running loop. Dropping it stops the thread, resets its relays and ends its links.
#[derive(Debug)]
pub struct EventLoop {
    handle: Handle,
    thread: Option<JoinHandle<()>>,
}

impl IoDriver {
    /// Fails with the reason if the kernel, or a seccomp filter, does not allow this driver.
    pub fn probe(self) -> io::Result<()> {
        batch::Batcher::new(self).map(drop)
    }
}

impl Config {
    /// The same limits, for a relay or a bridge in a task.
    pub fn limits(&self) -> Relay<'_> {
        let mut relay = Relay::new(&self.counters);
        relay.idle_timeout = self.idle_timeout;
        relay.half_closed_timeout = self.half_closed_timeout;
        relay
    }
}

impl EventLoop {
    /// Starts a loop on a thread called `name`. A panic there aborts the process, since clients
    /// would otherwise go on being sent to a loop that has gone.
    pub fn start(name: String, config: Config) -> io::Result<Self> {
        let handle = Handle::new()?;
        let inbox = handle.clone();
        let (report, started) = std::sync::mpsc::sync_channel(1);
        // A ring belongs to the thread that made it.
        let run = move || match Loop::new(&config, inbox) {
            Ok(event_loop) => {
                let _ = report.send(Ok(()));
                let run = std::panic::AssertUnwindSafe(|| event_loop.run());
                std::panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort());
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name(name).spawn(run)?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self { handle, thread: Some(thread) })
    }

    /// What gives the loop its work.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.handle.stop();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
