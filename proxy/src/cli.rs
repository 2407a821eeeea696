//! The command line.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use vestibule_manifest::Destination;
use vestibule_transport::{ANY_CID, Address, WriteCap};

/// Carries TCP connections into an AWS Nitro Enclave.
#[derive(Debug, Parser)]
#[command(name = "vestibule-proxy", version, args_conflicts_with_subcommands = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) serve: Serve,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Says whether a manifest is valid, and what its egress rules permit. Uses no network
    Check(Check),
}

#[derive(Debug, Args)]
pub(crate) struct Check {
    /// The manifest, or - for standard input
    pub(crate) file: PathBuf,
    /// Exit with 1 unless the rules permit this destination
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) egress: Vec<Destination>,
}

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// The enclave's manifest [default: one ingress, on port 8443]
    #[arg(long, value_name = "FILE")]
    pub(crate) manifest: Option<PathBuf>,
    /// The enclave's CID; repeat it for several [default in simulation: 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..i64::from(ANY_CID)))]
    pub(crate) cid: Vec<u32>,
    /// Use Unix sockets in DIR in place of VSOCK
    #[arg(long, value_name = "DIR")]
    pub(crate) simulate: Option<PathBuf>,
    /// The address to take ingress on [default: 0.0.0.0, or 127.0.0.1 in simulation]
    #[arg(long, value_name = "IP")]
    pub(crate) bind: Option<IpAddr>,
    /// Take an ingress on another port than its own, such as 443:8443; 0 picks a free one
    #[arg(long, value_name = "PORT:INGRESS")]
    pub(crate) publish: Vec<Publish>,
    /// Relay raw connections, such as tcp:0.0.0.0:443=vsock:16:8443, and use no links
    #[arg(long, value_name = "LISTEN=TARGET", num_args = 1.., conflicts_with_all = ["manifest", "cid", "bind", "publish"])]
    pub(crate) forward: Vec<Forward>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) admin: Option<SocketAddr>,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// The most that one system call writes toward VSOCK
    #[arg(long, value_name = "BYTES", default_value_t)]
    pub(crate) write_cap: WriteCap,
    /// Give up a link, and reset its clients, once the enclave has been silent for this long
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = time_limit)]
    pub(crate) link_timeout: Duration,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LevelFilter,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Publish {
    pub(crate) port: u16,
    pub(crate) ingress: u16,
}

impl FromStr for Publish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(port, ingress): (&str, &str)| {
            Some(Self { port: port.parse().ok()?, ingress: ingress.parse().ok()? })
        };
        text.split_once(':').and_then(parse).ok_or("write two ports, such as 443:8443")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Forward {
    pub(crate) listen: Address,
    pub(crate) target: Address,
}

impl FromStr for Forward {
    type Err = Box<dyn std::error::Error + Send + Sync>;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (listen, target) = text.split_once('=').ok_or("write LISTEN=TARGET")?;
        let forward = Self { listen: listen.parse()?, target: target.parse()? };
        match forward.target {
            Address::Tcp { port: 0, .. } => Err("a target cannot have port 0".into()),
            Address::Vsock { cid: ANY_CID, .. } => Err("a target needs a CID, not `any`".into()),
            _ if forward.listen == forward.target => Err("the route leads to itself".into()),
            _ => Ok(forward),
        }
    }
}

fn time_limit(text: &str) -> Result<Duration, String> {
    const RANGE: std::ops::RangeInclusive<Duration> =
        Duration::from_millis(100)..=Duration::from_secs(7 * 24 * 3600);
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    RANGE.contains(&time).then_some(time).ok_or_else(|| "it must be from 100ms to 7days".into())
}
