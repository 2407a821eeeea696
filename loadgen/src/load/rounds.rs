//! Compares contenders in short turns, so that the machine's noise falls on all alike.

use vestibule_measure::rounds::rotation;

use super::{Limit, Tally};
use crate::console;
use crate::error::Error;

/// Gives each of `names` the whole of `limit`, in `rounds` turns, and returns their totals.
///
/// Each round starts with the next contender, so none always runs first. `turn` gets the
/// contender's index and its share. A round with a failed request is the last.
pub(crate) fn interleave(
    names: &[&str],
    limit: Limit,
    rounds: u32,
    mut turn: impl FnMut(usize, Limit) -> Result<Tally, Error>,
) -> Result<Vec<Tally>, Error> {
    let mut totals: Vec<Tally> = names.iter().map(|_| Tally::default()).collect();
    for round in 0..rounds {
        let mut rates = vec![String::new(); names.len()];
        for index in rotation(round, names.len()) {
            let tally = turn(index, share(limit, round, rounds))?;
            rates[index] = format!("{} {:>7.0}/s", names[index], tally.rate());
            totals[index].append(tally);
        }
        console::note(format_args!("  round {:>2} of {rounds}:  {}", round + 1, rates.join("   ")));
        if totals.iter().any(|total| total.errors() > 0) {
            break;
        }
    }
    Ok(totals)
}

fn share(limit: Limit, round: u32, rounds: u32) -> Limit {
    match limit {
        Limit::Requests(count) => {
            let round = u64::from(round);
            let rounds = u64::from(rounds);
            Limit::Requests(count / rounds + u64::from(round < count % rounds))
        }
        Limit::Time(time) => Limit::Time(time / rounds),
        Limit::Window(time) => Limit::Window(time / rounds),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Failure;

    #[test]
    fn turns_rotate_and_their_shares_add_up() {
        let mut turns = Vec::new();
        interleave(&["a", "b", "c"], Limit::Requests(10), 3, |index, share| {
            turns.push((index, share));
            Ok(Tally::default())
        })
        .unwrap();
        let expected = [(0, 4), (1, 4), (2, 4), (1, 3), (2, 3), (0, 3), (2, 3), (0, 3), (1, 3)];
        assert_eq!(turns, expected.map(|(index, count)| (index, Limit::Requests(count))));
    }

    #[test]
    fn a_failure_ends_the_comparison_with_its_round() {
        let totals = interleave(&["a", "b"], Limit::Requests(10), 5, |_, _| {
            let mut tally = Tally::default();
            tally.fail(&Failure::TimedOut, 1);
            Ok(tally)
        });
        assert_eq!(totals.unwrap().iter().map(Tally::errors).collect::<Vec<_>>(), [1, 1]);
    }
}
