//! What the proxy listens on, and what each listener is for.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use vestibule_manifest::{Ingress, Manifest};
use vestibule_transport::{Address, Listener, Network};

use super::connection::Route;
use super::keyless::Keyless;
use super::raw::RawRoute;
use crate::error::Error;
use crate::handover::Sockets;
use crate::options::Options;

#[derive(Debug)]
pub(crate) enum Role {
    Clients(Route),
    Admin,
}

/// The role and the address of each listener that the options ask for.
pub(crate) fn plan(
    args: &Options,
    manifest: &Manifest,
    keyless: &Keyless,
) -> Result<Vec<(Role, Address)>, Error> {
    let raw = args.forward.iter().cloned().map(|forward| {
        (Role::Clients(Route::Raw(RawRoute::new(forward.target, args.send_proxy))), forward.listen)
    });
    let mut roles = match args.forward.is_empty() {
        true => plan_ingress(args, manifest, keyless)?,
        false => raw.collect(),
    };
    roles.extend(args.admin.map(|address| (Role::Admin, address.into())));
    Ok(roles)
}

fn plan_ingress(
    args: &Options,
    manifest: &Manifest,
    keyless: &Keyless,
) -> Result<Vec<(Role, Address)>, Error> {
    let known = manifest.public_ports();
    if known.is_empty() && !args.has_egress(manifest) {
        return Err(Error::NoIngress);
    }
    if args.send_proxy && keyless.terminators.is_empty() {
        return Err(Error::UnusedSendProxy);
    }
    if let Some(stray) = args.publish.iter().find(|publish| !known.contains(&publish.ingress)) {
        return Err(Error::UnknownIngress { port: stray.ingress, known });
    }
    let default_ip =
        if args.simulate.is_some() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let ip = args.bind.unwrap_or(default_ip.into());

    let mut roles = Vec::new();
    for listen_port in known {
        let hides = |entry: &Ingress| entry.listen_port == listen_port && entry.hide_client_address;
        let hide_client_address = manifest.ingress().iter().any(hides);
        let published = args.publish.iter().filter(|publish| publish.ingress == listen_port);
        let mut ports: Vec<u16> = published.map(|publish| publish.port).collect();
        if ports.is_empty() {
            ports.push(listen_port);
        }
        for port in ports {
            let route = match keyless.terminators.get(&listen_port) {
                Some(terminator) => Route::Keyless(terminator.clone()),
                None => Route::Ingress { port: listen_port, hide_client_address },
            };
            roles.push((Role::Clients(route), SocketAddr::new(ip, port).into()));
        }
    }
    Ok(roles)
}

/// Takes the inherited socket for `address` if there is one, and binds otherwise.
pub(crate) fn open(
    network: &Network,
    address: &Address,
    inherited: &mut Sockets,
) -> Result<Listener, Error> {
    Ok(match inherited.iter().position(|(name, _)| *name == address.to_string()) {
        Some(index) => network.adopt(inherited.remove(index).1, address)?,
        None => network.listen(address)?,
    })
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clients(Route::Ingress { port, .. }) => write!(f, "ingress:{port}"),
            Self::Clients(Route::Keyless(terminator)) => write!(f, "ingress:{}", terminator.port),
            Self::Clients(Route::Raw(_)) => f.write_str("forward"),
            Self::Admin => f.write_str("admin"),
        }
    }
}
