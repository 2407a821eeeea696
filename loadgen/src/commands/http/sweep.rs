//! Latency against offered load, and the knee of that curve.

use vestibule_measure::chart::{Axis, Chart, Lines, Series, Unit};
use vestibule_measure::units::{grouped, per_second};

use crate::commands::options;
use crate::console;
use crate::error::Error;
use crate::load::Tally;
use crate::report::{Block, Column, Report, Run, Table};

/// The steps of a sweep that chooses its own, in percent of the closed loop's rate.
const PERCENTS: [u8; 12] = [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 115, 130];

/// If the server sustains the last of those too, the rate grows by this, at most this many times.
const GROWTH: f64 = 1.25;
const MAX_EXTRA_STEPS: usize = 8;

/// A server keeps up if it answers this share of the offered rate...
const KEEPS_UP: f64 = 0.95;
/// ...and its p90 is within this many times the best of the lower rates. p99 is too jumpy for that.
const LATENCY_FACTOR: f64 = 5.0;
/// A rise of less than this many microseconds is not a queue, whatever its factor.
const LATENCY_SLACK: f64 = 2000.0;

pub(super) struct Sweep {
    /// Rising.
    rates: Vec<u32>,
    pub(super) runs: Vec<Run>,
}

impl Sweep {
    /// Offers each of `rates`, or if there are none, steps around the rate of a closed loop.
    /// `step` runs one step, at a rate or flat out.
    pub(super) fn measure(
        rates: &[u32],
        mut step: impl FnMut(Option<u32>) -> Result<Tally, Error>,
    ) -> Result<Self, Error> {
        let mut rates = rates.to_vec();
        let extra_steps = if rates.is_empty() { MAX_EXTRA_STEPS } else { 0 };
        if rates.is_empty() {
            let peak = Run::new("flat out", step(None)?).checked()?.rate();
            console::note(format_args!("  flat out: {}/s", per_second(peak)));
            rates.extend(PERCENTS.map(|percent| rounded(peak * f64::from(percent) / 100.0)));
        }
        rates.sort_unstable();
        rates.dedup();
        let mut sweep = Self { rates: Vec::new(), runs: Vec::new() };
        for rate in rates {
            sweep.add(rate, step(Some(rate))?);
        }
        for _ in 0..extra_steps {
            let (None, Some(last)) = (sweep.knee(), sweep.sustained().last()) else {
                break;
            };
            let rate = rounded(f64::from(last) * GROWTH).max(last + 1);
            sweep.add(rate, step(Some(rate))?);
        }
        Ok(sweep)
    }

    fn add(&mut self, rate: u32, tally: Tally) {
        let name = format!("{}/s", grouped(rate));
        console::note(format_args!("  offered {name}: {}/s", per_second(tally.rate())));
        self.rates.push(rate);
        self.runs.push(Run::new(name, tally));
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = (u32, &Tally)> {
        self.rates.iter().copied().zip(self.runs.iter().map(|run| &run.tally))
    }

    /// The highest rate that was sustained, if a higher one was tried.
    ///
    /// A lower rate that fell behind does not count against it: that was a passing stall.
    pub(super) fn knee(&self) -> Option<u32> {
        self.sustained().last().filter(|rate| Some(rate) != self.rates.last())
    }

    pub(super) fn describe(&self, report: &mut Report) {
        use Column::{Errors, Lag, Max, P50, P90, P99, Rate, Unsent};
        let columns = [Rate("req/s"), P50, P90, P99, Max, Lag, Errors, Unsent];
        report.add(Block::Table(Table::of_runs("offered", &self.runs, &columns)));
        report.add(Block::Finding(match (self.knee(), self.sustained().last()) {
            (Some(rate), _) => format!(
                "The knee is at {} requests a second: the highest rate that was sustained.",
                grouped(rate)
            ),
            (None, Some(rate)) => {
                format!("No knee: even {} a second was sustained.", grouped(rate))
            }
            (None, None) => "The knee is below the lowest rate: none was sustained.".into(),
        }));
        if !self.rates.starts_with(&self.sustained().collect::<Vec<_>>()) {
            let doubt =
                "A lower rate was not sustained, so the server or the machine was unsteady.";
            report.add(Block::Warning(doubt.into()));
        }
        report.warn_of_limits(&self.runs);

        let offered = Axis::linear("Offered requests a second", Unit::Number);
        let marker = self.knee().map(|rate| (rate.into(), format!("knee: {}/s", grouped(rate))));
        let answered = || self.steps().filter(|(_, tally)| tally.latency.count() > 0);
        let series = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)].map(|(name, quantile)| {
            let points = answered().map(|(rate, it)| (rate.into(), it.latency.quantile(quantile)));
            Series::steps(name, points)
        });
        let latency = Axis::logarithmic("Latency from the due time", Unit::Micros);
        let lines = Lines::new(offered, latency, series).with_marker(marker);
        report.add(Block::Chart(Chart::lines("Latency against offered load", lines)));
    }

    fn sustained(&self) -> impl Iterator<Item = u32> {
        let mut best = f64::INFINITY;
        let sustained = self.steps().filter(move |&(rate, tally)| {
            if tally.errors() > 0 || tally.rate() < KEEPS_UP * f64::from(rate) {
                return false;
            }
            let p90 = tally.latency.quantile(0.9);
            best = best.min(p90);
            p90 <= (best * LATENCY_FACTOR).max(best + LATENCY_SLACK)
        });
        sustained.map(|(rate, _)| rate)
    }
}

/// To two significant digits, which is all that a measured peak deserves.
fn rounded(rate: f64) -> u32 {
    let unit = 10f64.powf(rate.log10().floor() - 1.0);
    options::offerable((rate / unit).round() * unit)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::report::{Environment, Platform};

    fn second_at(rate: u32, millis: u64) -> Tally {
        let mut tally = Tally { elapsed: Duration::from_secs(1), ..Tally::default() };
        (0..rate).for_each(|_| tally.latency.record(Duration::from_millis(millis)));
        tally
    }

    /// Of steps that are each an offered rate, the rate achieved, and a latency in milliseconds.
    fn knee(steps: &[(u32, u32, u64)]) -> Option<u32> {
        let runs = steps.iter().map(|&(_, rate, millis)| Run::new("", second_at(rate, millis)));
        Sweep { rates: steps.iter().map(|step| step.0).collect(), runs: runs.collect() }.knee()
    }

    #[test]
    fn the_knee_is_where_the_rate_or_the_latency_gives_way() {
        assert_eq!(knee(&[(100, 100, 1), (200, 200, 2), (300, 250, 2)]), Some(200));
        assert_eq!(knee(&[(100, 100, 1), (200, 200, 2), (300, 300, 40)]), Some(200));
    }

    #[test]
    fn a_passing_stall_is_not_the_knee() {
        let steps = [(100, 100, 1), (200, 150, 90), (300, 300, 1), (400, 310, 90)];
        assert_eq!(knee(&steps), Some(300));
    }

    #[test]
    fn there_is_no_knee_outside_the_rates_that_were_tried() {
        assert_eq!(knee(&[(100, 100, 1), (200, 200, 1)]), None);
        assert_eq!(knee(&[(100, 0, 1), (200, 50, 1)]), None);
    }

    #[test]
    fn a_sweep_steps_around_the_peak_and_on_to_the_knee_which_it_names_and_draws() {
        // A closed loop gets 100 requests a second out of a server that can do 170.
        let sweep = Sweep::measure(&[], |rate| Ok(second_at(rate.unwrap_or(100).min(170), 1)));
        let sweep = sweep.unwrap();
        assert_eq!(sweep.rates, [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 120, 130, 160, 200]);
        let mut report = Report::begin("".into(), Environment::here(Platform::Unstated, 1, None));
        sweep.describe(&mut report);
        assert!(report.to_string().contains("The knee is at 160 requests"), "{report}");
        assert!(report.svg().contains("knee: 160/s"));
    }

    #[test]
    fn chosen_rates_are_round() {
        assert_eq!([0.0, 0.3, 7.4, 12_345.0].map(rounded), [1, 1, 7, 12_000]);
    }
}
