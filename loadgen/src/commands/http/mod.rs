//! `http`: load on one URL.

mod sweep;

use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};
use serde::Serialize;
use vestibule_measure::units::counted;
use vestibule_transport::Address;

use self::sweep::Sweep;
use super::options::{self, ConnectionOptions, Generator, Outputs, RequestOptions, ServerOptions};
use crate::client::{HttpClient, Url, Version};
use crate::console;
use crate::error::Error;
use crate::load::{ClientPool, Limit, Plan};
use crate::report::{self, Block, Column, Environment, Report, Run, Summary, Table};

const DEFAULT_CLIENTS: usize = 100;
const DEFAULT_TIME: Duration = Duration::from_secs(10);
const DEFAULT_STEP: Duration = Duration::from_secs(2);
/// Of all clients together.
const MAX_STREAMS: usize = 1_000_000;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("target").args(["url", "baton_url"]).required(true))]
pub(crate) struct Http {
    /// An http:// or https:// URL
    url: Option<Url>,
    /// Concurrent clients, each with a connection of its own [default: 100]
    #[arg(short, long, value_name = "N", value_parser = options::clients())]
    clients: Option<usize>,
    /// Requests in flight on each HTTP/2 connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::clients())]
    #[arg(requires = "http2", conflicts_with = "no_keep_alive")]
    streams: usize,
    /// Stop after this many requests. Baton's -r is the same
    #[arg(short = 'n', short_alias = 'r', long, value_name = "N")]
    #[arg(value_parser = options::requests(), conflicts_with_all = ["duration", "sweep"])]
    requests: Option<u64>,
    /// Stop after this long [default: 10s, or 2s for each step of a sweep]
    #[arg(short, long, value_name = "TIME", value_parser = options::time)]
    duration: Option<Duration>,
    /// Send this many requests a second in all, and time each from when it was due.
    /// Several rates make a sweep
    #[arg(long, value_name = "N[,N]...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(options::MAX_RATE)))]
    rate: Vec<u32>,
    /// Find the peak rate, sweep up to it and beyond, and name the knee
    #[arg(long, conflicts_with = "rate")]
    sweep: bool,
    /// First send requests for this long, and do not count them
    #[arg(long, alias = "warmup", value_name = "TIME", value_parser = options::time)]
    warm_up: Option<Duration>,
    /// Connect here, not to the URL's host: tcp:HOST:PORT, vsock:CID:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS")]
    connect: Option<Address>,
    /// The URL. Baton's defaults come with it: one request, from one client
    #[arg(short = 'u', value_name = "URL", help_heading = "As in Baton")]
    baton_url: Option<Url>,
    /// Stop after this many seconds, whatever -r says
    #[arg(short = 't', value_name = "SECONDS", help_heading = "As in Baton")]
    #[arg(value_parser = baton_time, conflicts_with = "duration")]
    baton_time: Option<Duration>,
    #[command(flatten)]
    request: RequestOptions,
    #[command(flatten)]
    connection: ConnectionOptions,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    generator: Generator,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Serialize)]
struct Metrics<'a> {
    url: String,
    method: String,
    http2: bool,
    keep_alive: bool,
    clients: usize,
    streams: usize,
    attested: bool,
    #[serde(flatten)]
    results: Results<'a>,
}

#[derive(Serialize)]
struct RunMetrics<'a> {
    offered_rate: Option<u32>,
    #[serde(flatten)]
    run: Summary<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Results<'a> {
    Run(RunMetrics<'a>),
    Sweep { steps: Vec<RunMetrics<'a>>, knee: Option<u32> },
}

impl Http {
    pub(crate) fn run(self) -> Result<(), Error> {
        let url = self.url.as_ref().or(self.baton_url.as_ref()).expect("clap requires one");
        let plan = self.plan()?;
        let request = self.request.request()?;
        let address = self.connect.clone().unwrap_or_else(|| url.address());
        let dialer = self.connection.dialer(&self.server, &[url], None)?;
        let target = dialer.enclave(options::Route { url: url.clone(), address });
        let attestation = target.attest(plan.timeout)?;
        let environment =
            Environment::here(self.server.platform(attestation.as_ref()), plan.threads, None);

        let method = request.method.to_string();
        let http2 = target.version == Version::Http2;
        let title = [
            (true, format!("{method} {url}: {plan}").as_str()),
            (self.is_sweep(), " at each rate"),
            (http2, ", HTTP/2"),
            (attestation.is_some(), ", attested"),
            (request.closes, ", a new connection each time"),
        ]
        .map(|(applies, words)| if applies { words } else { "" })
        .concat();
        let mut report = Report::begin(title, environment);
        let keep_alive = !request.closes;
        let mut pool = ClientPool::prepare(&plan, &HttpClient::new(target, request))?;
        self.warm_up(&mut pool, &mut report)?;

        let sweep;
        let single;
        let (runs, results) = if self.is_sweep() {
            sweep = Sweep::measure(&self.rate, |rate| pool.run(plan.limit, rate))?;
            sweep.describe(&mut report);
            let steps = sweep
                .steps()
                .map(|(rate, tally)| RunMetrics { offered_rate: Some(rate), run: tally.into() });
            (&sweep.runs[..], Results::Sweep { steps: steps.collect(), knee: sweep.knee() })
        } else {
            single = [Run::new(&method, pool.run(plan.limit, plan.rate)?)];
            describe(&mut report, &single, &plan);
            let run = RunMetrics { offered_rate: plan.rate, run: (&single[0].tally).into() };
            (&single[..], Results::Run(run))
        };
        let checked = report::check(runs);
        console::result(&report)?;
        if let Err(failure) = &checked {
            report.add(Block::Warning(failure.to_string()));
        }
        let metrics = Metrics {
            url: url.to_string(),
            method,
            http2,
            keep_alive,
            clients: plan.clients,
            streams: plan.streams,
            attested: attestation.is_some(),
            results,
        };
        self.outputs.save(&report, &metrics, "http", &[])?;
        checked
    }

    fn is_sweep(&self) -> bool {
        self.sweep || self.rate.len() > 1
    }

    fn plan(&self) -> Result<Plan, Error> {
        let as_baton = self.baton_url.is_some();
        let time = self.duration.or(self.baton_time.filter(|time| !time.is_zero()));
        let limit = match (time, self.requests) {
            (None, Some(_)) if self.is_sweep() => {
                return Err(Error::unusable(
                    "a sweep's steps last for -d TIME, not for -n requests",
                ));
            }
            _ if self.is_sweep() => Limit::Window(time.unwrap_or(DEFAULT_STEP)),
            (Some(time), _) => Limit::Time(time),
            (None, Some(count)) => Limit::Requests(count),
            (None, None) if as_baton => Limit::Requests(1),
            (None, None) => Limit::Time(DEFAULT_TIME),
        };
        let clients = self.clients.unwrap_or(if as_baton { 1 } else { DEFAULT_CLIENTS });
        if clients.saturating_mul(self.streams) > MAX_STREAMS {
            return Err(Error::unusable("-c times --streams is over a million; lower one of them"));
        }
        let rate = self.rate.first().copied().filter(|_| !self.is_sweep());
        Ok(Plan { rate, streams: self.streams, ..self.generator.plan(clients, limit) })
    }

    /// At the lowest rate that will be measured, so that a fragile server is not flooded.
    fn warm_up(&self, pool: &mut ClientPool<HttpClient>, report: &mut Report) -> Result<(), Error> {
        if let Some(time) = self.warm_up
            && let errors @ 1.. =
                pool.run(Limit::Window(time), self.rate.iter().copied().min())?.errors()
        {
            let errors = counted(errors, "request");
            report.add(Block::Warning(format!(
                "In the warm-up, which is not counted, {errors} failed."
            )));
        }
        Ok(())
    }
}

fn describe(report: &mut Report, runs: &[Run], plan: &Plan) {
    let mut columns = vec![Column::Requests, Column::Errors];
    columns.extend(Column::RATE_AND_LATENCY);
    columns.extend(plan.rate.map(|_| Column::Lag));
    report.add(Block::Table(Table::of_runs("", runs, &columns)));
    report.warn_of_limits(runs);
    report.add(Block::Chart(report::latency_chart(runs, "req/s")));
}

/// To Baton, `-t 0` is the same as no `-t`.
fn baton_time(text: &str) -> Result<Duration, String> {
    if text == "0" { Ok(Duration::ZERO) } else { options::time(text) }
}
