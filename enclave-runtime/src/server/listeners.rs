//! The sockets that the runtime listens on.

use std::fmt;

use vestibule_manifest::LINK_PORT;
use vestibule_transport::{Address, Listener};

use crate::Error;
use crate::config::Config;

/// What one of the runtime's listeners is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// The port that the proxy's links connect to.
    Link,
    /// One VSOCK connection for each client of this ingress port.
    Raw(u16),
    /// Plain HTTP on TCP.
    Direct,
}

pub(crate) struct Listeners {
    pub(crate) links: Listener,
    pub(super) clients: Vec<ClientListener>,
}

/// A listener whose every connection is one client.
pub(super) struct ClientListener {
    pub(super) listener: Listener,
    /// The manifest's port, or `None` for the direct listener.
    pub(super) port: Option<u16>,
    pub(super) has_proxy_header: bool,
}

impl Listeners {
    pub(crate) fn bind(config: &Config) -> Result<Self, Error> {
        let network = config.platform.open_network()?.with_write_cap(config.write_cap);
        let cid = config.cid.unwrap_or(config.platform.default_cid());
        let vsock = |port: u16| Address::Vsock { cid, port: port.into() };
        let links = network.listen(&vsock(LINK_PORT))?;

        let mut ports = config.manifest.public_ports();
        ports.sort_unstable();
        let raw = ports.into_iter().map(|port| (Some(port), vsock(port)));
        let direct = config.direct.map(|address| (None, address.into()));
        let clients = raw.chain(direct).map(|(port, address)| {
            let has_proxy_header = config.raw_proxy_protocol && port.is_some();
            Ok(ClientListener { listener: network.listen(&address)?, port, has_proxy_header })
        });
        Ok(Self { links, clients: clients.collect::<Result<_, Error>>()? })
    }

    pub(super) fn entrances(&self) -> Vec<(Entrance, Address)> {
        let clients = self.clients.iter().map(|client| {
            (client.port.map_or(Entrance::Direct, Entrance::Raw), client.listener.address().clone())
        });
        [(Entrance::Link, self.links.address().clone())].into_iter().chain(clients).collect()
    }
}

impl fmt::Display for Entrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link => f.write_str("link"),
            Self::Raw(port) => write!(f, "raw:{port}"),
            Self::Direct => f.write_str("direct"),
        }
    }
}
