//! What became of every request of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use vestibule_measure::units::{self, micros};

use super::Failure;

/// Failures can quote the server, so it could otherwise make up kinds without end.
const MAX_FAILURE_KINDS: usize = 16;

/// A thread that works for this share of the time seldom waits for the server.
const SATURATED: f64 = 0.9;
/// A shorter run is mostly the starting of threads.
const SHORTEST_JUDGED: Duration = Duration::from_millis(100);
/// Any thread may wake this late.
const NOTABLE_LAG_MICROS: f64 = 1000.0;

/// Each request is in exactly one of `latency`, `failures`, `busy` and `unsent`.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// The requests that succeeded.
    pub(crate) latency: Distribution,
    /// The requests that failed, by reason.
    pub(crate) failures: BTreeMap<String, u64>,
    /// The requests for a document that a full queue turned away.
    pub(crate) busy: u64,
    /// The requests that were still waiting for a client when their window closed.
    pub(crate) unsent: u64,
    /// The processor time of the generator's busiest thread.
    pub(crate) cpu: Duration,
    /// At a fixed rate, how late requests went through the generator's own doing.
    pub(crate) lag: Distribution,
    /// From the start to the end of the last request; at a fixed rate, less the least latency.
    pub(crate) elapsed: Duration,
}

impl Tally {
    pub(crate) fn fail(&mut self, failure: &Failure, count: u64) {
        match failure {
            Failure::Busy => self.busy += count,
            _ => self.count_failures(failure.to_string(), count),
        }
    }

    /// Adds a run that took place after this one.
    pub(crate) fn append(&mut self, later: Self) {
        let elapsed = self.elapsed + later.elapsed;
        self.merge(Self { elapsed, cpu: self.cpu + later.cpu, ..later });
    }

    /// Adds a run that took place at the same time as this one.
    pub(super) fn merge(&mut self, other: Self) {
        self.latency.add(&other.latency);
        self.lag.add(&other.lag);
        self.busy += other.busy;
        self.unsent += other.unsent;
        self.cpu = self.cpu.max(other.cpu);
        self.elapsed = self.elapsed.max(other.elapsed);
        for (reason, count) in other.failures {
            self.count_failures(reason, count);
        }
    }

    pub(crate) fn errors(&self) -> u64 {
        self.failures.values().sum()
    }

    pub(crate) fn requests(&self) -> u64 {
        self.latency.count() + self.errors() + self.busy
    }

    /// Successes a second. A server gains nothing by failing fast.
    pub(crate) fn rate(&self) -> f64 {
        match self.latency.count() {
            0 => 0.0,
            successes => successes as f64 / self.elapsed.as_secs_f64(),
        }
    }

    /// The share of the time for which the generator's busiest thread was at work.
    pub(crate) fn generator_load(&self) -> f64 {
        self.cpu.div_duration_f64(self.elapsed.max(self.cpu).max(Duration::from_nanos(1)))
    }

    /// Why the figures may be the generator's and not the server's, if there is a reason.
    pub(crate) fn generator_limit(&self) -> Option<String> {
        let load = self.generator_load();
        let lag = self.lag.quantile(0.99);
        if self.elapsed >= SHORTEST_JUDGED && load >= SATURATED {
            Some(format!("its busiest thread was at work {:.0}% of the time", load * 100.0))
        } else if lag >= NOTABLE_LAG_MICROS && lag >= self.latency.quantile(0.99) / 2.0 {
            Some(format!("its own lag, {} at p99, is much of the latency", units::time(lag)))
        } else {
            None
        }
    }

    fn count_failures(&mut self, mut reason: String, count: u64) {
        if self.failures.len() >= MAX_FAILURE_KINDS && !self.failures.contains_key(&reason) {
            reason = "other failures".to_owned();
        }
        if count > 0 {
            *self.failures.entry(reason).or_default() += count;
        }
    }
}

/// Times, to three significant digits. The mean and the maximum are exact. It reads in µs.
#[derive(Debug)]
pub(crate) struct Distribution {
    nanos: Histogram<u64>,
    sum: Duration,
    max: Duration,
}

impl Distribution {
    pub(crate) fn record(&mut self, time: Duration) {
        let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.nanos.record(nanos).expect("the histogram grows to fit");
        self.sum += time;
        self.max = self.max.max(time);
    }

    pub(crate) fn count(&self) -> u64 {
        self.nanos.len()
    }

    pub(super) fn least(&self) -> Duration {
        Duration::from_nanos(self.nanos.min())
    }

    pub(crate) fn mean(&self) -> f64 {
        micros(self.sum) / self.count() as f64
    }

    pub(crate) fn standard_deviation(&self) -> f64 {
        self.nanos.stdev() / 1e3
    }

    /// The time within which the fraction `quantile` of the requests completed.
    pub(crate) fn quantile(&self, quantile: f64) -> f64 {
        micros(Duration::from_nanos(self.nanos.value_at_quantile(quantile)).min(self.max))
    }

    fn add(&mut self, other: &Self) {
        self.nanos.add(&other.nanos).expect("the histogram grows to fit");
        self.sum += other.sum;
        self.max = self.max.max(other.max);
    }
}

impl Default for Distribution {
    fn default() -> Self {
        let nanos = Histogram::new(3).expect("three digits are supported");
        Self { nanos, sum: Duration::ZERO, max: Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(millis: std::ops::RangeInclusive<u64>, seconds: u64) -> Tally {
        let mut tally = Tally { elapsed: Duration::from_secs(seconds), ..Tally::default() };
        millis.for_each(|time| tally.latency.record(Duration::from_millis(time)));
        tally
    }

    #[test]
    fn only_successes_count_toward_the_rate() {
        let mut tally = tally(1..=10, 2);
        tally.fail(&Failure::Status(500), 1000);
        tally.fail(&Failure::Busy, 7);
        assert_eq!((tally.requests(), tally.errors(), tally.busy), (1017, 1000, 7));
        assert_eq!(tally.rate(), 5.0);
    }

    #[test]
    fn threads_share_their_time_and_rounds_add_theirs() {
        let mut total = tally(1..=25, 1);
        total.merge(tally(26..=50, 2));
        total.append(tally(51..=100, 3));
        assert_eq!(total.rate(), 20.0);
        assert_eq!(total.latency.mean(), 50_500.0);
        assert_eq!(total.latency.quantile(1.0), 100_000.0);
        assert!((total.latency.quantile(0.99) - 99_000.0).abs() < 99.0);
        assert!((total.latency.standard_deviation() - 28_866.0).abs() < 29.0);
    }

    #[test]
    fn the_generator_is_the_limit_when_it_is_saturated_or_late() {
        let with = |cpu, lag| {
            let mut tally = Tally { cpu: Duration::from_millis(cpu), ..tally(1..=10, 1) };
            tally.lag.record(Duration::from_millis(lag));
            tally.generator_limit()
        };
        assert_eq!(with(800, 2), None);
        assert!(with(950, 0).unwrap().contains("95%"));
        assert!(with(100, 8).unwrap().contains("lag, 8.00 ms"));
    }

    #[test]
    fn kinds_of_failure_are_bounded_and_none_is_lost() {
        let mut tally = Tally::default();
        (300..600).for_each(|status| tally.fail(&Failure::Status(status), 1));
        assert_eq!((tally.failures.len(), tally.errors()), (MAX_FAILURE_KINDS + 1, 300));
    }
}
