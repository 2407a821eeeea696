//! A flow of UDP datagrams between an enclave's stream and one destination.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::sockopt::set_socket_recv_buffer_size;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufReader, Interest, split};
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use vestibule_transport::link::Stream;
use vestibule_transport::protocol::datagram::{Datagram, MAX_PAYLOAD};

/// While the stream has no credit, datagrams wait here, and past it the kernel drops them. It
/// grants no more than `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 1 << 20;

/// Datagrams that have arrived together share a write, up to about this much.
const BATCH: usize = 64 * 1024;

/// Takes the first address that has a route. UDP cannot find out which one listens, so IPv4's,
/// which the program believes that it is using, come first.
pub(super) fn connect(
    mut addresses: Vec<SocketAddr>,
    source: Option<IpAddr>,
) -> io::Result<(UdpSocket, SocketAddr)> {
    let open = |address: SocketAddr| {
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = std::net::UdpSocket::bind((source.unwrap_or(any), 0))?;
        socket.connect(address)?;
        socket.set_nonblocking(true)?;
        set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER)?;
        Ok((UdpSocket::from_std(socket)?, address))
    };
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let unopened = Err(ErrorKind::NotFound.into());
    addresses.into_iter().fold(unopened, |opened, address| opened.or_else(|_| open(address)))
}

/// Runs until the enclave ends the stream.
pub(super) async fn relay(stream: Stream, socket: &UdpSocket) -> io::Result<()> {
    let (from_enclave, to_enclave) = split(stream);
    let refused = Notify::new();
    let send = async {
        let mut from_enclave = BufReader::new(from_enclave);
        let mut buffer = Vec::new();
        while let Some(Datagram::Payload(payload)) =
            Datagram::read(&mut from_enclave, &mut buffer).await?
        {
            // The error is about an earlier datagram, and has kept this one from being sent.
            if socket.send(payload).await.is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
            {
                refused.notify_one();
                let _ = socket.send(payload).await;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        sent = send => sent,
        // What the enclave wrote before its link ended is still sent.
        never = async {
            let _ = receive(socket, to_enclave, &refused).await;
            std::future::pending().await
        } => never,
    }
}

async fn receive(
    socket: &UdpSocket,
    mut to_enclave: impl AsyncWrite + Unpin,
    refused: &Notify,
) -> io::Result<()> {
    loop {
        let mut is_refused = tokio::select! {
            ready = socket.ready(Interest::READABLE | Interest::ERROR) => ready?.is_error(),
            () = refused.notified() => true,
        };
        // A read would take the error too, but leave the socket ready for it.
        let _ = socket.try_io(Interest::ERROR, || {
            socket.take_error()?;
            Err::<(), _>(ErrorKind::WouldBlock.into())
        });
        // Made anew each time, so that an idle flow holds no buffer.
        let mut batch = Vec::new();
        let mut payload = Vec::with_capacity(MAX_PAYLOAD);
        while batch.len() < BATCH {
            payload.clear();
            match socket.try_recv_buf(&mut payload) {
                Ok(_) => Datagram::Payload(&payload).append_to(&mut batch),
                Err(error) => {
                    is_refused |= error.kind() != ErrorKind::WouldBlock;
                    break;
                }
            }
        }
        drop(payload);
        if is_refused {
            Datagram::Unreachable.append_to(&mut batch);
        }
        to_enclave.write_all(&batch).await?;
    }
}
