//! Our listeners: one for each remote port that is in use.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use vestibule_transport::{Address, Network, lock};

use super::{OWN, Tunnel};

const MAX_LISTENERS: usize = 8192;

/// Longer than TCP ever stays silent with data left to deliver.
const UNUSED_TIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Listeners {
    by_remote_port: HashMap<u16, Listener>,
    /// From each listener's own port to its remote port.
    remote_ports: HashMap<u16, u16>,
}

struct Listener {
    port: u16,
    acceptor: AbortHandle,
    /// Each open connection has a clone.
    users: Arc<()>,
    has_had_packets: bool,
}

impl Listeners {
    /// The source and destination ports of a packet once it is reflected.
    pub(super) fn translate(&mut self, source: u16, destination: u16) -> Option<(u16, u16)> {
        // The kernel gives no program a port that one of our listeners has.
        let answered = self.remote_ports.get(&source).copied();
        let listener = self.by_remote_port.get_mut(&answered.unwrap_or(destination))?;
        listener.has_had_packets = true;
        Some(answered.map_or((source, listener.port), |remote_port| (remote_port, destination)))
    }
}

/// Keeps the listener for `remote_port` open until the result is dropped.
pub(super) fn hold(tunnel: &Arc<Tunnel>, remote_port: u16) -> io::Result<Arc<()>> {
    let mut listeners = lock(&tunnel.listeners);
    if let Some(listener) = listeners.by_remote_port.get(&remote_port) {
        return Ok(listener.users.clone());
    }
    if listeners.by_remote_port.len() >= MAX_LISTENERS {
        return Err(io::Error::other(format!("{MAX_LISTENERS} remote ports are in use")));
    }
    let listener = Network::real().listen(&SocketAddr::from((OWN, 0)).into());
    let listener = listener.map_err(io::Error::other)?;
    let &Address::Tcp { port, .. } = listener.address() else { unreachable!("it is TCP") };
    let listener = listener.register()?;
    let tunnel = tunnel.clone();
    let acceptor = tokio::spawn(async move {
        loop {
            tunnel.hand_over(remote_port, listener.accept().await);
        }
    });
    let acceptor = acceptor.abort_handle();
    let users = Arc::new(());
    let listener = Listener { port, acceptor, users: users.clone(), has_had_packets: true };
    listeners.remote_ports.insert(port, remote_port);
    listeners.by_remote_port.insert(remote_port, listener);
    Ok(users)
}

/// Runs for ever.
pub(super) async fn close_unused(tunnel: Arc<Tunnel>) {
    loop {
        tokio::time::sleep(UNUSED_TIME).await;
        let Listeners { by_remote_port, remote_ports } = &mut *lock(&tunnel.listeners);
        by_remote_port.retain(|_, listener| {
            let is_used = std::mem::take(&mut listener.has_had_packets)
                || Arc::strong_count(&listener.users) > 1;
            if !is_used {
                listener.acceptor.abort();
                remote_ports.remove(&listener.port);
            }
            is_used
        });
    }
}
