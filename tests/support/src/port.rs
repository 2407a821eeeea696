//! A loopback port for a program that must be told its port in advance.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with};

/// A port that the kernel gives to nobody else while this lives.
///
/// It refuses connections until a server listens on it, which needs `SO_REUSEADDR`.
#[derive(Debug)]
pub struct ReservedPort {
    /// On 127.0.0.1.
    pub address: SocketAddr,
    _socket: OwnedFd,
}

impl ReservedPort {
    /// Binds a free port, and does not listen.
    pub fn new() -> io::Result<Self> {
        let socket =
            socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        set_socket_reuseaddr(&socket, true)?;
        bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        Ok(Self { address: getsockname(&socket)?.try_into()?, _socket: socket })
    }
}
