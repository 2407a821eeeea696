//! Estimates that a few wild samples do not move.

/// The middle sample, or the mean of the middle two. Not a number if there are none.
pub fn median(samples: &[f64]) -> f64 {
    middle(&sorted(samples.iter().copied()))
}

/// The mean without the lowest and the highest fifth of the samples.
pub fn trimmed_mean(samples: &[f64]) -> f64 {
    let cut = samples.len() / 5;
    let kept = &sorted(samples.iter().copied())[cut..samples.len() - cut];
    kept.iter().sum::<f64>() / kept.len() as f64
}

/// The centre of some paired differences, and the bounds that it lies between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    /// The centre.
    pub estimate: f64,
    /// The lower bound.
    pub low: f64,
    /// The upper bound.
    pub high: f64,
}

impl Shift {
    /// The Hodges-Lehmann estimate, with the exact interval of Wilcoxon's signed-rank test.
    ///
    /// Each bound is wrong with a probability of at most `risk`. That needs differences that are
    /// independent and symmetric about their centre, but no particular distribution. With too few
    /// of them, the bounds are infinite.
    pub fn of(differences: &[f64], risk: f64) -> Self {
        let means = sorted(differences.iter().enumerate().flat_map(|(index, &first)| {
            differences[index..].iter().map(move |&second| first.midpoint(second))
        }));
        let (low, high) = match critical_rank(differences.len(), risk) {
            Some(rank) => (means[rank], means[means.len() - 1 - rank]),
            None => (f64::NEG_INFINITY, f64::INFINITY),
        };
        Self { estimate: middle(&means), low, high }
    }
}

/// The largest `sum` for which `count` ranks with random signs have a probability of at most `risk`
/// that their positive ones add up to no more than it.
fn critical_rank(count: usize, risk: f64) -> Option<usize> {
    let mut chances = vec![0.0; count * (count + 1) / 2 + 1];
    chances[0] = 1.0;
    for rank in 1..=count {
        for sum in (0..chances.len()).rev() {
            let with_it = sum.checked_sub(rank).map_or(0.0, |rest| chances[rest]);
            chances[sum] = f64::midpoint(chances[sum], with_it);
        }
    }
    let mut tail = 0.0;
    let first_too_likely = chances.iter().position(|chance| {
        tail += chance;
        tail > risk
    });
    first_too_likely?.checked_sub(1)
}

fn sorted(samples: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples
}

fn middle(sorted: &[f64]) -> f64 {
    match sorted.len() {
        0 => f64::NAN,
        count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_do_not_move_the_trimmed_mean_or_the_median() {
        assert_eq!(trimmed_mean(&[1e9, 2.0, 0.0, 6.0, 1.0]), 3.0);
        assert_eq!(trimmed_mean(&[1.0, 2.0]), 1.5);
        assert_eq!((median(&[9.0, 1.0, 2.0]), median(&[1e9, 1.0, 2.0, 4.0])), (2.0, 3.0));
    }

    #[test]
    fn critical_ranks_are_those_of_the_published_tables() {
        for (count, risk, rank) in
            [(5, 0.025, None), (6, 0.025, Some(0)), (20, 0.025, Some(52)), (30, 0.005, Some(109))]
        {
            assert_eq!(critical_rank(count, risk), rank, "{count}");
        }
    }

    /// Hollander and Wolfe's depression scale data, the example of R's `wilcox.test`.
    #[test]
    fn a_textbook_example_has_its_known_interval() {
        let differences = [0.952, -0.147, 1.022, 0.43, 0.62, 0.59, 0.49, -0.08, 0.01];
        let Shift { estimate, low, high } = Shift::of(&differences, 0.025);
        assert_eq!([estimate, low, high].map(|it| (it * 1e3).round()), [460.0, 10.0, 786.0]);
    }

    #[test]
    fn too_few_differences_bound_nothing() {
        let shift = Shift::of(&[1.0; 9], 0.001);
        assert_eq!((shift.low, shift.high), (f64::NEG_INFINITY, f64::INFINITY));
    }
}
