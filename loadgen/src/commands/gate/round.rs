//! One round: new connections to both servers, and many short slices of load on each in turn.
//!
//! A shared machine's speed drifts within seconds, but hardly between two neighbouring slices.

use std::time::Duration;

use vestibule_measure::stats;

use super::affinity::Affinity;
use super::pair::{BASE, CANDIDATE, Pair, Servers};
use super::slices::Slices;
use crate::client::{HttpClient, Request};
use crate::error::Error;
use crate::load::{ClientPool, Limit, Plan, Tally};
use crate::report;

/// Slices are put together until they have enough requests for a p99.
const REQUESTS_PER_P99: u64 = 200;

pub(super) struct Pacing {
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
    pub(super) fn measure(
        pair: &Pair,
        servers: &Servers,
        request: &Request,
        pacing: &mut Pacing,
    ) -> Result<Self, Error> {
        let prepare = |side: usize| {
            let client =
                HttpClient::new(servers.targets[side].clone(), request.clone()).warmed_up();
            ClientPool::prepare(&pacing.plan, &client).map_err(|error| pair.attribute(side, error))
        };
        let mut pools = [prepare(BASE)?, prepare(CANDIDATE)?];
        let _affinity = Affinity::pin(pacing.plan.threads);
        Self::of_slices(pacing, |side, time| {
            slice(&mut pools[side], time).map_err(|error| pair.attribute(side, error))
        })
    }

    /// `slice` puts load on one side for a time.
    pub(super) fn of_slices(
        pacing: &mut Pacing,
        mut slice: impl FnMut(usize, Duration) -> Result<Tally, Error>,
    ) -> Result<Self, Error> {
        let mut both = |time| {
            let mut tallies: [Tally; 2] = Default::default();
            for side in super::either_order() {
                tallies[side] = slice(side, time)?;
            }
            Ok::<_, Error>(tallies)
        };

        // Each client has made one request. If that took as long as a warm-up, it was one.
        if pacing.latencies.iter().any(|&latency| latency < pacing.warm_up) {
            pacing.latencies = latencies(&both(pacing.warm_up)?);
        }
        let slower = pacing.latencies[BASE].max(pacing.latencies[CANDIDATE]);
        let Slices { time, pairs } = Slices::fit(slower, pacing.slice);
        let mut totals: [Tally; 2] = Default::default();
        let mut group: [Tally; 2] = Default::default();
        let mut p99s = Vec::new();
        for left in (0..pairs).rev() {
            append(&mut group, both(time)?);
            if left == 0 || group.iter().all(|tally| tally.requests() >= REQUESTS_PER_P99) {
                let [base, candidate] = group.each_ref().map(|tally| tally.latency.quantile(0.99));
                p99s.push((candidate / base).ln());
                append(&mut totals, std::mem::take(&mut group));
            }
        }
        pacing.latencies = latencies(&totals);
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
fn slice(pool: &mut ClientPool<HttpClient>, time: Duration) -> Result<Tally, Error> {
    let tally = pool.run(Limit::Time(time), None)?;
    report::problem(&tally).map_or(Ok(tally), |problem| Err(Error::Failed(problem)))
}
