//! `compare`: what the way into an enclave costs, against a plain server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use vestibule_attest::VerifiedDocument;

use super::options::{self, Generator};
use crate::client::Get;
use crate::console;
use crate::error::Error;
use crate::load::{self, Limit, Plan};
use crate::report::{self, Chart, Column, Environment, Run, Summary, Table};
use crate::stack::{Mode, Stack};

const PATHS: [&str; 3] = ["full", "no proxy", "direct"];
const LEGEND: &str = "\
full: TCP, proxy, VSOCK, runtime.  no proxy: straight to VSOCK.  direct: plain TCP to the app.";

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
    /// Threads of the proxy, and of hello-world [default: a quarter of the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = options::threads())]
    workers: Option<usize>,
    #[command(flatten)]
    generator: Generator,
    /// Use real VSOCK. Only in a guest that `cargo xtask lab` started
    #[arg(long)]
    lab: bool,
    /// Write the figures here
    #[arg(long, value_name = "FILE", default_value = "vestibule-compare.json")]
    #[arg(value_parser = options::output)]
    json: PathBuf,
    /// Draw the latency distributions here
    #[arg(long, value_name = "FILE", default_value = "vestibule-compare.svg")]
    #[arg(value_parser = options::output)]
    svg: PathBuf,
}

#[derive(Serialize)]
struct Figures<'a> {
    environment: &'a Environment,
    clients: usize,
    rounds: u32,
    paths: BTreeMap<String, PathFigures<'a>>,
    attestation: &'a Attestation,
}

#[derive(Serialize)]
struct PathFigures<'a> {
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
        let mode = if self.lab { Mode::Lab } else { Mode::Simulation };
        let workers = self.workers.unwrap_or_else(options::default_threads);
        let plan = self.generator.plan(self.clients, Limit::Requests(self.requests));
        let rounds = rounds(self.requests, plan.clients);
        let environment = Environment::here(mode.place(), plan.threads, Some(workers));
        let title = format!("GET /hello-world down each path: {plan}");

        let stack = Stack::start(mode, workers)?;
        console::note(&title);
        let runs = measure(&stack, &plan, rounds)?;
        let direct = &runs[2];
        let columns = [&Column::RATE_AND_LATENCY[..], &[Column::RatioTo(direct)]].concat();
        let table = Table { runs: &runs, columns: &columns };
        console::result(format_args!("\n{table}\n\n{LEGEND}\n{environment}"))?;
        report::verdict(&runs)?;

        let attestation =
            Attestation::from(stack.proxied_tls.attest(&*stack.verifier()?, plan.timeout)?);
        drop(stack);
        console::result(format_args!(
            "Attestation verified through the proxy, under the simulator's root: \
             signature, chain, PCRs, nonce and TLS key."
        ))?;

        let paths = runs.iter().map(|run| {
            (
                run.key(),
                PathFigures { run: (&run.tally).into(), share_of_direct: run.ratio_to(direct) },
            )
        });
        let figures = Figures {
            environment: &environment,
            clients: plan.clients,
            rounds,
            paths: paths.collect(),
            attestation: &attestation,
        };
        report::save_json(&self.json, &figures)?;
        report::save(
            &self.svg,
            Chart { title: &title, environment: &environment, unit: "req/s", runs: &runs },
        )
    }
}

impl From<VerifiedDocument> for Attestation {
    fn from(verified: VerifiedDocument) -> Self {
        Self {
            verified: true,
            signed_by_aws: verified.is_from_aws(),
            pcr0: hex::encode(verified.document().pcr(0).unwrap_or_default()),
        }
    }
}

fn measure(stack: &Stack, plan: &Plan, rounds: u32) -> Result<Vec<Run>, Error> {
    let clients = [&stack.proxied, &stack.vsock, &stack.direct]
        .map(|target| Get::new(target.clone()).expecting(Some("hello world")).warmed_up());
    let tallies = load::interleave(&PATHS, plan.limit, rounds, |path, limit| {
        load::run(&Plan { limit, ..*plan }, || clients[path].clone())
    })?;
    Ok(Run::all(&PATHS, tallies))
}

fn rounds(requests: u64, clients: usize) -> u32 {
    let paths = PATHS.len() as u64;
    let rotations = requests / (clients as u64 * MIN_REQUESTS_PER_CLIENT_TURN * paths);
    let rounds = (rotations.clamp(1, MAX_ROTATIONS) * paths).min(requests);
    u32::try_from(rounds).expect("there are at most twelve")
}
