//! One round: new connections to both servers, and many short slices of load on each in turn.
//!
//! A shared machine's speed drifts within seconds, but hardly between two neighbouring slices.

use std::time::Duration;

use super::cores::Confinement;
use super::lineup::{BASE, CANDIDATE, Field, Lineup};
use super::pace::Slices;
use crate::client::{Request, Requester};
use crate::error::Error;
use crate::load::{Crew, Limit, Plan, Tally};
use crate::{report, stats};

/// Slices are put together until they have enough requests for a p99.
const REQUESTS_PER_P99: u64 = 200;

pub(super) struct Pace {
    pub(super) plan: Plan,
    pub(super) warm_up: Duration,
    /// By default it follows the latency.
    pub(super) slice: Option<Duration>,
    /// Each server's median latency in the last round, or zero before the first.
    pub(super) latencies: [Duration; 2],
}

pub(super) struct Round {
    /// All of each side's slices together.
    pub(super) tallies: [Tally; 2],
    /// The candidate's rate over the base's.
    pub(super) rate: f64,
    /// The candidate's p99 over the base's: a median of several, since one hiccup sets a p99.
    pub(super) p99: f64,
}

impl Round {
    pub(super) fn play(
        lineup: &Lineup,
        field: &Field,
        request: &Request,
        pace: &mut Pace,
    ) -> Result<Self, Error> {
        let prepare = |side: usize| {
            let client = Requester::new(field.targets[side].clone(), request.clone()).warmed_up();
            Crew::prepare(&pace.plan, &client).map_err(|error| lineup.blame(side, error))
        };
        let mut crews = [prepare(BASE)?, prepare(CANDIDATE)?];
        let _confinement = Confinement::to(pace.plan.threads);
        let mut pair = |time| {
            let mut tallies: [Tally; 2] = Default::default();
            for side in super::either_order() {
                tallies[side] =
                    slice(&mut crews[side], time).map_err(|it| lineup.blame(side, it))?;
            }
            Ok::<_, Error>(tallies)
        };

        // Each client has made one request. If that took as long as a warm-up, it was one.
        if pace.latencies.iter().any(|&latency| latency < pace.warm_up) {
            pace.latencies = latencies(&pair(pace.warm_up)?);
        }
        let slower = pace.latencies[BASE].max(pace.latencies[CANDIDATE]);
        let Slices { time, pairs } = Slices::fit(slower, pace.slice);
        let (mut totals, mut group): ([Tally; 2], [Tally; 2]) = Default::default();
        let mut p99s = Vec::new();
        for left in (0..pairs).rev() {
            append(&mut group, pair(time)?);
            if left == 0 || group.iter().all(|tally| tally.requests() >= REQUESTS_PER_P99) {
                let [base, candidate] = group.each_ref().map(|tally| tally.latency.quantile(0.99));
                p99s.push((candidate / base).ln());
                append(&mut totals, std::mem::take(&mut group));
            }
        }
        pace.latencies = latencies(&totals);
        let rate = totals[CANDIDATE].rate() / totals[BASE].rate();
        Ok(Self { tallies: totals, rate, p99: stats::median(&p99s).exp() })
    }
}

fn latencies(tallies: &[Tally; 2]) -> [Duration; 2] {
    tallies.each_ref().map(|tally| Duration::from_secs_f64(tally.latency.quantile(0.5) / 1e6))
}

fn append(totals: &mut [Tally; 2], later: [Tally; 2]) {
    totals.iter_mut().zip(later).for_each(|(total, tally)| total.append(tally));
}

/// A slice has no failure and at least one success, so its figures can be divided by.
fn slice(crew: &mut Crew<Requester>, time: Duration) -> Result<Tally, Error> {
    let mut tally = crew.run(Limit::Time(time), None)?;
    if tally.requests() == 0 {
        // The machine stalled for the whole slice, before any client could start.
        tally = crew.run(Limit::Requests(1), None)?;
    }
    report::complaint(&tally).map_or(Ok(tally), |complaint| Err(Error::Failed(complaint)))
}
