//! `gate`: whether a candidate is slower than a base, on a machine whose speed will not hold still.

mod affinity;
mod judge;
mod outcome;
mod pair;
mod round;
mod slices;

use std::time::{Duration, Instant};

use clap::{ArgGroup, Args};

use self::judge::{Criterion, Measure};
use self::outcome::Outcome;
use self::pair::{BASE, CANDIDATE, Pair, Side};
use self::round::{Pacing, Round};
use super::options::{self, ConnectionOptions, Generator, Outputs, RequestOptions, ServerOptions};
use crate::console;
use crate::error::Error;
use crate::load::{Limit, Plan};
use crate::report::{Block, Environment, Platform, Report};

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

impl Gate {
    pub(crate) fn run(self) -> Result<(), Error> {
        let pair = self.pair()?;
        let request = self.request.request()?;
        // Each slice brings its own limit.
        let plan = self.generator.plan(self.clients, Limit::Time(self.warm_up));
        let mut pacing = self.pacing(plan);
        let mut outcome = Outcome::new(pair.names, self.criteria(), plan.clients);
        let mut platform = None;
        let start = Instant::now();
        let ended = outcome.run_rounds(self.max_time, || {
            let servers = pair.start(&request)?;
            if platform.is_none() {
                let attestation = servers.targets[CANDIDATE].attest(plan.timeout)?;
                platform = Some(self.server.platform(attestation.as_ref()));
            }
            Ok((Round::measure(&pair, &servers, &request, &mut pacing)?, start.elapsed()))
        });
        match ended {
            // The summary has to say so, or a red job would have none.
            Err(Error::Failed(failure)) => outcome.fail(failure),
            other => other?,
        }

        let platform = platform.unwrap_or_else(|| self.server.platform(None));
        let environment = match pair.sides {
            Some(_) => Environment::here(platform, plan.threads, None),
            None => Environment::here(Platform::Simulated, plan.threads, Some(pair.workers)),
        };
        let [base, candidate] = pair.names;
        let mut report = Report::begin(format!("Gate: {candidate} against {base}"), environment);
        outcome.describe(&mut report);
        for (name, side) in pair.names.iter().zip(pair.sides.iter().flatten()) {
            report.add(Block::Text(format!("{name}: {}", side.description())));
        }
        console::result(&report)?;
        self.outputs.save(&report, &outcome.metrics(), "gate", &["md"])?;
        outcome.exit()
    }

    fn pacing(&self, plan: Plan) -> Pacing {
        Pacing { plan, warm_up: self.warm_up, slice: self.slice, latencies: Default::default() }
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

    fn pair(&self) -> Result<Pair, Error> {
        let side = |url: &Option<String>, command: &Option<String>| {
            Side::new(url.as_deref(), command.as_deref(), self.path.as_deref())
        };
        let base = side(&self.base, &self.base_command)?;
        let mut sides = base.zip(side(&self.candidate, &self.candidate_command)?).map(Into::into);
        let base_is_direct = self.min_ratio.is_some();
        let mut urls = Vec::new();
        if let Some(sides) = &mut sides {
            Side::share_url(sides, base_is_direct)?;
            // Any port shows whether the URLs are usable, and what their schemes are.
            urls = vec![sides[BASE].resolve(1)?.url, sides[CANDIDATE].resolve(1)?.url];
        }
        let mut enclaves = urls.iter();
        let direct = if base_is_direct { enclaves.next() } else { None };
        Ok(Pair {
            names: if base_is_direct { ["direct", "full"] } else { ["base", "candidate"] },
            sides,
            dialer: self.connection.dialer(&self.server, &Vec::from_iter(enclaves), direct)?,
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

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;
    use crate::load::Tally;

    /// The gate's result on two modelled servers. Each takes some milliseconds over a request, by
    /// its number, and serves one at a time.
    fn gate(args: &str, delays: [fn(u64) -> u64; 2]) -> Result<(), Error> {
        let args = format!("gate --base a --candidate b {args}");
        let matches =
            Gate::augment_args(Command::new("")).get_matches_from(args.split_whitespace());
        let gate = Gate::from_arg_matches(&matches).unwrap();
        let mut pacing = gate.pacing(gate.generator.plan(1, Limit::Requests(1)));
        let mut outcome = Outcome::new(["base", "candidate"], gate.criteria(), 1);
        let mut clock = Duration::ZERO;
        outcome.run_rounds(gate.max_time, || {
            let round = Round::of_slices(&mut pacing, |side, time| {
                let mut tally = Tally::default();
                while tally.elapsed < time {
                    let latency = Duration::from_millis(delays[side](tally.requests()));
                    tally.latency.record(latency);
                    tally.elapsed += latency;
                }
                clock += tally.elapsed;
                Ok(tally)
            });
            Ok((round?, clock))
        })?;
        outcome.exit()
    }

    #[track_caller]
    fn regression(result: Result<(), Error>) -> String {
        let Err(Error::Failed(reason)) = result else { panic!("{result:?}") };
        reason
    }

    #[test]
    fn the_defaults_fail_a_slowdown_of_a_slow_handler_and_pass_a_small_one() {
        let reason = regression(gate("", [|_| 640, |_| 700]));
        assert_eq!(reason, "rate is 0.91 of base's, beyond the limit of 0.95");
        gate("", [|_| 640, |_| 660]).unwrap();
        gate("--max-rate-drop 10%", [|_| 640, |_| 700]).unwrap();
    }

    #[test]
    fn a_worse_tail_alone_fails() {
        let spiky = |number| if number % 20 == 0 { 60 } else { 1 };
        let reason = regression(gate("--max-rate-drop 99%", [|_| 1, spiky]));
        assert_eq!(reason, "p99 is 60.00 of base's, beyond the limit of 1.25");
    }

    #[test]
    fn running_out_of_time_is_inconclusive_unless_far_beyond_the_limit() {
        assert!(matches!(gate("-d 1ms", [|_| 100, |_| 108]), Err(Error::Inconclusive(_))));
        let reason = regression(gate("-d 1ms", [|_| 100, |_| 120]));
        assert!(reason.ends_with("far beyond the limit of 0.95"), "{reason}");
    }
}
