//! Bytes a second in one direction: flat out, and at stepped offered rates.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde::Serialize;
use vestibule_measure::chart::{Axis, Chart, Lines, Series, Unit};
use vestibule_measure::rounds::rotation;
use vestibule_measure::units::{bytes, counted, time};

use crate::client::{Expected, HttpClient, Request, Target};
use crate::commands::options::{self, PATHS};
use crate::console;
use crate::error::Error;
use crate::load::{ClientPool, Limit, Plan, Tally};
use crate::report::{self, Block, Report, Run, Table};

/// The steps that are offered unless others are asked for, as shares of direct's flat-out rate.
const SHARES: [f64; 4] = [0.125, 0.25, 0.5, 1.0];

/// Each path goes first once.
const ROUNDS: u32 = 3;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Direction {
    Download,
    Upload,
}

/// Clients that move one body after another, one for each path.
pub(super) struct Transfers {
    direction: Direction,
    size: f64,
    clients: [HttpClient; 3],
}

#[derive(Serialize)]
pub(super) struct Throughput {
    direction: Direction,
    streams: usize,
    steps: Vec<Step>,
    flat_out: Step,
}

#[derive(Serialize)]
struct Step {
    offered_bytes_per_second: Option<f64>,
    paths: BTreeMap<String, Achieved>,
}

#[derive(Serialize)]
struct Achieved {
    bytes_per_second: f64,
    share_of_direct: Option<f64>,
    transfers: u64,
    transfer_p50_us: f64,
    generator_limited: bool,
}

impl Transfers {
    pub(super) fn new(direction: Direction, targets: &[Target; 3], body: &Bytes) -> Self {
        let size = body.len();
        let (path, request) = match direction {
            Direction::Download => {
                (format!("/bytes/{size}"), Request::expecting(Expected::Length(size as u64)))
            }
            Direction::Upload => {
                let counted = Request::expecting(Expected::Exactly(size.to_string().into()));
                ("/discard".into(), Request { method: Method::POST, body: body.clone(), ..counted })
            }
        };
        let clients =
            targets.each_ref().map(|it| HttpClient::new(it.at(&path), request.clone()).warmed_up());
        Self { direction, size: size as f64, clients }
    }

    /// Gives each path `time` flat out, and as long at each of the `offered` bytes a second.
    pub(super) fn measure(
        &self,
        plan: &Plan,
        time: Duration,
        offered: &[u64],
        report: &mut Report,
    ) -> Result<Throughput, Error> {
        let title = format!("{:?}, {}", self.direction, counted(plan.clients as u64, "stream"));
        console::note(format_args!("  {title}"));
        let pools = self.clients.iter().map(|client| ClientPool::prepare(plan, client));
        let mut pools = pools.collect::<Result<Vec<_>, _>>()?;

        let flat_out = turns(&mut pools, 0..ROUNDS, time / ROUNDS, None)?;
        let mut rates: Vec<_> = if offered.is_empty() {
            SHARES.map(|share| options::offerable(share * flat_out[2].tally.rate())).into()
        } else {
            offered.iter().map(|&rate| options::offerable(rate as f64 / self.size)).collect()
        };
        rates.sort_unstable();
        rates.dedup();
        // One turn each: a backlog has to have time to build.
        let steps = rates.into_iter().zip(0..).map(|(rate, round)| {
            Ok(self.step(Some(rate), &turns(&mut pools, round..round + 1, time, Some(rate))?))
        });
        let throughput = Throughput {
            direction: self.direction,
            streams: plan.clients,
            steps: steps.collect::<Result<_, Error>>()?,
            flat_out: self.step(None, &flat_out),
        };
        report.add(Block::Heading(title.clone()));
        report.add(Block::Table(throughput.table()));
        report.warn_of_limits(&flat_out);
        report.add(Block::Chart(throughput.chart(&title)));
        Ok(throughput)
    }

    fn step(&self, rate: Option<u32>, runs: &[Run]) -> Step {
        let paths = runs.iter().map(|run| {
            let achieved = Achieved {
                bytes_per_second: run.tally.rate() * self.size,
                share_of_direct: run.ratio_to(&runs[2]),
                transfers: run.tally.latency.count(),
                transfer_p50_us: run.tally.latency.quantile(0.5),
                generator_limited: run.tally.generator_limit().is_some(),
            };
            (report::key(&run.name), achieved)
        });
        let offered_bytes_per_second = rate.map(|rate| f64::from(rate) * self.size);
        Step { offered_bytes_per_second, paths: paths.collect() }
    }
}

/// Gives each path one turn in each of `rounds`. A failed transfer ends the measurement.
fn turns(
    pools: &mut [ClientPool<HttpClient>],
    rounds: std::ops::Range<u32>,
    turn: Duration,
    rate: Option<u32>,
) -> Result<Vec<Run>, Error> {
    let mut runs = Run::all(&PATHS, iter::repeat_with(Tally::default));
    for path in rounds.flat_map(|round| rotation(round, PATHS.len())) {
        runs[path].tally.append(pools[path].run(Limit::Window(turn), rate)?);
    }
    report::check(&runs).map(|()| runs)
}

impl Throughput {
    fn table(&self) -> Table {
        let rate = |rate| bytes(rate) + "/s";
        let rows = self.steps.iter().chain([&self.flat_out]).map(|step| {
            let offered = step.offered_bytes_per_second.map_or("flat out".into(), rate);
            let rates = PATHS.map(|path| rate(step.on(path).bytes_per_second));
            let full = step.on(PATHS[0]);
            let share = full.share_of_direct.map_or("-".into(), |share| format!("{share:.2}"));
            iter::once(offered).chain(rates).chain([share, time(full.transfer_p50_us)]).collect()
        });
        Table::new(&[&["offered"][..], &PATHS, &["full / direct", "full's p50"]].concat(), rows)
    }

    fn chart(&self, title: &str) -> Chart {
        let series = PATHS.map(|path| {
            let points = (self.steps.iter()).filter_map(|it| {
                Some((it.offered_bytes_per_second?, it.on(path).bytes_per_second))
            });
            Series::steps(path, points)
        });
        let axis = |label| Axis::linear(label, Unit::BytesPerSecond);
        let lines = Lines::new(axis("Offered"), axis("Achieved"), series);
        Chart::lines(format!("{title}: achieved against offered"), lines)
    }
}

impl Step {
    fn on(&self, path: &str) -> &Achieved {
        &self.paths[&report::key(path)]
    }
}
