//! `vestibule-proxy vsock-proxy`: AWS's vsock-proxy's arguments and allowlist, as one raw route.

use std::net::{IpAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser};
use serde::Deserialize;
use vestibule_transport::{Address, Family};

use super::Cli;
use crate::error::Error;
use crate::options::{Forward, Options};
use crate::{logging, yaml};

/// The name under which the program is this subcommand.
pub(super) const NAME: &str = "vsock-proxy";

const PARENT_CID: u32 = 3;

#[derive(Debug, Args)]
#[command(version)]
pub(super) struct VsockProxy {
    /// The VSOCK port that enclaves connect to
    local_port: u32,
    /// The host to connect them to
    remote_addr: String,
    /// Its port
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    remote_port: u16,
    /// Use only the host's IPv4 addresses
    #[arg(short = '4', long, conflicts_with = "ipv6")]
    ipv4: bool,
    /// Use only its IPv6 addresses
    #[arg(short = '6', long)]
    ipv6: bool,
    /// Accepted and ignored: connections do not wait for each other here
    #[arg(short = 'w', long = "num_workers", value_name = "N")]
    _workers: Option<NonZeroUsize>,
    /// The allowlist, which must list the host and the port
    #[arg(long, value_name = "FILE", default_value = "/etc/nitro_enclaves/vsock-proxy.yaml")]
    config: PathBuf,
    /// Use Unix sockets in DIR in place of VSOCK
    #[arg(long, value_name = "DIR")]
    simulate: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Config {
    allowlist: Option<Vec<Option<Entry>>>,
}

#[derive(Deserialize)]
struct Entry {
    address: Option<String>,
    port: Option<u16>,
}

impl Config {
    /// The hosts that are listed with `port`. A blank entry permits nothing, so it is only a warning.
    fn hosts(self, port: u16) -> Vec<String> {
        let mut hosts = Vec::new();
        for (index, entry) in self.allowlist.into_iter().flatten().enumerate() {
            match entry.and_then(|entry| entry.address.zip(entry.port)) {
                Some((host, listed)) if !host.trim().is_empty() => {
                    hosts.extend((listed == port).then_some(host));
                }
                _ => {
                    tracing::warn!("skipping allowlist[{index}], which lacks an address or a port")
                }
            }
        }
        hosts
    }
}

impl VsockProxy {
    /// The options that do the same, if the allowlist permits them.
    pub(super) fn translate(self) -> Result<Options, Error> {
        let family = self.ipv4.then_some(Family::V4).or(self.ipv6.then_some(Family::V6));
        let defaults = Cli::parse_from([NAME]).options;
        logging::start(&defaults);
        let host = self.remote_addr;
        let port = self.remote_port;
        let listed = yaml::load::<Config>(&self.config)?.hosts(port);
        let is_named = listed.iter().any(|name| name.eq_ignore_ascii_case(&host));
        // Only the address that was found in the list is dialled, whatever the name means later.
        let listed_address = || {
            let first = addresses(&host, family).next()?;
            let is_listed = |name: &String| addresses(name, family).any(|ip| ip == first);
            listed.iter().any(is_listed).then(|| first.to_string())
        };
        let Some(host) = is_named.then(|| host.clone()).or_else(listed_address) else {
            let problem = format!("the allowlist does not list {host:?} with port {port}");
            return Err(Error::File { path: self.config, problem });
        };
        let listen = Address::Vsock { cid: PARENT_CID, port: self.local_port };
        let forward = vec![Forward { listen, target: Address::Tcp { host, port } }];
        Ok(Options { forward, family, simulate: self.simulate, ..defaults })
    }
}

fn addresses(host: &str, family: Option<Family>) -> impl Iterator<Item = IpAddr> + use<> {
    let found = (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip());
    found.filter(move |&address| family.is_none_or(|family| family == Family::of(address)))
}
