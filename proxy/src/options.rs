//! The options of a proxy that serves.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, ValueEnum};
use ipnet::IpNet;
use tracing::level_filters::LevelFilter;
use vestibule_manifest::Manifest;
use vestibule_transport::{ANY_CID, Address, Family, WriteCap};

#[derive(Clone, Debug, Args)]
pub(crate) struct Options {
    /// The enclave's manifest [default: one ingress, on port 8443]
    #[arg(long, value_name = "FILE")]
    pub(crate) manifest: Option<PathBuf>,
    /// Values for the manifest's `settings` and `secrets`, as NAME=VALUE lines
    #[arg(long, value_name = "FILE")]
    pub(crate) settings: Option<PathBuf>,
    /// The enclave's CID; repeat it for several [default in simulation: 16]
    #[arg(long, value_name = "N", value_parser = cid())]
    pub(crate) cid: Vec<u32>,
    /// Serve the running enclaves of this name, or with NAME* of this prefix, whatever their CIDs
    #[arg(long, value_name = "NAME")]
    pub(crate) enclave_name: Vec<String>,
    /// The program that lists enclaves for --enclave-name, and launches them for `run`
    #[arg(long, value_name = "FILE", default_value = "nitro-cli")]
    pub(crate) nitro_cli: PathBuf,
    /// Use Unix sockets in DIR in place of VSOCK
    #[arg(long, value_name = "DIR")]
    pub(crate) simulate: Option<PathBuf>,
    /// The address to take ingress on [default: 0.0.0.0, or 127.0.0.1 in simulation]
    #[arg(long, value_name = "IP")]
    pub(crate) bind: Option<IpAddr>,
    /// Take an ingress on another port than its own, such as 443:8443; 0 picks a free one
    #[arg(long, value_name = "PORT:INGRESS")]
    pub(crate) publish: Vec<Publish>,
    /// Serve only the attested programs that this file lists, each by its own rules; SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    pub(crate) gateway: Option<PathBuf>,
    /// DANGER: accept gateway policies with a root of their own, as --simulate does
    #[arg(long, requires = "gateway")]
    pub(crate) allow_simulated: bool,
    /// For keyless TLS: write signing requests here, and serve the certificates put beside them
    #[arg(long, value_name = "DIR")]
    pub(crate) certificates: Option<PathBuf>,
    /// Let each enclave create its fleet's keys, whenever no peer gives it any
    #[arg(long)]
    pub(crate) create_keys: bool,
    /// When a program under vestibule-init ends, drain, and exit with its status
    #[arg(long)]
    pub(crate) exit_with_program: bool,
    /// Relay raw connections, such as tcp:0.0.0.0:443=vsock:16:8443, and use no links
    #[arg(long, value_name = "LISTEN=TARGET", num_args = 1.., conflicts_with_all = ["manifest", "settings", "cid", "enclave_name", "bind", "publish", "gateway"])]
    pub(crate) forward: Vec<Forward>,
    /// Begin each connection to a raw target or a TLS backend with a PROXY protocol v2 header
    #[arg(long)]
    pub(crate) send_proxy: bool,
    /// Clients in this range are load balancers, and must begin with a PROXY protocol header
    #[arg(long, value_name = "CIDR", value_parser = range)]
    pub(crate) accept_proxy_from: Vec<IpNet>,
    /// Take the listeners over from the proxy behind this socket, and later hand them on there
    #[arg(long, value_name = "PATH")]
    pub(crate) handover: Option<PathBuf>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) admin: Option<SocketAddr>,
    /// How the workers read and write; auto is io-uring where the kernel allows it
    #[arg(long, value_name = "NAME", default_value = "auto", ignore_case = true)]
    pub(crate) driver: DriverChoice,
    /// Workers [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// The most that one system call writes toward VSOCK
    #[arg(long, value_name = "BYTES", default_value_t)]
    pub(crate) write_cap: WriteCap,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LevelFilter,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub(crate) log_format: LogFormat,
    #[arg(skip)]
    pub(crate) family: Option<Family>,
    #[command(flatten)]
    pub(crate) limits: Limits,
}

impl Options {
    /// Whether any enclave may be permitted to connect out.
    pub(crate) fn has_egress(&self, manifest: &Manifest) -> bool {
        self.gateway.is_some() || !manifest.egress().is_closed()
    }
}

#[derive(Clone, Copy, Debug, Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// Reset new clients past this many, or past what the descriptor limit allows
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max_connections: u32,
    /// Give up a link, and reset its clients, once the enclave has been silent for this long
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = time_limit)]
    pub(crate) link_timeout: Duration,
    /// Reset a connection that has moved nothing either way for this long
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = time_limit)]
    pub(crate) idle_timeout: Duration,
    /// The same, once one direction has ended
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = time_limit)]
    pub(crate) half_closed_timeout: Duration,
    /// After SIGTERM, fail /readyz but take new clients for this long, so a load balancer can notice
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    pub(crate) drain_delay: Option<Duration>,
    /// Then wait this long for open connections
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time_limit)]
    pub(crate) drain_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DriverChoice {
    Auto,
    #[value(alias = "io_uring")]
    IoUring,
    Epoll,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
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

pub(crate) fn cid() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..i64::from(ANY_CID))
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    let single = |_| text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(single).map_err(|_| "write an address, or a range such as 10.0.0.0/16")
}

pub(crate) fn time_limit(text: &str) -> Result<Duration, String> {
    const RANGE: std::ops::RangeInclusive<Duration> =
        Duration::from_millis(100)..=Duration::from_secs(7 * 24 * 3600);
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    RANGE
        .contains(&time)
        .then_some(time)
        .ok_or_else(|| "the time must be from 100ms to 7days".into())
}
