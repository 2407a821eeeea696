//! What the proxy listens on, and what each listener is for.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use vestibule_manifest::{Ingress, Manifest};
use vestibule_transport::{Address, Listener, Network};

use crate::cli::Serve;
use crate::clients::Route;
use crate::error::Error;
use crate::handover::Sockets;

#[derive(Debug)]
pub(crate) enum Job {
    Clients(Route),
    Admin,
}

/// Each job that the arguments ask for, with its address.
pub(crate) fn plan(args: &Serve) -> Result<Vec<(Job, Address)>, Error> {
    let raw = args.forward.iter().cloned().map(|forward| {
        let route = Route::Raw {
            target: forward.target,
            send_proxy: args.send_proxy,
            is_failing: false.into(),
        };
        (Job::Clients(route), forward.listen)
    });
    let mut jobs = if args.forward.is_empty() { plan_ingress(args)? } else { raw.collect() };
    jobs.extend(args.admin.map(|address| (Job::Admin, address.into())));
    Ok(jobs)
}

fn plan_ingress(args: &Serve) -> Result<Vec<(Job, Address)>, Error> {
    let manifest = args.manifest.as_ref().map(Manifest::load).transpose()?.unwrap_or_default();
    for block in manifest.inactive_blocks() {
        tracing::warn!(
            "the manifest's `{block}` block is valid, but this version does not act on it"
        );
    }
    let known: Vec<u16> = manifest.ingress().iter().map(|ingress| ingress.listen_port).collect();
    if known.is_empty() {
        return Err(Error::NoIngress);
    }
    if let Some(stray) = args.publish.iter().find(|publish| !known.contains(&publish.ingress)) {
        return Err(Error::UnknownIngress { port: stray.ingress, known });
    }
    let default_ip =
        if args.simulate.is_some() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let ip = args.bind.unwrap_or(default_ip.into());

    let mut jobs = Vec::new();
    for &Ingress { listen_port, hide_client_address, .. } in manifest.ingress() {
        let published = args.publish.iter().filter(|publish| publish.ingress == listen_port);
        let mut ports: Vec<u16> = published.map(|publish| publish.port).collect();
        if ports.is_empty() {
            ports.push(listen_port);
        }
        for port in ports {
            let route = Route::Ingress { port: listen_port, hide_client_address };
            jobs.push((Job::Clients(route), SocketAddr::new(ip, port).into()));
        }
    }
    Ok(jobs)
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

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clients(Route::Ingress { port, .. }) => write!(f, "ingress:{port}"),
            Self::Clients(Route::Raw { .. }) => f.write_str("forward"),
            Self::Admin => f.write_str("admin"),
        }
    }
}
