//! Options that several commands take, and the parsers that keep their values usable.

mod connection;
mod outputs;
mod paths;
mod request;

use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;

pub(super) use self::connection::{ConnectionOptions, Dialer, Endpoint, Route, ServerOptions};
pub(super) use self::outputs::{Outputs, output};
pub(super) use self::paths::{OpenPaths, PATHS, Paths};
pub(super) use self::request::RequestOptions;
use crate::client::Url;
use crate::load::{Limit, Plan};
use crate::report;

const MAX_CLIENTS: u64 = 100_000;
const MAX_SIZE: u64 = 1_000_000_000_000;
const MAX_THREADS: u64 = 256;
pub(super) const MAX_RATE: u32 = 10_000_000;
const MAX_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// The generator's own settings.
#[derive(Debug, Args)]
#[command(next_help_heading = "The generator")]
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
            Limit::Time(_) | Limit::Window(_) => clients,
        };
        let threads = self.threads.unwrap_or_else(default_threads).min(clients);
        Plan { clients, streams: 1, threads, limit, rate: None, timeout: self.timeout }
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

/// A URL's path, with its query.
pub(super) fn path(text: &str) -> Result<String, String> {
    Url::hello_world().with_path(text).map(|url| url.path)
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

/// A size such as `500`, `4MB` or `1GiB`.
pub(super) fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kb" => 1_000,
        "m" | "mb" => 1_000_000,
        "g" | "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => 0,
    };
    (digits.parse().ok().and_then(|count: u64| count.checked_mul(unit)))
        .filter(|size| (1..=MAX_SIZE).contains(size))
        .ok_or_else(|| "expected a size such as 500KB, 4MB or 1GiB, up to 1000GB".into())
}

/// The whole rate nearest to `rate` that a plan can offer.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub(super) fn offerable(rate: f64) -> u32 {
    (rate.round() as u32).clamp(1, MAX_RATE)
}
