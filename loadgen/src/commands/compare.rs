//! `compare`: what the way into an enclave costs, against a plain server.

use std::collections::BTreeMap;

use clap::Args;
use http::Method;
use serde::Serialize;

use super::options::{self, Generator, OpenPaths, Outputs, PATHS, Paths, RequestOptions};
use crate::client::{Expected, HttpClient, Request};
use crate::console;
use crate::error::Error;
use crate::load::{self, Limit, Plan};
use crate::report::{self, Block, Column, Report, Run, Summary, Table};

/// Rounds come in threes, so that each path goes first equally often.
const MAX_ROTATIONS: u64 = 4;
/// Fewer would mostly measure a turn's start and end.
const MIN_REQUESTS_PER_CLIENT_TURN: u64 = 50;

#[derive(Debug, Args)]
pub(crate) struct Compare {
    /// Requests down each path
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = options::requests())]
    requests: u64,
    /// Concurrent clients, each on a connection that is kept alive
    #[arg(short, long, value_name = "N", default_value_t = 100, value_parser = options::clients())]
    clients: usize,
    /// Ask every path for this [default: that of --full's URL, or /hello-world]
    #[arg(long, value_parser = options::path)]
    path: Option<String>,
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    request: RequestOptions,
    #[command(flatten)]
    generator: Generator,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Serialize)]
struct Metrics<'a> {
    clients: usize,
    rounds: u32,
    paths: BTreeMap<String, PathMetrics<'a>>,
    /// Given paths are attested only under a policy.
    attestation: Option<Attestation>,
}

#[derive(Serialize)]
struct PathMetrics<'a> {
    #[serde(flatten)]
    run: Summary<'a>,
    share_of_direct: Option<f64>,
}

#[derive(Serialize)]
struct Attestation {
    verified: bool,
    signed_by_aws: bool,
    pcr0: String,
}

impl Compare {
    pub(crate) fn run(self) -> Result<(), Error> {
        let plan = self.generator.plan(self.clients, Limit::Requests(self.requests));
        let rounds = rounds(self.requests, plan.clients);
        let request = self.request()?;
        let OpenPaths { targets, stack, environment } =
            self.paths.open(self.path.as_deref(), &plan)?;
        let title = format!("{} {} down each path: {plan}", request.method, targets[0].url.path);
        let mut report = Report::begin(title, environment);

        let clients = targets.clone().map(|it| HttpClient::new(it, request.clone()).warmed_up());
        let tallies = load::interleave(&PATHS, plan.limit, rounds, |path, limit| {
            load::run(&Plan { limit, ..plan }, &clients[path])
        })?;
        let runs = Run::all(&PATHS, tallies);
        let direct = &runs[2];
        let columns = [&Column::RATE_AND_LATENCY[..], &[Column::RatioTo(direct)]].concat();
        report.add(Block::Table(Table::of_runs("", &runs, &columns)));
        report.add(Block::Text(Paths::LEGEND.into()));
        report.warn_of_limits(&runs);
        report.add(Block::Chart(report::latency_chart(&runs, "req/s")));

        let attestation = report::check(&runs).and_then(|()| match &stack {
            Some(stack) => stack.attested()?.attest(plan.timeout),
            None => targets[0].attest(plan.timeout),
        });
        if let Ok(Some(verified)) = &attestation {
            let root =
                if verified.is_from_aws() { "AWS's root" } else { "a root that is not AWS's" };
            report.add(Block::Text(format!(
                "Attestation verified through the proxy, under {root}: \
                 signature, chain, PCRs, nonce and TLS key."
            )));
        }
        console::result(&report)?;

        let paths = runs.iter().map(|run| {
            let share_of_direct = run.ratio_to(direct);
            (report::key(&run.name), PathMetrics { run: (&run.tally).into(), share_of_direct })
        });
        let attestation = attestation?.map(|verified| Attestation {
            verified: true,
            signed_by_aws: verified.is_from_aws(),
            pcr0: hex::encode(verified.document().pcr(0).unwrap_or_default()),
        });
        let metrics =
            Metrics { clients: plan.clients, rounds, paths: paths.collect(), attestation };
        self.outputs.save(&report, &metrics, "compare", Outputs::USUAL)
    }

    /// hello-world's own page has a known body, so that is checked unasked.
    fn request(&self) -> Result<Request, Error> {
        let mut request = self.request.request()?;
        let is_hello_world = self.path.is_none() && !self.paths.has_url();
        if is_hello_world
            && (&request.method, request.status) == (&Method::GET, None)
            && matches!(request.expected, Expected::Anything)
        {
            request.expected = Expected::Exactly("hello world".into());
        }
        Ok(request)
    }
}

fn rounds(requests: u64, clients: usize) -> u32 {
    let paths = PATHS.len() as u64;
    let rotations = requests / (clients as u64 * MIN_REQUESTS_PER_CLIENT_TURN * paths);
    let rounds = (rotations.clamp(1, MAX_ROTATIONS) * paths).min(requests);
    u32::try_from(rounds).expect("there are at most twelve")
}
