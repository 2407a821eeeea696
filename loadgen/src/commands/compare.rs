//! `compare`: what the way into an enclave costs, against a plain server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use vestibule_attest::VerifiedDocument;
use vestibule_transport::{Address, Network};

use super::options::{self, Generator};
use crate::client::{Get, Security, Target, Url};
use crate::console;
use crate::error::Error;
use crate::load::{self, Limit, Plan};
use crate::report::{self, Chart, Column, Environment, Place, Run, Summary, Table};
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
    #[command(flatten)]
    given: Given,
}

/// Three ways to a hello-world that already serves plain HTTP.
#[derive(Debug, Args)]
#[command(next_help_heading = "Measuring what is already running")]
#[group(requires_all = ["full", "no_proxy", "direct"], conflicts_with_all = ["lab", "workers"])]
struct Given {
    /// The proxy's ingress, such as tcp:127.0.0.1:8443
    #[arg(long, value_name = "ADDRESS")]
    full: Option<Address>,
    /// The enclave's own port, such as vsock:16:8443
    #[arg(long, value_name = "ADDRESS")]
    no_proxy: Option<Address>,
    /// hello-world's --direct address, such as tcp:127.0.0.1:8000
    #[arg(long, value_name = "ADDRESS")]
    direct: Option<Address>,
    /// The folder of a simulation, which stands in for VSOCK
    #[arg(long, value_name = "DIR")]
    simulate: Option<PathBuf>,
    /// What they run on, to label the figures
    #[arg(long, value_name = "KIND", conflicts_with = "simulate")]
    environment: Option<Place>,
}

#[derive(Serialize)]
struct Figures<'a> {
    environment: &'a Environment,
    clients: usize,
    rounds: u32,
    paths: BTreeMap<String, PathFigures<'a>>,
    /// Given paths are plain HTTP, and are not attested.
    attestation: Option<Attestation>,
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
        let plan = self.generator.plan(self.clients, Limit::Requests(self.requests));
        let rounds = rounds(self.requests, plan.clients);
        let title = format!("GET /hello-world down each path: {plan}");

        let (targets, stack, environment) = match self.given.targets()? {
            Some(targets) => {
                (targets, None, Environment::here(self.given.place(), plan.threads, None))
            }
            None => {
                let mode = if self.lab { Mode::Lab } else { Mode::Simulation };
                let workers = self.workers.unwrap_or_else(options::default_threads);
                let stack = Stack::start(mode, workers)?;
                let targets = [&stack.proxied, &stack.vsock, &stack.direct].map(Target::clone);
                (targets, Some(stack), Environment::here(mode.place(), plan.threads, Some(workers)))
            }
        };
        console::note(&title);
        let runs = measure(targets, &plan, rounds)?;
        let direct = &runs[2];
        let columns = [&Column::RATE_AND_LATENCY[..], &[Column::RatioTo(direct)]].concat();
        let table = Table { runs: &runs, columns: &columns };
        console::result(format_args!("\n{table}\n\n{LEGEND}\n{environment}"))?;
        report::verdict(&runs)?;
        let attestation = stack.map(|stack| attest(&stack, &plan)).transpose()?;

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
            attestation,
        };
        report::save_json(&self.json, &figures)?;
        report::save(
            &self.svg,
            Chart { title: &title, environment: &environment, unit: "req/s", runs: &runs },
        )
    }
}

impl Given {
    fn targets(&self) -> Result<Option<[Target; 3]>, Error> {
        let (Some(full), Some(no_proxy), Some(direct)) = (&self.full, &self.no_proxy, &self.direct)
        else {
            return Ok(None);
        };
        let url: Url = "http://localhost/hello-world".parse().map_err(Error::Unusable)?;
        Ok(Some([full, no_proxy, direct].map(|address| Target {
            url: url.clone(),
            network: self.simulate.as_ref().map_or_else(Network::real, Network::simulated),
            address: address.clone(),
            security: Security::Plain,
        })))
    }

    fn place(&self) -> Place {
        let unless_told = if self.simulate.is_some() { Place::Simulated } else { Place::Unstated };
        self.environment.unwrap_or(unless_told)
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

fn attest(stack: &Stack, plan: &Plan) -> Result<Attestation, Error> {
    let verified = stack.proxied_tls.attest(&*stack.verifier()?, plan.timeout)?;
    console::result(format_args!(
        "Attestation verified through the proxy, under the simulator's root: \
         signature, chain, PCRs, nonce and TLS key."
    ))?;
    Ok(verified.into())
}

fn measure(targets: [Target; 3], plan: &Plan, rounds: u32) -> Result<Vec<Run>, Error> {
    let clients = targets.map(|target| Get::new(target).expecting(Some("hello world")).warmed_up());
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
