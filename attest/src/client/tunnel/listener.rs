//! The tunnel's local sockets.

use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs, io};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket, UnixStream};

use super::Error;

const BACKLOG: u32 = 4096;

/// Where a tunnel listens: `IP:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// Every user and program that can reach it can use the tunnel.
    Tcp(SocketAddr),
    /// A socket of mode 0600.
    Unix(PathBuf),
}

/// A tunnel's listening socket. Dropping it removes its file, if it has one.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    address: Address,
}

#[derive(Debug)]
enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// A local client. Closing it, or the end of this process, resets it until the relay says otherwise.
pub(super) enum Local {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Listener {
    /// Listens, on the current runtime. A socket file that nobody listens on is replaced.
    pub fn bind(address: &Address) -> Result<Self, Error> {
        let bound = match address {
            Address::Tcp(address) => Self::bind_tcp(*address),
            Address::Unix(path) => Self::bind_unix(path),
        };
        bound.map_err(|error| Error::Listen { address: address.clone(), error })
    }

    /// Where it listens, with the port that was picked for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn accept(&self) -> io::Result<Local> {
        match &self.socket {
            Socket::Tcp(listener) => {
                let (client, _) = listener.accept().await?;
                client.set_nodelay(true)?;
                SockRef::from(&client).set_linger(Some(Duration::ZERO))?;
                Ok(Local::Tcp(client))
            }
            Socket::Unix(listener) => Ok(Local::Unix(listener.accept().await?.0)),
        }
    }

    fn bind_tcp(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let address = Address::Tcp(socket.local_addr()?);
        Ok(Self { socket: Socket::Tcp(socket.listen(BACKLOG)?), address })
    }

    fn bind_unix(path: &Path) -> io::Result<Self> {
        if is_abandoned(path) {
            fs::remove_file(path)?;
        }
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // Nobody can connect before `listen`, so the umask leaves no gap.
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        Ok(Self {
            socket: Socket::Unix(socket.listen(BACKLOG)?),
            address: Address::Unix(path.into()),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

fn is_abandoned(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            Some(path) => Ok(Self::Unix(path.into())),
            None => (text.strip_prefix("tcp:").unwrap_or(text).parse().map(Self::Tcp))
                .map_err(|_| "expected IP:PORT, such as 127.0.0.1:8080, or unix:PATH"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "tcp:{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
