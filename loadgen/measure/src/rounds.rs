//! Measures several contenders in turn, so that the machine's drift falls on all alike.

use crate::stats::median;

/// Each contender's sample from each round. Contenders are known by their index.
///
/// ```
/// use vestibule_measure::rounds::Rounds;
///
/// // The machine speeds up in each round, and the second contender is always twice as fast.
/// let mut turns = 0..;
/// let rounds = Rounds::measure(3, [10.0, 20.0].as_mut(), |rate| {
///     turns.next().map(|turn| *rate * f64::from(1 + turn / 2)).ok_or("no turns are left")
/// })?;
/// assert_eq!(rounds.samples(0), [10.0, 20.0, 30.0]);
/// assert_eq!(rounds.median(1, f64::clone), 40.0);
/// assert_eq!(rounds.ratio(1, 0, f64::clone), 2.0);
/// # Ok::<(), &str>(())
/// ```
#[derive(Debug)]
pub struct Rounds<T>(Vec<Vec<T>>);

impl<T> Rounds<T> {
    /// Takes a sample of each contender in each round, in [`rotation`]. It stops at an error.
    pub fn measure<C, E>(
        rounds: u32,
        contenders: &mut [C],
        mut sample: impl FnMut(&mut C) -> Result<T, E>,
    ) -> Result<Self, E> {
        let mut samples: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..rounds {
            for index in rotation(round, contenders.len()) {
                samples[index].push(sample(&mut contenders[index])?);
            }
        }
        Ok(Self(samples))
    }

    /// One contender's samples, by round.
    pub fn samples(&self, contender: usize) -> &[T] {
        &self.0[contender]
    }

    /// The median of one contender's `metric`.
    pub fn median(&self, contender: usize, metric: impl Fn(&T) -> f64) -> f64 {
        median(&Vec::from_iter(self.0[contender].iter().map(metric)))
    }

    /// The median of the ratios to `base`. Each is taken within a round, so drift cancels.
    pub fn ratio(&self, contender: usize, base: usize, metric: impl Fn(&T) -> f64) -> f64 {
        let pairs = self.0[contender].iter().zip(&self.0[base]);
        median(&Vec::from_iter(pairs.map(|(sample, base)| metric(sample) / metric(base))))
    }
}

/// The order of `count` contenders in a round. Each round starts with the next one.
pub fn rotation(round: u32, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |place| (place + round as usize) % count)
}
