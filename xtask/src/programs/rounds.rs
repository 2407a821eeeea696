//! Measuring several ways in turn, so that the machine's drift cancels.

use anyhow::Result;

/// For each way, its sample in each round.
pub(super) struct Rounds<T>(Vec<Vec<T>>);

impl<T> Rounds<T> {
    /// Each round starts with the next way.
    pub(super) fn take<W>(
        rounds: usize,
        ways: &mut [W],
        mut measure: impl FnMut(&mut W) -> Result<T>,
    ) -> Result<Self> {
        let mut samples: Vec<_> = ways.iter().map(|_| Vec::new()).collect();
        for round in 0..rounds {
            for way in (0..ways.len()).cycle().skip(round).take(ways.len()) {
                samples[way].push(measure(&mut ways[way])?);
            }
        }
        Ok(Self(samples))
    }

    pub(super) fn median_of(&self, way: usize, figure: impl Fn(&T) -> f64) -> f64 {
        median(self.0[way].iter().map(figure))
    }
}

impl Rounds<f64> {
    pub(super) fn median(&self, way: usize) -> f64 {
        self.median_of(way, |&sample| sample)
    }

    /// The median of the rounds' own ratios.
    pub(super) fn ratio(&self, way: usize, base: usize) -> f64 {
        median(self.0[way].iter().zip(&self.0[base]).map(|(sample, base)| sample / base))
    }

    /// Native and inside, where the samples are seconds.
    pub(super) fn times(&self) -> String {
        let [native, inside] = [0, 1].map(|way| self.median(way) * 1e3);
        format!("{native:.2} → {inside:.2} ms ({:+.0}%)", (self.ratio(1, 0) - 1.0) * 100.0)
    }
}

pub(super) fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}
