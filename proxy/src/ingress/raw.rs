//! Connecting to a `--forward` target or a keyless TLS backend, without a link.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::AsyncWriteExt;
use vestibule_transport::{Address, Socket, proxy_protocol};

use crate::state::Proxy;
use crate::stats::Fault;

/// Stands for an address that is unknown or hidden.
pub(super) const UNKNOWN_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// Takes each client to the target on a connection of its own.
#[derive(Debug)]
pub(crate) struct RawRoute {
    target: Address,
    send_proxy: bool,
    /// So that a target that is down costs one warning, not one for each client.
    is_failing: AtomicBool,
}

impl RawRoute {
    pub(super) fn new(target: Address, send_proxy: bool) -> Self {
        Self { target, send_proxy, is_failing: false.into() }
    }

    /// `address` is the client's, which may differ from its socket's peer.
    pub(super) async fn connect(
        &self,
        proxy: &Proxy,
        address: SocketAddr,
        client: &Socket,
    ) -> Result<Socket, Fault> {
        let connected = proxy.network.connect(&self.target).await;
        let was_failing = self.is_failing.swap(connected.is_err(), Relaxed);
        if !was_failing && let Err(error) = &connected {
            tracing::warn!("{error}");
        }
        let mut socket = connected.map_err(|error| Fault::Unreachable.caused_by(error))?;
        if self.send_proxy {
            let header = proxy_protocol::encode(address, client.local().unwrap_or(UNKNOWN_ADDRESS));
            socket.write_all(&header).await.map_err(|error| Fault::TargetReset.caused_by(error))?;
        }
        Ok(socket)
    }
}
