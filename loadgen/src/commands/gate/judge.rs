//! Decides, from the rounds so far, whether the candidate is worse. Nothing here does I/O.
//!
//! Each round gives one ratio of candidate to base for each measure. The ratios are judged as
//! logarithms, turned so that more is worse: then noise that falls on both sides alike is symmetric
//! about zero, which is all that [`Shift`] needs.
//!
//! Looking after every round would find "significance" in pure noise sooner or later. So there are
//! at most ten looks, at counts fixed beforehand, and they share the risk of a wrong bound.
//!
//! A job may choose to let an inconclusive gate pass. So when the rounds run out, an estimate far
//! beyond its limit is a regression, whatever its bounds.

use serde::Serialize;
use vestibule_measure::stats::Shift;

/// The counts of rounds at which the gate may stop. It looks once more if its time runs out.
pub(super) const LOOKS: [usize; 9] = [12, 16, 22, 30, 42, 60, 90, 140, 240];

/// The chance that a given bound is wrong at any look.
const RISK: f64 = 0.01;
const RISK_PER_LOOK: f64 = RISK / (LOOKS.len() + 1) as f64;

/// A rate under this share of its limit is far beyond it, and so is a p99 over this multiple.
const FAR_RATE: f64 = 0.95;
const FAR_P99: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Pass,
    Inconclusive,
    Regression,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Measure {
    Rate,
    P99,
}

/// How bad one measure's ratio may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Criterion {
    pub(super) measure: Measure,
    /// The worst ratio that is acceptable.
    limit: f64,
    /// A regression has to be surely worse than this.
    significant: f64,
}

/// A measure's ratio of candidate to base, and what follows from it.
#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) measure: Measure,
    pub(super) verdict: Verdict,
    pub(super) ratio: f64,
    /// The bounds, if there were enough rounds to have any.
    pub(super) interval: Option<[f64; 2]>,
    pub(super) limit: f64,
    pub(super) ratio_by_round: Vec<f64>,
    /// The ratio that made this a regression, if the bounds left the question open.
    #[serde(skip)]
    pub(super) far_ratio: Option<f64>,
}

impl Criterion {
    /// Allows a change up to the ratio `limit`.
    ///
    /// To be significant, a change has to be surely over half of that, and not merely over zero.
    /// So a small real change cannot fail the gate by a lucky estimate.
    pub(super) fn change(measure: Measure, limit: f64) -> Self {
        Self { measure, limit, significant: limit.sqrt() }
    }

    /// Requires a ratio of rates of at least `limit`.
    pub(super) fn floor(limit: f64) -> Self {
        Self { measure: Measure::Rate, limit, significant: limit }
    }

    pub(super) fn judge(self, ratio_by_round: Vec<f64>) -> Finding {
        let sign = match self.measure {
            Measure::Rate => -1.0,
            Measure::P99 => 1.0,
        };
        let harm = |ratio: f64| sign * ratio.ln();
        let ratio = |harm: f64| (sign * harm).exp();
        let harms: Vec<_> = ratio_by_round.iter().copied().map(harm).collect();
        let Shift { estimate, low, high } = Shift::of(&harms, RISK_PER_LOOK);
        let verdict = if low > harm(self.significant) && estimate > harm(self.limit) {
            Verdict::Regression
        } else if high <= harm(self.limit) {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        };
        let a = ratio(low);
        let b = ratio(high);
        Finding {
            measure: self.measure,
            verdict,
            ratio: ratio(estimate),
            interval: low.is_finite().then_some([a.min(b), a.max(b)]),
            limit: self.limit,
            ratio_by_round,
            far_ratio: None,
        }
    }
}

impl Finding {
    /// Withholds a pass if the ratio of the rates of all the rounds together is beyond the limit.
    ///
    /// The estimate discounts a few bad rounds as noise. They might be a candidate that stalls now
    /// and then, which only the total would show.
    pub(super) fn unless_contradicted_by(mut self, total_ratio: f64) -> Self {
        if total_ratio < self.limit {
            self.verdict = self.verdict.max(Verdict::Inconclusive);
        }
        self
    }

    /// At the last look, settles an open question as a regression if the estimate is far beyond the
    /// limit. For the rate, the ratio of all the rounds together counts as an estimate too.
    pub(super) fn conclude(mut self, total_rate_ratio: f64) -> Self {
        if self.verdict == Verdict::Inconclusive {
            let rates = [self.ratio, total_rate_ratio];
            self.far_ratio = match self.measure {
                Measure::Rate => rates.into_iter().find(|&it| it < self.limit * FAR_RATE),
                Measure::P99 => Some(self.ratio).filter(|&it| it > self.limit * FAR_P99),
            };
        }
        if self.far_ratio.is_some() {
            self.verdict = Verdict::Regression;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a gate with a limit of 5% on rounds whose noise is `spread` and has a heavy tail.
    fn gate(true_ratio: f64, spread: f64, random: &mut fastrand::Rng) -> Verdict {
        let mut slice =
            || -spread * random.f64().ln() * if random.u8(..20) == 0 { 6.0 } else { 1.0 };
        let ratios: Vec<_> = (0..60).map(|_| true_ratio * (slice() - slice()).exp()).collect();
        let criterion = Criterion::change(Measure::Rate, 0.95);
        let looks = LOOKS.iter().filter_map(|&count| ratios.get(..count));
        let mut verdicts = looks.map(|ratios| criterion.judge(ratios.into()).verdict);
        verdicts.find(|&it| it != Verdict::Inconclusive).unwrap_or(Verdict::Inconclusive)
    }

    fn count(verdict: Verdict, true_ratio: f64, spread: f64) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        (0..100).filter(|_| gate(true_ratio, spread, &mut random) == verdict).count()
    }

    #[test]
    fn no_change_passes_and_a_large_one_fails() {
        assert!(count(Verdict::Pass, 1.0, 0.03) >= 97);
        assert!(count(Verdict::Regression, 0.85, 0.03) >= 97);
        assert_eq!(count(Verdict::Pass, 1.5, 0.03), 100);
    }

    #[test]
    fn a_significant_but_small_change_passes() {
        assert_eq!(count(Verdict::Pass, 0.97, 0.002), 100);
    }

    #[test]
    fn noise_is_inconclusive_and_stopping_early_keeps_the_risk() {
        assert!(count(Verdict::Inconclusive, 1.0, 0.5) >= 95);
        assert!(count(Verdict::Regression, 0.975, 0.1) <= 2);
        assert!(count(Verdict::Pass, 0.949, 0.1) <= 2);
    }

    #[test]
    fn for_p99_more_is_worse() {
        let verdict = |ratio| Criterion::change(Measure::P99, 1.25).judge(vec![ratio; 12]).verdict;
        assert_eq!([0.5, 2.0].map(verdict), [Verdict::Pass, Verdict::Regression]);
    }

    #[test]
    fn a_few_rounds_decide_nothing() {
        let finding = Criterion::floor(0.9).judge(vec![0.1; 9]);
        assert_eq!((finding.verdict, finding.interval), (Verdict::Inconclusive, None));
    }

    #[test]
    fn at_the_last_look_an_estimate_far_beyond_the_limit_is_a_regression() {
        use Verdict::{Inconclusive, Regression};
        let last =
            |criterion: Criterion, ratio| criterion.judge(vec![ratio; 5]).conclude(1.0).verdict;
        let expected = [Inconclusive, Inconclusive, Regression, Regression];
        let rate = Criterion::change(Measure::Rate, 0.95);
        assert_eq!([1.0, 0.91, 0.9, 0.56].map(|ratio| last(rate, ratio)), expected);
        let p99 = Criterion::change(Measure::P99, 1.25);
        assert_eq!([0.5, 1.55, 1.6, 3.0].map(|ratio| last(p99, ratio)), expected);
        let floor = Criterion::floor(0.7);
        assert_eq!([0.9, 0.67, 0.66, 0.1].map(|ratio| last(floor, ratio)), expected);
    }

    #[test]
    fn noise_does_not_excuse_an_estimate_far_beyond_the_limit() {
        let finding = Criterion::change(Measure::Rate, 0.95).judge([0.1, 0.56, 3.0].repeat(4));
        assert_eq!(finding.verdict, Verdict::Inconclusive);
        assert_eq!(finding.conclude(1.0).verdict, Verdict::Regression);
    }

    #[test]
    fn rare_stalls_that_cost_far_more_than_the_limit_are_a_regression() {
        let finding = Criterion::floor(0.95).judge([vec![1.0; 28], vec![0.1; 2]].concat());
        let finding = finding.unless_contradicted_by(0.6).conclude(0.6);
        assert_eq!((finding.verdict, finding.far_ratio), (Verdict::Regression, Some(0.6)));
    }

    #[test]
    fn rare_stalls_that_cost_more_than_the_limit_do_not_pass() {
        let finding = Criterion::floor(0.95).judge([vec![1.0; 28], vec![0.1; 2]].concat());
        assert_eq!(finding.verdict, Verdict::Pass);
        assert_eq!(finding.unless_contradicted_by(0.94).verdict, Verdict::Inconclusive);
    }
}
