//! `startup`: the time from launch to the first attested reply, by phase.

use std::iter;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use serde::Serialize;
use vestibule_attest::Nonce;
use vestibule_measure::chart::{Axis, Bar, Chart, Unit};
use vestibule_measure::stats;
use vestibule_measure::units::{micros, time};
use vestibule_transport::Address;

use super::options::{self, Outputs, ServerOptions};
use crate::client::{Expected, Milestone, Request, Target, Url};
use crate::console;
use crate::error::Error;
use crate::report::{Block, Environment, Platform, Report, Table};
use crate::stack::{self, Mode, Service, Stack};

#[derive(Debug, Args)]
#[command(mut_arg("simulate", |arg| arg.requires("url")))]
#[command(mut_arg("environment", |arg| arg.requires("url")))]
pub(crate) struct Startup {
    /// The https:// URL that --command serves [default: hello-world and the proxy, in simulation]
    #[arg(requires_all = ["command", "policy"])]
    url: Option<Url>,
    /// A shell command that starts the enclave and the proxy. It gets SIGTERM after each launch
    #[arg(long, requires = "url")]
    command: Option<String>,
    /// The policy that the enclave must meet
    #[arg(long, value_name = "FILE", requires = "url")]
    policy: Option<PathBuf>,
    /// Connect here, not to the URL's host: tcp:HOST:PORT, vsock:CID:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS", requires = "url")]
    connect: Option<Address>,
    /// How many times to launch
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    launches: u32,
    /// How long to wait for a launch's first reply
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = options::time)]
    timeout: Duration,
    /// Threads of the proxy, and of hello-world [default: a quarter of the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = options::threads(), conflicts_with = "url")]
    workers: Option<usize>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    outputs: Outputs,
}

/// One start: when it began, and the milestones up to the first reply.
struct Launch {
    start: Instant,
    milestones: Vec<Milestone>,
}

#[derive(Serialize)]
struct Metrics {
    launches: u32,
    phases: Vec<Phase>,
    total: Phase,
}

#[derive(Serialize)]
struct Phase {
    name: &'static str,
    median_us: f64,
    min_us: f64,
    max_us: f64,
    samples_us: Vec<f64>,
}

impl Startup {
    pub(crate) fn run(self) -> Result<(), Error> {
        let workers = self.workers.unwrap_or_else(options::default_threads);
        let given = self.target()?.zip(self.command.as_deref());
        // A thread's first random bytes seed its generator, which is slow and not the server's time.
        let _ = Nonce::random();
        let mut platform = Platform::Simulated;
        let launches = (1..=self.launches).map(|number| {
            let launch = match &given {
                Some((target, script)) => self.launch_command(target, script, &mut platform)?,
                None => self.launch_stack(workers)?,
            };
            let total = time(launch.phases().sum());
            console::note(format_args!("  launch {number:>2} of {}: {total}", self.launches));
            Ok(launch)
        });
        let metrics = self.metrics(&launches.collect::<Result<Vec<_>, Error>>()?);

        let environment = Environment::here(platform, 1, given.is_none().then_some(workers));
        let title = format!("From launch to the first attested reply, {} times", self.launches);
        let mut report = Report::begin(title, environment);
        metrics.describe(&mut report);
        if given.is_none() {
            report.add(Block::Text(
                "No kernel boots here. \"enclave ready\" is hello-world's own start, \
                 and the simulator's making of its root and PCRs."
                    .into(),
            ));
        }
        console::result(&report)?;
        self.outputs.save(&report, &metrics, "startup", Outputs::USUAL)
    }

    fn target(&self) -> Result<Option<Target>, Error> {
        let (Some(url), Some(policy)) = (&self.url, &self.policy) else {
            return Ok(None);
        };
        if !url.is_https {
            return Err(Error::unusable("--policy needs an https:// URL"));
        }
        self.server.attested(url, self.connect.as_ref(), policy).map(Some)
    }

    fn launch_stack(&self, workers: usize) -> Result<Launch, Error> {
        let stack = Stack::start(Mode::Simulation, workers)?;
        let request = Request::expecting(Expected::Exactly("hello world".into()));
        let reply = stack::first_reply(&stack.attested()?, &request, None, self.timeout)?;
        Ok(Launch { start: stack.launched, milestones: [&stack.milestones[..], &reply].concat() })
    }

    /// Also finds out what the server runs on, once the clock has stopped.
    fn launch_command(
        &self,
        target: &Target,
        script: &str,
        platform: &mut Platform,
    ) -> Result<Launch, Error> {
        let mut service = Service::start(script, target)?;
        let milestones =
            stack::first_reply(target, &Request::default(), Some(&mut service), self.timeout)?;
        *platform = self.server.platform(target.attest(self.timeout)?.as_ref());
        Ok(Launch { start: service.launched, milestones })
    }

    fn metrics(&self, launches: &[Launch]) -> Metrics {
        let phases = launches[0].milestones.iter().enumerate().map(|(index, &(name, _))| {
            Phase::of(name, launches.iter().filter_map(|launch| launch.phases().nth(index)))
        });
        let total = Phase::of("total", launches.iter().map(|launch| launch.phases().sum()));
        Metrics { launches: self.launches, phases: phases.collect(), total }
    }
}

impl Launch {
    /// The microseconds up to each milestone, from the one before.
    fn phases(&self) -> impl Iterator<Item = f64> {
        let ends = self.milestones.iter().map(|milestone| milestone.1);
        iter::once(self.start).chain(ends.clone()).zip(ends).map(|(from, to)| micros(to - from))
    }
}

impl Phase {
    fn of(name: &'static str, samples: impl Iterator<Item = f64>) -> Self {
        let samples_us: Vec<_> = samples.collect();
        Self {
            name,
            median_us: stats::median(&samples_us),
            min_us: samples_us.iter().copied().fold(f64::INFINITY, f64::min),
            max_us: samples_us.iter().copied().fold(0.0, f64::max),
            samples_us,
        }
    }
}

impl Metrics {
    fn describe(&self, report: &mut Report) {
        let rows = self.phases.iter().chain([&self.total]).map(|phase| {
            let times = [phase.median_us, phase.min_us, phase.max_us].map(time);
            iter::once(phase.name.into()).chain(times).collect()
        });
        report.add(Block::Table(Table::new(&["phase", "median", "min", "max"], rows)));
        let bars = self.phases.iter().scan(0.0, |end, phase| {
            let start = std::mem::replace(end, *end + phase.median_us);
            Some(Bar { name: phase.name.into(), start, length: phase.median_us })
        });
        let axis = Axis::linear("Time since launch", Unit::Micros);
        report.add(Block::Chart(Chart::bars("The median of each phase", axis, bars)));
    }
}
