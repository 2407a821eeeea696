//! `gate`: whether a candidate is slower than a base, on a machine whose speed will not hold still.

mod cores;
mod judge;
mod lineup;
mod outcome;
mod pace;
mod round;

use std::time::{Duration, Instant};

use clap::{ArgGroup, Args};

use self::judge::{Criterion, LOOKS, Look, Measure, Verdict};
use self::lineup::{BASE, CANDIDATE, Lineup, Side};
use self::outcome::Outcome;
use self::round::{Pace, Round};
use super::options::{self, Asking, Format, Generator, Outputs, Protocol, Site};
use crate::client::Request;
use crate::console;
use crate::error::Error;
use crate::load::Limit;
use crate::report::{Block, Environment, Place, Report};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("bases").args(["base", "base_command"]).multiple(true).requires("candidates"))]
#[command(group = ArgGroup::new("candidates").args(["candidate", "candidate_command"]).multiple(true).requires("bases"))]
#[command(mut_arg("simulate", |arg| arg.requires("bases")))]
#[command(mut_arg("environment", |arg| arg.requires("bases")))]
pub(crate) struct Gate {
    /// The server to compare with: a URL, or an address such as vsock:16:8443
    #[arg(long, visible_alias = "direct", value_name = "URL")]
    #[arg(required_unless_present_any = ["base_command", "min_ratio"])]
    base: Option<String>,
    /// The server to judge
    #[arg(long, visible_alias = "full", value_name = "URL")]
    candidate: Option<String>,
    /// A shell command that runs the base on {port}. It is started anew for each round
    #[arg(long, value_name = "COMMAND")]
    base_command: Option<String>,
    /// The same for the candidate
    #[arg(long, value_name = "COMMAND")]
    candidate_command: Option<String>,
    /// Ask both for this [default: each URL's own path]
    #[arg(long, value_parser = options::path)]
    path: Option<String>,
    /// Concurrent clients
    #[arg(short, long, value_name = "N", default_value_t = 32, value_parser = options::clients())]
    clients: usize,
    /// Fail if the rate falls by more than this
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = |text: &str| percent(text, 100.0))]
    max_rate_drop: f64,
    /// Fail if p99 rises by more than this
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = |text: &str| percent(text, 1e6))]
    max_p99_rise: f64,
    /// In place of those, fail if the full path's rate is under this share of direct's.
    /// Without servers, it starts hello-world and the proxy in simulation
    #[arg(long, value_name = "RATIO", value_parser = ratio)]
    #[arg(conflicts_with_all = ["max_rate_drop", "max_p99_rise"])]
    min_ratio: Option<f64>,
    /// Start no round after this long [default: 60s, or 60 rounds if those take longer]
    #[arg(short = 'd', long, value_name = "TIME", value_parser = options::time)]
    max_time: Option<Duration>,
    /// The load that each server gets, uncounted, at the start of each round
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = options::time)]
    warm_up: Duration,
    /// How long one server is measured at a time [default: ten requests' time, from 3ms to 250ms]
    #[arg(long, value_name = "TIME", value_parser = options::time)]
    slice: Option<Duration>,
    /// Threads of the proxy, and of hello-world [default: a quarter of the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = options::threads(), conflicts_with = "bases")]
    workers: Option<usize>,
    #[command(flatten)]
    asking: Asking,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    site: Site,
    #[command(flatten)]
    generator: Generator,
    #[command(flatten)]
    outputs: Outputs,
}

impl Gate {
    pub(crate) fn run(self) -> Result<(), Error> {
        let (lineup, request) = (self.lineup()?, self.asking.request()?);
        // Each slice brings its own limit.
        let plan = self.generator.plan(self.clients, Limit::Time(self.warm_up));
        let mut pace =
            Pace { plan, warm_up: self.warm_up, slice: self.slice, latencies: Default::default() };
        let mut outcome = Outcome::new(lineup.names, self.criteria(), plan.clients);
        let mut place = self.site.place(None);
        match self.play(&lineup, &request, &mut pace, &mut outcome, &mut place) {
            // The summary has to say so, or a red job would have none.
            Err(Error::Failed(failure)) => outcome.fail(failure),
            other => other?,
        }

        let environment = match lineup.sides {
            Some(_) => Environment::here(place, plan.threads, None),
            None => Environment::here(Place::Simulated, plan.threads, Some(lineup.workers)),
        };
        let [base, candidate] = lineup.names;
        let mut report = Report::begin(format!("Gate: {candidate} against {base}"), environment);
        outcome.describe(&mut report);
        for (name, side) in lineup.names.iter().zip(lineup.sides.iter().flatten()) {
            report.add(Block::Text(format!("{name}: {}", side.description())));
        }
        console::result(&report)?;
        self.outputs.save(&report, &outcome.figures(), "gate", &[Format::Markdown])?;
        outcome.exit()
    }

    /// Plays rounds until a look gives a verdict, or the time is up.
    fn play(
        &self,
        lineup: &Lineup,
        request: &Request,
        pace: &mut Pace,
        outcome: &mut Outcome,
        place: &mut Place,
    ) -> Result<(), Error> {
        let start = Instant::now();
        for count in 1.. {
            let field = lineup.field(request)?;
            if count == 1 {
                *place =
                    self.site.place(field.targets[CANDIDATE].attest(pace.plan.timeout)?.as_ref());
            }
            outcome.add(Round::play(lineup, &field, request, pace)?);
            console::status(format_args!("  round {count}"));
            let elapsed = start.elapsed();
            if pace::is_last(count, elapsed, self.max_time) {
                outcome.look(elapsed, Look::Last);
                break;
            }
            if LOOKS.contains(&count)
                && outcome.look(elapsed, Look::Interim) != Verdict::Inconclusive
            {
                break;
            }
        }
        Ok(())
    }

    fn criteria(&self) -> Vec<Criterion> {
        match self.min_ratio {
            Some(floor) => vec![Criterion::floor(floor)],
            None => vec![
                Criterion::change(Measure::Rate, 1.0 - self.max_rate_drop / 100.0),
                Criterion::change(Measure::P99, 1.0 + self.max_p99_rise / 100.0),
            ],
        }
    }

    fn lineup(&self) -> Result<Lineup, Error> {
        let side = |url: &Option<String>, command: &Option<String>| {
            Side::new(url.as_deref(), command.as_deref(), self.path.as_deref())
        };
        let sides = side(&self.base, &self.base_command)?
            .zip(side(&self.candidate, &self.candidate_command)?);
        let base_is_direct = self.min_ratio.is_some();
        let sides = sides.map(|(base, candidate)| Side::pair(base, candidate, base_is_direct));
        let sides = sides.transpose()?;
        let dialer = match &sides {
            // Any port shows whether the URLs are usable, and what their schemes are.
            Some((base, candidate)) => match (&base.resolve(1)?.0, &candidate.resolve(1)?.0) {
                (direct, full) if base_is_direct => {
                    self.protocol.dialer(&self.site, &[full], Some(direct))
                }
                (base, candidate) => self.protocol.dialer(&self.site, &[base, candidate], None),
            },
            None => self.protocol.dialer(&self.site, &[], None),
        };
        Ok(Lineup {
            names: if base_is_direct { ["direct", "full"] } else { ["base", "candidate"] },
            sides: sides.map(Into::into),
            dialer: dialer?,
            base_is_direct,
            path: self.path.clone(),
            workers: self.workers.unwrap_or_else(options::default_threads),
        })
    }
}

/// By the toss of a coin, so that nothing periodic on the machine can favour one side.
fn either_order() -> [usize; 2] {
    if fastrand::bool() { [BASE, CANDIDATE] } else { [CANDIDATE, BASE] }
}

fn percent(text: &str, below: f64) -> Result<f64, String> {
    (text.strip_suffix('%').unwrap_or(text).parse().ok())
        .filter(|&percent| 0.0 < percent && percent < below)
        .ok_or_else(|| format!("expected a percentage such as 5%, above 0 and below {below}"))
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    (text.parse().ok().filter(|ratio: &f64| ratio.is_normal() && *ratio > 0.0))
        .ok_or("expected a ratio such as 0.9")
}
