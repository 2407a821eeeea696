//! `bulk`: how fast large bodies go down each path, and up it.

mod downloads;
mod throughput;

use std::time::Duration;

use bytes::Bytes;
use clap::{Args, value_parser};
use http::Method;
use serde::Serialize;
use vestibule_attest::Sha256;
use vestibule_measure::chart::Unit;

use self::downloads::Download;
use self::throughput::{Direction, Throughput, Transfers};
use super::options::{self, Generator, OpenPaths, Outputs, PATHS, Paths};
use crate::client::{Expected, HttpClient, Request, Target};
use crate::console;
use crate::error::Error;
use crate::load::{self, Limit, Plan, Tally};
use crate::report::{Block, Report, Run};

/// A transfer's body is kept in memory.
const MAX_TRANSFER: u64 = 256 << 20;

/// hello-world's bytes count up to this, and start again.
pub(super) const PATTERN_PERIOD: u8 = 251;

#[derive(Debug, Args)]
pub(crate) struct Bulk {
    /// How many transfers go at once, each on its own connection
    #[arg(long, value_name = "N[,N]...", value_delimiter = ',', default_value = "1,8")]
    #[arg(value_parser = options::clients())]
    streams: Vec<usize>,
    /// The size of each transfer
    #[arg(long, default_value = "4MB", value_parser = transfer_size)]
    size: usize,
    /// The bytes a second to offer, such as 100MB,500MB [default: steps up to direct's flat-out rate]
    #[arg(long, value_name = "SIZE[,SIZE]...", value_delimiter = ',', value_parser = options::size)]
    rates: Vec<u64>,
    /// How long each path has for each throughput figure
    #[arg(short, long, value_name = "TIME", default_value = "500ms", value_parser = options::time)]
    duration: Duration,
    /// Time downloads of 1KB, 10KB and so on up to this size
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = options::size)]
    largest: u64,
    /// Downloads of each size on each path. Those under 10MB get ten times as many
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    repeats: u32,
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    generator: Generator,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Serialize)]
struct Metrics {
    transfer_bytes: usize,
    throughput: Vec<Throughput>,
    downloads: Vec<Download>,
}

impl Bulk {
    pub(crate) fn run(self) -> Result<(), Error> {
        let most = self.streams.iter().copied().max().unwrap_or(1);
        let plan = self.generator.plan(most, Limit::Time(self.duration));
        let OpenPaths { targets, stack: _stack, environment } = self.paths.open(None, &plan)?;
        let mut report = Report::begin("Bulk transfers on each path".into(), environment);
        let body: Bytes = (0..PATTERN_PERIOD).cycle().take(self.size).collect();
        check_contents(&targets, &body, &plan)?;
        report.add(Block::Text(Paths::LEGEND.into()));
        report.add(Block::Text(format!(
            "Throughput is of {} transfers. Every transfer's length was checked, \
             and the contents of one each way on each path.",
            Unit::Bytes.write(self.size as f64)
        )));

        let mut throughput = Vec::new();
        for direction in [Direction::Download, Direction::Upload] {
            let transfers = Transfers::new(direction, &targets, &body);
            for &streams in &self.streams {
                let plan = self.generator.plan(streams, plan.limit);
                let measured = transfers.measure(&plan, self.duration, &self.rates, &mut report)?;
                throughput.push(measured);
            }
        }
        let downloads = downloads::measure(&targets, self.largest, self.repeats, &plan)?;
        downloads::describe(&downloads, &mut report);

        console::result(&report)?;
        let metrics = Metrics { transfer_bytes: self.size, throughput, downloads };
        self.outputs.save(&report, &metrics, "bulk", Outputs::USUAL)
    }
}

/// Checks every byte once, off the clock. On it, that would be slower than the paths are.
fn check_contents(targets: &[Target; 3], body: &Bytes, plan: &Plan) -> Result<(), Error> {
    let hash = Expected::Exactly(Sha256::of(body).to_string().into());
    let upload = Request { method: Method::POST, body: body.clone(), ..Request::expecting(hash) };
    let download = Request::expecting(Expected::Exactly(body.clone()));
    let requests = [(format!("/bytes/{}", body.len()), download), ("/sha256".into(), upload)];
    for (name, target) in PATHS.iter().zip(targets) {
        for (path, request) in &requests {
            let client = HttpClient::new(target.at(path), request.clone());
            once(&format!("{path} on the {name} path"), &client, plan)?;
        }
    }
    Ok(())
}

/// Makes one request, which has to succeed.
fn once(name: &str, client: &HttpClient, plan: &Plan) -> Result<Tally, Error> {
    let plan = Plan { clients: 1, limit: Limit::Requests(1), ..*plan };
    Run::new(name, load::run(&plan, client)?).checked()
}

fn transfer_size(text: &str) -> Result<usize, String> {
    (Some(options::size(text)?).filter(|&size| size <= MAX_TRANSFER))
        .and_then(|size| size.try_into().ok())
        .ok_or_else(|| "expected at most 256MiB".into())
}
