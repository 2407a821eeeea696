//! `attest`: how many clients a second can check an enclave.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgGroup, Args};
use serde::Serialize;
use vestibule_attest::Verifier;
use vestibule_attest::client::Mode;
use vestibule_attest::nsm::{Measured, Nsm};
use vestibule_measure::units::grouped;
use vestibule_transport::Address;

use super::options::{self, Generator, Outputs, ServerOptions};
use crate::client::{AttestationClient, NsmClient, Security, Target, Url};
use crate::console;
use crate::error::Error;
use crate::load::{self, Limit, Plan, Tally};
use crate::report::{self, Block, Column, Environment, Platform, Report, Run, Summary, Table};
use crate::stack::{self, Stack};

/// A turn's replies stay in memory until it ends, so this bounds that memory.
const MAX_TURN: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("target").args(["url", "nsm"]))]
#[command(mut_arg("simulate", |arg| arg.requires("target")))]
#[command(mut_arg("environment", |arg| arg.requires("target")))]
pub(crate) struct Attest {
    /// An enclave's https:// URL [default: start hello-world and the proxy in simulation]
    #[arg(requires = "policy")]
    url: Option<Url>,
    /// The policy that the URL's documents must meet
    #[arg(long, value_name = "FILE", requires = "url", conflicts_with = "nsm")]
    policy: Option<PathBuf>,
    /// Connect here, not to the URL's host: tcp:HOST:PORT, vsock:CID:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS", requires = "url")]
    connect: Option<Address>,
    /// Measure only the NSM, from inside an enclave
    #[arg(long, conflicts_with = "connect")]
    nsm: bool,
    /// Concurrent HTTPS clients, each on a connection that is kept alive
    #[arg(short, long, value_name = "N", default_value_t = 256, value_parser = options::clients())]
    clients: usize,
    /// Time to measure for, shared equally by the sources. Verifying takes more
    #[arg(short, long, value_name = "TIME", default_value = "60s", value_parser = options::time)]
    duration: Duration,
    /// Threads of the proxy, and of hello-world [default: a quarter of the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = options::threads(), conflicts_with = "target")]
    workers: Option<usize>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    generator: Generator,
    #[command(flatten)]
    outputs: Outputs,
}

impl Attest {
    pub(crate) fn run(self) -> Result<(), Error> {
        let plan = self.generator.plan(self.clients, Limit::Time(self.duration));
        let here = |platform, workers| Environment::here(platform, plan.threads, workers);

        if let (Some(url), Some(policy)) = (&self.url, &self.policy) {
            if !url.is_https || !["/", "/attestation"].contains(&url.path.as_str()) {
                return Err(Error::unusable(format!("expected https://HOST[:PORT], not {url}")));
            }
            let target = self.server.attested(url, self.connect.as_ref(), policy)?;
            let platform = self.server.platform(target.attest(plan.timeout)?.as_ref());
            self.measure(Source::https(&target), &plan, here(platform, None))
        } else if self.nsm {
            let device = Source::device(self.server.simulate.as_deref())?;
            let environment = Environment::here(self.server.platform(None), 1, None);
            self.measure(vec![device], &Plan { clients: 1, ..plan }, environment)
        } else {
            let workers = self.workers.unwrap_or_else(options::default_threads);
            let stack = Stack::start(stack::Mode::Simulation, workers)?;
            let mut sources = vec![Source::device(Some(&stack.folder))?];
            sources.extend(Source::https(&stack.attested()?));
            self.measure(sources, &plan, here(Platform::Simulated, Some(workers)))
        }
    }

    fn measure(
        &self,
        sources: Vec<Source>,
        plan: &Plan,
        environment: Environment,
    ) -> Result<(), Error> {
        let title = format!("Attestation, with a new nonce each time: {plan}");
        let mut report = Report::begin(title, environment);
        let names: Vec<_> = sources.iter().map(Source::name).collect();
        let each = self.duration / u32::try_from(sources.len()).expect("there are at most three");
        let rounds = each.as_nanos().div_ceil(MAX_TURN.as_nanos());
        let rounds = u32::try_from(rounds).expect("the time is at most a week");

        let mut signatures = vec![0; sources.len()];
        let tallies = load::interleave(&names, Limit::Time(each), rounds, |index, limit| {
            let (tally, checked) = sources[index].turn(&Plan { limit, ..*plan })?;
            signatures[index] += checked;
            Ok(tally)
        })?;
        let runs = Run::all(&names, tallies);

        describe(&mut report, &sources, &runs, &signatures);
        console::result(&report)?;
        report::check(&runs)?;
        let device = runs.iter().find(|run| run.name == Source::DEVICE);
        let sources = runs.iter().zip(signatures).map(|(run, signatures_verified)| {
            let metrics = SourceMetrics {
                run: Summary::from(&run.tally),
                busy: run.tally.busy,
                signatures_verified,
                ratio_to_nsm: device.and_then(|device| run.ratio_to(device)),
            };
            (report::key(&run.name), metrics)
        });
        let metrics = Metrics { clients: plan.clients, sources: sources.collect() };
        self.outputs.save(&report, &metrics, "attest", Outputs::USUAL)
    }
}

/// Where documents come from.
enum Source {
    Device(NsmClient),
    Https(Mode, Box<Target>, Arc<Verifier>),
}

impl Source {
    const DEVICE: &str = "NSM";

    fn device(simulation: Option<&Path>) -> Result<Self, Error> {
        let nsm = match simulation {
            // In a folder of its own, or it would replace the policy of the enclave next to it.
            Some(dir) => Nsm::simulate(&dir.join("loadgen"), &Measured::new(b"loadgen", b"")),
            None => Nsm::open(),
        };
        Ok(Self::Device(NsmClient::new(nsm.map_err(Error::unusable)?)))
    }

    /// None, unless the target has a policy to hold its documents to.
    fn https(target: &Target) -> Vec<Self> {
        let Security::Attested(verifier) = &target.security else {
            return Vec::new();
        };
        let source = |mode| Self::Https(mode, target.clone().into(), Arc::clone(verifier));
        [Mode::Plain, Mode::Batched].map(source).into()
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Device(_) => Self::DEVICE,
            Self::Https(Mode::Plain, ..) => "plain",
            Self::Https(..) => "batched",
        }
    }

    /// Returns the turn's tally, and how many documents' signatures were checked for it.
    fn turn(&self, plan: &Plan) -> Result<(Tally, u64), Error> {
        match self {
            Self::Device(device) => Ok((device.measure(plan)?, 0)),
            Self::Https(mode, target, verifier) => {
                let before = verifier.work().documents;
                let tally = AttestationClient::measure(plan, target, *mode, verifier)?;
                Ok((tally, verifier.work().documents - before))
            }
        }
    }
}

fn describe(report: &mut Report, sources: &[Source], runs: &[Run], signatures: &[u64]) {
    use Column::{Busy, Max, P50, P99, Rate, RatioTo, StandardDeviation};
    let mut columns = vec![Rate("docs/s"), P50, StandardDeviation, P99, Max];
    if runs.len() > 1 {
        columns.extend([Busy, RatioTo(&runs[0])]);
    }
    report.add(Block::Table(Table::of_runs("", runs, &columns)));

    let checks = sources.iter().zip(runs).zip(signatures).map(|((source, run), signatures)| {
        let replies = grouped(run.tally.latency.count());
        let signatures = grouped(signatures);
        let checked = match source {
            Source::Device(_) => {
                format!("{replies} documents, of which only the nonce was checked")
            }
            Source::Https(Mode::Plain, ..) => format!("{signatures} documents verified"),
            Source::Https(..) => format!("{signatures} documents and {replies} proofs verified"),
        };
        format!("{}: {checked}.", run.name)
    });
    report.add(Block::Text(checks.collect::<Vec<_>>().join("  ")));
    report.warn_of_limits(runs.iter().filter(|run| run.name != Source::DEVICE));
    report.add(Block::Chart(report::latency_chart(runs, "docs/s")));
}

#[derive(Serialize)]
struct Metrics<'a> {
    clients: usize,
    sources: BTreeMap<String, SourceMetrics<'a>>,
}

#[derive(Serialize)]
struct SourceMetrics<'a> {
    #[serde(flatten)]
    run: Summary<'a>,
    busy: u64,
    signatures_verified: u64,
    ratio_to_nsm: Option<f64>,
}
