//! Named tallies, their latency chart, and what is wrong with them.

use vestibule_measure::chart::{Axis, Chart, Lines, Series, Unit};
use vestibule_measure::units::{per_second, time};

use crate::error::Error;
use crate::load::Tally;

/// One thing that was measured.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) name: String,
    pub(crate) tally: Tally,
}

impl Run {
    pub(crate) fn new(name: impl Into<String>, tally: Tally) -> Self {
        Self { name: name.into(), tally }
    }

    pub(crate) fn all(names: &[&str], tallies: impl IntoIterator<Item = Tally>) -> Vec<Self> {
        names.iter().zip(tallies).map(|(&name, tally)| Self::new(name, tally)).collect()
    }

    /// The tally, if [`check`] passes it.
    pub(crate) fn checked(self) -> Result<Tally, Error> {
        check(std::slice::from_ref(&self)).map(|()| self.tally)
    }

    /// This run's rate as a multiple of `base`'s, if that has one.
    pub(crate) fn ratio_to(&self, base: &Self) -> Option<f64> {
        Some(self.tally.rate() / base.tally.rate()).filter(|ratio| ratio.is_finite())
    }
}

/// The cumulative distributions of the runs' latency. Their rates are in `unit`.
pub(crate) fn latency_chart(runs: &[Run], unit: &str) -> Chart {
    let series = runs.iter().filter(|run| run.tally.latency.count() > 0).map(|run| {
        let times = &run.tally.latency;
        // The curve ends short of the maximum, which may be far to the right.
        let permilles = (0..990).step_by(5).chain(990..1000).map(f64::from);
        let points = permilles.map(|it| (times.quantile(it / 1e3), it / 10.0));
        let [p50, p99, max] = [0.5, 0.99, 1.0].map(|quantile| time(times.quantile(quantile)));
        let rate = per_second(run.tally.rate());
        Series::curve(&run.name, points)
            .with_detail(format!("{rate} {unit}, p50 {p50}, p99 {p99}, max {max}"))
    });
    let x = Axis::logarithmic("Latency, up to p99.9 (further left is faster)", Unit::Micros);
    let y = Axis::linear("Requests answered by then", Unit::Percent);
    Chart::lines("Latency distribution", Lines::new(x, y, series))
}

/// A name as a JSON key.
pub(crate) fn key(name: &str) -> String {
    name.to_ascii_lowercase().replace(' ', "_")
}

/// Fails, with every reason, if any request failed or if a run has nothing to show.
pub(crate) fn check(runs: &[Run]) -> Result<(), Error> {
    let problems: Vec<_> = (runs.iter())
        .filter_map(|run| Some(format!("{}: {}", run.name, problem(&run.tally)?)))
        .collect();
    if problems.is_empty() { Ok(()) } else { Err(Error::Failed(problems.join("; "))) }
}

/// What is wrong, if any request failed or none succeeded.
pub(crate) fn problem(tally: &Tally) -> Option<String> {
    let reasons: Vec<_> =
        tally.failures.iter().map(|(reason, count)| format!("{reason} ({count})")).collect();
    match (tally.errors(), tally.requests()) {
        (0, _) if tally.latency.count() > 0 => None,
        (0, requests) => Some(format!("none of {requests} requests succeeded")),
        (errors, requests) => {
            Some(format!("{errors} of {requests} requests failed: {}", reasons.join(", ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_was_only_turned_away_fails() {
        let runs = Run::all(&["plain"], vec![Tally { busy: 3, ..Tally::default() }]);
        assert_eq!(check(&runs).unwrap_err().to_string(), "plain: none of 3 requests succeeded");
    }
}
