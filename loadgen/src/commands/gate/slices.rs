//! Fits a round, and the number of rounds, to the servers' latency. Nothing here does I/O.

use std::time::Duration;

use super::judge::LOOKS;

/// Each server is measured for this long in a round, and in at least this many slices.
const TIME_PER_ROUND: Duration = Duration::from_millis(80);
const MIN_PAIRS: u128 = 4;
/// A server that would take longer than this gets fewer slices: rounds decide, and slices do not.
const MAX_TIME_PER_ROUND: Duration = Duration::from_secs(1);
const MIN_SLICE: Duration = Duration::from_millis(3);
const MAX_SLICE: Duration = Duration::from_millis(250);
/// A slice should last for this many requests of each client, or it is mostly its start and end.
const REQUESTS_PER_SLICE: u32 = 10;

/// By default, an open question gets at least this much time and at least this many rounds.
const DEFAULT_TIME: Duration = Duration::from_secs(60);
const DEFAULT_ROUNDS: usize = 60;

/// How a round's load is divided.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Slices {
    /// For how long the clients start requests in one slice.
    pub(super) time: Duration,
    /// How many slices each server gets.
    pub(super) pairs: u128,
}

impl Slices {
    /// `latency` is the slower server's under load, and `time` the slice that the user asked for.
    pub(super) fn fit(latency: Duration, time: Option<Duration>) -> Self {
        let time = time.unwrap_or((latency * REQUESTS_PER_SLICE).clamp(MIN_SLICE, MAX_SLICE));
        let wanted = MIN_PAIRS.max(TIME_PER_ROUND.as_nanos() / time.as_nanos());
        // A slice ends only when its last request has been answered.
        let affordable = MAX_TIME_PER_ROUND.as_nanos() / (time + latency).as_nanos();
        Self { time, pairs: wanted.min(affordable).max(1) }
    }
}

/// Whether no round may follow these `rounds`, which took `elapsed`.
pub(super) fn is_last(rounds: usize, elapsed: Duration, max_time: Option<Duration>) -> bool {
    let is_late = match max_time {
        Some(max_time) => elapsed >= max_time,
        None => elapsed >= DEFAULT_TIME && rounds >= DEFAULT_ROUNDS,
    };
    is_late || rounds >= LOOKS[LOOKS.len() - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn a_fast_server_gets_many_short_slices_and_a_slow_one_a_single_one() {
        let fit = |latency| Slices::fit(latency, None);
        assert_eq!(fit(Duration::from_micros(200)), Slices { time: ms(3), pairs: 26 });
        assert_eq!(fit(ms(20)), Slices { time: ms(200), pairs: 4 });
        // 32 clients wait in turn for one handler of 20 ms.
        assert_eq!(fit(ms(640)), Slices { time: ms(250), pairs: 1 });
        assert_eq!(fit(ms(9000)), Slices { time: ms(250), pairs: 1 });
    }

    #[test]
    fn a_slice_that_was_asked_for_is_kept() {
        assert_eq!(Slices::fit(ms(1), Some(ms(2000))), Slices { time: ms(2000), pairs: 1 });
    }

    fn rounds_run(each: Duration, max_time: Option<Duration>) -> u32 {
        (1..).find(|&rounds| is_last(rounds as usize, each * rounds, max_time)).unwrap()
    }

    #[test]
    fn by_default_a_server_gets_enough_rounds_however_slow_it_is() {
        let rounds = [100, 500, 4000, 60_000].map(|each| rounds_run(ms(each), None));
        assert_eq!(rounds, [240, 120, 60, 60]);
    }

    #[test]
    fn a_time_that_was_asked_for_is_kept() {
        assert_eq!(rounds_run(ms(4000), Some(ms(20_000))), 5);
    }
}
