//! Options that several commands take, and the parsers that keep their values usable.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use vestibule_attest::VerifiedDocument;
use vestibule_transport::{Address, Network};

use crate::client::{Security, Target, Url};
use crate::load::{Limit, Plan};
use crate::report::{self, Place};

const MAX_CLIENTS: u64 = 100_000;
const MAX_THREADS: u64 = 256;
const MAX_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// The generator's own settings.
#[derive(Debug, Args)]
pub(super) struct Generator {
    /// Threads that generate the load [default: a quarter of the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = threads())]
    threads: Option<usize>,
    /// How long a request may take before it counts as an error
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    timeout: Duration,
}

impl Generator {
    /// A closed loop of `clients`, or of one for each request if those are fewer.
    pub(super) fn plan(&self, clients: usize, limit: Limit) -> Plan {
        let clients = match limit {
            Limit::Requests(count) => clients.min(count.try_into().unwrap_or(usize::MAX)),
            Limit::Time(_) => clients,
        };
        let threads = self.threads.unwrap_or_else(default_threads).min(clients);
        Plan { clients, threads, limit, rate: None, timeout: self.timeout }
    }
}

/// How to reach a server that is already running.
#[derive(Debug, Args)]
pub(super) struct Route {
    /// Connect here, not to the URL's host: tcp:HOST:PORT, vsock:CID:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS", requires = "url")]
    connect: Option<Address>,
    /// The folder of a simulation, which stands in for VSOCK and the NSM
    #[arg(long, value_name = "DIR")]
    pub(super) simulate: Option<PathBuf>,
    /// What the server runs on, to label the figures [default: as its attestation shows]
    #[arg(long, value_name = "KIND")]
    environment: Option<Place>,
}

impl Route {
    pub(super) fn target(&self, url: &Url, security: Security) -> Target {
        Target {
            url: url.clone(),
            network: self.simulate.as_ref().map_or_else(Network::real, Network::simulated),
            address: self.connect.clone().unwrap_or_else(|| url.address()),
            security,
        }
    }

    /// Figures are labelled Nitro only on the user's word or on AWS's signature.
    pub(super) fn place(&self, attestation: Option<&VerifiedDocument>) -> Place {
        self.environment.unwrap_or(match attestation {
            _ if self.simulate.is_some() => Place::Simulated,
            Some(document) if document.is_from_aws() => Place::Nitro,
            Some(_) => Place::Simulated,
            None => Place::Unstated,
        })
    }
}

/// The generator, the proxy and the app each get this many, which leaves cores for the kernel.
pub(super) fn default_threads() -> usize {
    (report::cores() / 4).clamp(1, 4)
}

pub(super) fn clients() -> RangedU64ValueParser<usize> {
    (1..=MAX_CLIENTS).into()
}

pub(super) fn threads() -> RangedU64ValueParser<usize> {
    (1..=MAX_THREADS).into()
}

pub(super) fn requests() -> RangedU64ValueParser<u64> {
    (1..).into()
}

/// A time such as `30s` or `500ms`. As in wrk, a bare number is seconds.
pub(super) fn time(text: &str) -> Result<Duration, String> {
    (text.parse().map(Duration::from_secs))
        .or_else(|_| humantime::parse_duration(text))
        .ok()
        .filter(|time| (Duration::from_millis(1)..=MAX_TIME).contains(time))
        .ok_or_else(|| "expected a time such as 500ms, 30s or 2m, from 1ms to 7 days".into())
}

/// A file to write. A mistyped folder is refused now, before it can cost a whole run.
pub(super) fn output(text: &str) -> Result<PathBuf, String> {
    let path = Path::new(text);
    match path.parent() {
        _ if text.is_empty() || text.ends_with('/') || path.is_dir() => {
            Err("expected the name of a file".into())
        }
        Some(folder) if !Path::new(".").join(folder).is_dir() => {
            Err(format!("there is no folder {}", folder.display()))
        }
        _ => Ok(path.into()),
    }
}
