//! Our listeners: one for each remote port that is in use.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use vestibule_transport::{Address, Network};

use super::{OWN, Tunnel};
use crate::state::lock;

const MAX_DOORS: usize = 8192;

/// Longer than TCP ever stays silent with data left to deliver.
const UNUSED_TIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Doors {
    by_remote_port: HashMap<u16, Door>,
    /// From each door's own port to its remote port.
    remote_ports: HashMap<u16, u16>,
}

struct Door {
    port: u16,
    acceptor: AbortHandle,
    /// Each open connection has a clone.
    users: Arc<()>,
    has_had_packets: bool,
}

impl Doors {
    /// The source and destination ports of a packet once it is turned round.
    pub(super) fn translate(&mut self, source: u16, destination: u16) -> Option<(u16, u16)> {
        // The kernel gives no program a port that one of our listeners has.
        let answered = self.remote_ports.get(&source).copied();
        let door = self.by_remote_port.get_mut(&answered.unwrap_or(destination))?;
        door.has_had_packets = true;
        Some(answered.map_or((source, door.port), |remote_port| (remote_port, destination)))
    }
}

/// Keeps the door for `remote_port` open until the result is dropped.
pub(super) fn hold(tunnel: &Arc<Tunnel>, remote_port: u16) -> io::Result<Arc<()>> {
    let mut doors = lock(&tunnel.doors);
    if let Some(door) = doors.by_remote_port.get(&remote_port) {
        return Ok(door.users.clone());
    }
    if doors.by_remote_port.len() >= MAX_DOORS {
        return Err(io::Error::other(format!("{MAX_DOORS} remote ports are in use")));
    }
    let listener = Network::real().listen(&SocketAddr::from((OWN, 0)).into());
    let listener = listener.map_err(io::Error::other)?;
    let &Address::Tcp { port, .. } = listener.address() else { unreachable!("it is TCP") };
    let (listener, tunnel) = (listener.register()?, tunnel.clone());
    let acceptor = tokio::spawn(async move {
        loop {
            tunnel.hand_over(remote_port, listener.accept().await);
        }
    });
    let (acceptor, users) = (acceptor.abort_handle(), Arc::new(()));
    let door = Door { port, acceptor, users: users.clone(), has_had_packets: true };
    doors.remote_ports.insert(port, remote_port);
    doors.by_remote_port.insert(remote_port, door);
    Ok(users)
}

/// Runs for ever.
pub(super) async fn close_unused(tunnel: Arc<Tunnel>) {
    loop {
        tokio::time::sleep(UNUSED_TIME).await;
        let Doors { by_remote_port, remote_ports } = &mut *lock(&tunnel.doors);
        by_remote_port.retain(|_, door| {
            let is_used =
                std::mem::take(&mut door.has_had_packets) || Arc::strong_count(&door.users) > 1;
            if !is_used {
                door.acceptor.abort();
                remote_ports.remove(&door.port);
            }
            is_used
        });
    }
}
