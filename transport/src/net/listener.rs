//! Listening sockets, and an accept loop that outlives errors.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with};
use socket2::{SockAddr, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::address::Address;
use super::bare_socket::{self, BareSocket, Kind, Options};
use super::sys;
use crate::lock;

const BACKLOG: i32 = 4096;

/// The wait after an error such as `ENOMEM`, which trying again at once would only repeat.
pub(crate) const ERROR_PAUSE: Duration = Duration::from_millis(50);

/// A descriptor to close when there is no other, so that a client can be accepted and reset.
/// Otherwise it would hang in the backlog.
static SPARE: Mutex<Option<OwnedFd>> = Mutex::new(None);

/// A bound socket that belongs to no runtime yet. [`Network::listen`](crate::Network::listen)
/// makes one.
#[derive(Debug)]
pub struct Listener {
    // Dropped first: once the socket is closed, the path may be a successor's.
    file: Option<SocketFile>,
    socket: socket2::Socket,
    address: Address,
    options: Options,
}

/// A [`Listener`] on a tokio runtime.
#[derive(Debug)]
pub struct Acceptor(AsyncFd<Listener>);

/// How one call of `accept` went.
pub(crate) enum Attempt {
    Accepted(BareSocket),
    /// One connection was lost, and the next may do better.
    Lost,
    /// No connection waits.
    Empty,
    /// The next attempt should wait for [`ERROR_PAUSE`].
    Failed,
}

impl Listener {
    pub(crate) fn bind(endpoint: &SockAddr, asked: &Address, options: Options) -> io::Result<Self> {
        let socket = socket2::Socket::new(endpoint.domain(), Type::STREAM.nonblocking(), None)?;
        if options.kind == Kind::Tcp {
            socket.set_reuse_address(true)?;
            // Accepted sockets inherit these, which saves system calls on each.
            bare_socket::tune_tcp(&socket)?;
        }
        let path = endpoint.as_pathname();
        if let Some(path) = path.filter(|path| is_stale(path)) {
            std::fs::remove_file(path)?;
        }
        socket.bind(endpoint)?;
        let file = path.map(|path| SocketFile(path.to_owned()));
        socket.listen(BACKLOG)?;
        Self::new(socket, file, asked, options)
    }

    pub(crate) fn adopt(socket: OwnedFd, asked: &Address, options: Options) -> io::Result<Self> {
        let socket = socket2::Socket::from(socket);
        if !socket.is_listener()? {
            return Err(io::Error::other("the descriptor is not a listening socket"));
        }
        socket.set_nonblocking(true)?;
        Self::new(socket, None, asked, options)
    }

    fn new(
        socket: socket2::Socket,
        file: Option<SocketFile>,
        asked: &Address,
        options: Options,
    ) -> io::Result<Self> {
        let address = socket.local_addr()?.as_socket().map_or_else(|| asked.clone(), Address::from);
        open_spare();
        Ok(Self { file, socket, address, options })
    }

    /// Where it listens, with the real port if TCP port 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// A second descriptor for this socket, to hand to a successor. From now on a Unix socket's
    /// file stays behind, since the successor may need it.
    pub fn share(&mut self) -> io::Result<OwnedFd> {
        if let Some(file) = &mut self.file {
            file.0.clear();
        }
        Ok(self.socket.try_clone()?.into())
    }

    /// A second listener on this socket. A Unix socket's file stays the first one's.
    pub fn try_clone(&self) -> io::Result<Self> {
        Self::new(self.socket.try_clone()?, None, &self.address, self.options)
    }

    /// Moves the listener onto the current tokio runtime.
    pub fn register(self) -> io::Result<Acceptor> {
        sys::register(self, Interest::READABLE).map(Acceptor)
    }

    /// Logs a failure unless it `has_warned` since the last success.
    pub(crate) fn try_accept(&self, has_warned: &mut bool) -> Attempt {
        let address = &self.address;
        match self.accept_or_reset() {
            Ok(Some(accepted)) => {
                *has_warned = false;
                Attempt::Accepted(accepted)
            }
            Ok(None) => {
                if !std::mem::replace(has_warned, true) {
                    tracing::warn!(%address, "out of descriptors; resetting new clients");
                }
                Attempt::Lost
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Attempt::Empty,
            Err(error) if concerns_one_connection(&error) => Attempt::Lost,
            Err(error) => {
                if !std::mem::replace(has_warned, true) {
                    tracing::warn!(%address, %error, "cannot accept; retrying");
                }
                Attempt::Failed
            }
        }
    }

    /// `None` stands for a client that was reset for want of a descriptor.
    fn accept_or_reset(&self) -> io::Result<Option<BareSocket>> {
        let accept = || {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let (socket, peer) = acceptfrom_with(&self.socket, flags)?;
            let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
            Ok(BareSocket::new(socket.into(), self.options, peer))
        };
        open_spare();
        match accept() {
            Err(Errno::MFILE) => *lock(&SPARE) = None,
            accepted => return Ok(Some(accepted?)),
        }
        let accepted = accept();
        // If the spare opens too, descriptors have been freed meanwhile and the client can stay.
        if open_spare() {
            return Ok(Some(accepted?));
        }
        let _ = accepted?.reset_unless_finished();
        open_spare();
        Ok(None)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl Acceptor {
    /// Waits for a connection. Errors are logged and waited out, since none is final.
    ///
    /// While the process is out of descriptors, clients are reset.
    pub async fn accept(&self) -> BareSocket {
        let mut has_warned = false;
        loop {
            let attempt = |listener: &Listener| match listener.try_accept(&mut has_warned) {
                Attempt::Empty => Err(io::ErrorKind::WouldBlock.into()),
                attempt => Ok(attempt),
            };
            match self.0.async_io(Interest::READABLE, attempt).await {
                Ok(Attempt::Accepted(accepted)) => return accepted,
                Ok(Attempt::Lost) => tokio::task::coop::consume_budget().await,
                _ => tokio::time::sleep(ERROR_PAUSE).await,
            }
        }
    }
}

/// Opens [`SPARE`] if it is closed, and says whether it is open now.
fn open_spare() -> bool {
    let mut spare = lock(&SPARE);
    if spare.is_none() {
        *spare = eventfd(0, EventfdFlags::CLOEXEC).ok();
    }
    spare.is_some()
}

fn concerns_one_connection(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted};
    matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted)
}

/// Whether `path` is the socket of a process that died. Other kinds of file are never stale.
fn is_stale(path: &Path) -> bool {
    // A datagram socket learns this without showing up as a client of a live listener.
    let probe = || std::os::unix::net::UnixDatagram::unbound()?.connect(path);
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && probe().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Removes a Unix socket's file with its listener, unless the path has been cleared.
#[derive(Debug)]
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
