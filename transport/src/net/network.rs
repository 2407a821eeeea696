//! Turns addresses into sockets, on real or simulated VSOCK.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, SockAddr, Type};
use tokio_vsock::{VsockAddr, VsockStream};

use super::address::{ANY_CID, Address};
use super::bare_socket::{BareSocket, Kind, Options};
use super::dial::{self, Family};
use super::listener::Listener;
use super::socket::Socket;

/// The CID of a simulated enclave, unless another is asked for.
pub const SIMULATED_CID: u32 = 16;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens sockets. It decides what `vsock:` addresses mean, and the rules for writing to them.
#[derive(Clone, Debug)]
pub struct Network {
    simulation: Option<PathBuf>,
    write_cap: WriteCap,
    family: Option<Family>,
}

/// A socket could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Binding or listening failed.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address that was asked for.
        address: Address,
        /// What the system said.
        cause: io::Error,
    },
    /// Connecting failed or timed out.
    #[error("cannot connect to {address}: {cause}")]
    Connect {
        /// The address that was asked for.
        address: Address,
        /// What the system said.
        cause: io::Error,
    },
}

impl Network {
    /// A network on which `vsock:` addresses are `AF_VSOCK` sockets.
    pub fn real() -> Self {
        Self { simulation: None, write_cap: WriteCap::default(), family: None }
    }

    /// A network on which `vsock:CID:PORT` is the Unix socket `DIR/CID-PORT.sock`.
    ///
    /// Those sockets keep VSOCK's rules: writes are capped, and nothing is spliced out of them.
    pub fn simulated(dir: impl AsRef<Path>) -> Self {
        Self { simulation: Some(dir.as_ref().to_owned()), ..Self::real() }
    }

    /// Sets the most that one system call may write toward VSOCK.
    #[must_use]
    pub fn with_write_cap(self, write_cap: WriteCap) -> Self {
        Self { write_cap, ..self }
    }

    /// Uses only one family of the addresses that a name has.
    #[must_use]
    pub fn with_family(self, family: Option<Family>) -> Self {
        Self { family, ..self }
    }

    /// Asks the system's resolver, anew each time. It gives up after ten seconds.
    pub async fn look_up(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let found = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host((host, port)));
        let is_wanted = |address: &SocketAddr| {
            self.family.is_none_or(|family| family == Family::of(address.ip()))
        };
        Ok(found.await??.filter(is_wanted).collect())
    }

    /// Connects over TCP to whichever of `addresses` answers first, giving each a head start on
    /// the next, and says which it was. It gives up after ten seconds.
    pub async fn connect_to_any(
        &self,
        addresses: &[SocketAddr],
        source: Option<IpAddr>,
    ) -> io::Result<(Socket, SocketAddr)> {
        let (socket, address) =
            tokio::time::timeout(CONNECT_TIMEOUT, dial::any(addresses, source)).await??;
        Ok((BareSocket::new(socket, self.options(&address.into()), None).register()?, address))
    }

    /// Connects, on the current tokio runtime. It gives up after ten seconds.
    pub async fn connect(&self, address: &Address) -> Result<Socket, Error> {
        let connect = async {
            let socket = tokio::time::timeout(CONNECT_TIMEOUT, self.dial(address)).await??;
            BareSocket::new(socket, self.options(address), None).register()
        };
        connect.await.map_err(|cause| Error::Connect { address: address.clone(), cause })
    }

    /// Binds and listens. A Unix socket's file is replaced if nothing listens behind it.
    pub fn listen(&self, address: &Address) -> Result<Listener, Error> {
        self.local_endpoint(address)
            .and_then(|endpoint| Listener::bind(&endpoint, address, self.options(address)))
            .map_err(|cause| Error::Listen { address: address.clone(), cause })
    }

    /// Takes over a socket that another process bound to `address`; see [`Listener::share`].
    pub fn adopt(&self, socket: OwnedFd, address: &Address) -> Result<Listener, Error> {
        Listener::adopt(socket, address, self.options(address))
            .map_err(|cause| Error::Listen { address: address.clone(), cause })
    }

    async fn dial(&self, address: &Address) -> io::Result<socket2::Socket> {
        match (address, &self.simulation) {
            (Address::Tcp { host, port }, _) => {
                Ok(dial::any(&self.look_up(host, *port).await?, None).await?.0)
            }
            (&Address::Vsock { cid, port }, None) => {
                // tokio-vsock hides readiness, which splicing needs, so we take its descriptor.
                let stream = VsockStream::connect(VsockAddr::new(cid, port)).await?;
                Ok(OwnedFd::from(stream).into())
            }
            (&Address::Vsock { cid, port }, Some(dir)) => {
                dial_unix(&simulated_path(dir, cid, port)?)
            }
            (Address::Unix(path), _) => dial_unix(path),
        }
    }

    fn local_endpoint(&self, address: &Address) -> io::Result<SockAddr> {
        match (address, &self.simulation) {
            (Address::Tcp { host, port }, _) => {
                let first = (host.as_str(), *port).to_socket_addrs()?.next();
                Ok(first.ok_or(io::ErrorKind::AddrNotAvailable)?.into())
            }
            (&Address::Vsock { cid, port }, None) => Ok(SockAddr::vsock(cid, port)),
            (&Address::Vsock { cid, port }, Some(dir)) => {
                std::fs::create_dir_all(dir)?;
                unix_endpoint(&simulated_path(dir, cid, port)?)
            }
            (Address::Unix(path), _) => unix_endpoint(path),
        }
    }

    fn options(&self, address: &Address) -> Options {
        match address {
            Address::Tcp { .. } => Options { kind: Kind::Tcp, write_cap: usize::MAX },
            Address::Unix(_) => Options { kind: Kind::Unix, write_cap: usize::MAX },
            Address::Vsock { .. } => Options { kind: Kind::Vsock, write_cap: self.write_cap.0 },
        }
    }
}

/// The Unix socket that stands in for a VSOCK address.
fn simulated_path(dir: &Path, cid: u32, port: u32) -> io::Result<PathBuf> {
    if cid == ANY_CID {
        return Err(io::Error::other("a simulated address needs a CID (the parent's is 3)"));
    }
    Ok(dir.join(format!("{cid}-{port}.sock")))
}

fn unix_endpoint(path: &Path) -> io::Result<SockAddr> {
    SockAddr::unix(path).map_err(|error| {
        let message = format!("{path:?} is over the 107 bytes that a Unix socket's path may have");
        io::Error::new(error.kind(), message)
    })
}

fn dial_unix(path: &Path) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    // A Unix socket connects or fails at once; it is never "in progress".
    socket.connect(&unix_endpoint(path)?)?;
    Ok(socket)
}

/// The most bytes that one write or splice may send toward VSOCK: 28 KiB by default.
///
/// Writes of about 32 KB and more are reported to arrive altered on Nitro with recent kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteCap(usize);

/// A [`WriteCap`] that is out of range, or no number.
#[derive(Debug, thiserror::Error)]
#[error("the write cap must be a number of bytes, {} or more", WriteCap::SMALLEST)]
pub struct WriteCapError(());

impl WriteCap {
    const SMALLEST: usize = 512;

    /// Checks that `bytes` is at least 512.
    pub fn new(bytes: usize) -> Result<Self, WriteCapError> {
        (bytes >= Self::SMALLEST).then_some(Self(bytes)).ok_or(WriteCapError(()))
    }
}

impl Default for WriteCap {
    fn default() -> Self {
        Self(28 * 1024)
    }
}

impl FromStr for WriteCap {
    type Err = WriteCapError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::new(text.parse().map_err(|_| WriteCapError(()))?)
    }
}

impl fmt::Display for WriteCap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
