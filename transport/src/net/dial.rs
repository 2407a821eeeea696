//! Dialling TCP where some of a host's addresses may be dead.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::bare_socket;

/// RFC 8305's Connection Attempt Delay: how long one attempt runs before the next starts.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// A kind of IP address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl Family {
    /// The family of `address`.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// The first connection that is made. Of several failures, the last is reported.
pub(crate) async fn any(
    addresses: &[SocketAddr],
    source: Option<IpAddr>,
) -> io::Result<(socket2::Socket, SocketAddr)> {
    if let &[only] = addresses {
        return one(only, source).await;
    }
    let mut waiting = addresses.iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host has no usable address");
    loop {
        if let Some(&address) = waiting.next() {
            attempts.spawn(one(address, source));
        }
        tokio::select! {
            ended = attempts.join_next() => match ended.transpose()? {
                Some(Ok(connected)) => return Ok(connected),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = sleep(ATTEMPT_DELAY), if waiting.len() > 0 => {}
        }
    }
}

async fn one(
    address: SocketAddr,
    source: Option<IpAddr>,
) -> io::Result<(socket2::Socket, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(source) = source {
        socket.bind((source, 0).into())?;
    }
    let socket = socket.connect(address).await?.into_std()?.into();
    bare_socket::tune_tcp(&socket)?;
    Ok((socket, address))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_closed_and_a_silent_address_are_skipped() {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = listen();
        let live = listen();
        // A socket that is bound and does not listen refuses connections, and keeps its port.
        let bound = TcpSocket::new_v4().unwrap();
        bound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let closed = bound.local_addr().unwrap();
        // With its queue full, a listener ignores further connections.
        socket2::SockRef::from(&silent).listen(0).unwrap();
        let _queued = TcpStream::connect(silent.local_addr().unwrap()).unwrap();

        let addresses = [closed, silent.local_addr().unwrap(), live.local_addr().unwrap()];
        let source = Some("127.0.0.7".parse().unwrap());
        assert_eq!(any(&addresses, source).await.unwrap().1, addresses[2]);
        assert_eq!(Some(live.accept().unwrap().1.ip()), source);
        let refused = any(&[closed, closed], None).await.unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);
    }
}
