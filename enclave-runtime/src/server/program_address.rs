//! Where a supervised program listens, and connecting to it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vestibule_manifest::Ingress;
use vestibule_transport::{Address, Network, Socket};

use crate::boxed::BoxError;

/// A Unix socket, or a port on either loopback address: `localhost` is `::1` to some programs.
#[derive(Clone, Debug)]
pub struct ProgramAddress(Arc<Candidates>);

#[derive(Debug)]
struct Candidates {
    address: Address,
    ipv6: Option<Address>,
    /// The address that last worked is tried first. Dialling a closed port for ever would in the
    /// end connect a socket to itself, if that port is among the ephemeral ones.
    prefers_ipv6: AtomicBool,
}

impl ProgramAddress {
    /// Where the program takes the clients of `ingress`.
    pub fn of(ingress: &Ingress) -> Self {
        Self::new(ingress.forward_to.parse().expect("the manifest has checked it"))
    }

    /// A port on loopback.
    pub fn port(port: u16) -> Self {
        Self::new(SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())
    }

    fn new(address: Address) -> Self {
        let ipv6 = match address {
            Address::Tcp { port, .. } => Some(SocketAddr::from((Ipv6Addr::LOCALHOST, port)).into()),
            _ => None,
        };
        Self(Arc::new(Candidates { address, ipv6, prefers_ipv6: false.into() }))
    }

    /// The Unix socket, or the port on 127.0.0.1.
    pub fn get(&self) -> &Address {
        &self.0.address
    }

    /// If both addresses fail, the error is that of the one where the program was last.
    pub async fn connect(&self) -> Result<Socket, BoxError> {
        let Candidates { address, ipv6, prefers_ipv6 } = &*self.0;
        let network = Network::real();
        let Some(ipv6) = ipv6 else { return Ok(network.connect(address).await?) };
        let is_ipv6_first = prefers_ipv6.load(Relaxed);
        let (first, second) = if is_ipv6_first { (ipv6, address) } else { (address, ipv6) };
        let error = match network.connect(first).await {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        let socket = network.connect(second).await.map_err(|_| error)?;
        prefers_ipv6.store(!is_ipv6_first, Relaxed);
        Ok(socket)
    }
}
