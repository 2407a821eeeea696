//! Keeping the wall clock to the hypervisor's, which stamps our own documents.
//!
//! An enclave's clock drifts by seconds a week, and the parent's word on the time is worthless.
//! Time-outs use the monotonic clock, which a step does not move.

use std::io::ErrorKind::PermissionDenied;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, Timespec, clock_settime};
use vestibule_attest::nsm::Nsm;

use super::sys;
use crate::Error;

const INTERVAL: Duration = Duration::from_secs(60);
/// A smaller error is slewed away at 0.5 ms a second, so that time never runs backwards.
const MAX_SLEW_MILLIS: i64 = 1000;

/// Corrects the clock now, and then once a minute for as long as the process lives.
/// Returns whether this process may do that.
pub(super) fn follow_nsm(mut nsm: Nsm) -> Result<bool, Error> {
    match correct(&mut nsm) {
        Err(Error::Prepare { cause, .. }) if cause.kind() == PermissionDenied => return Ok(false),
        outcome => outcome?,
    }
    let follow = move || {
        loop {
            thread::sleep(INTERVAL);
            if let Err(error) = correct(&mut nsm) {
                tracing::warn!(%error, "the clock is not being corrected");
            }
        }
    };
    let thread = thread::Builder::new().name("clock".into()).spawn(follow);
    thread.map(|_| true).map_err(Error::cannot("start the clock's thread"))
}

fn correct(nsm: &mut Nsm) -> Result<(), Error> {
    let before = now_millis();
    let stamped = nsm.time()?.unix_millis().cast_signed();
    let behind = behind(before, stamped, now_millis());
    let outcome = if behind.abs() <= MAX_SLEW_MILLIS {
        sys::slew_clock(behind * 1000)
    } else {
        tracing::info!(by_ms = behind, "stepping the clock to the NSM's time");
        let millis = now_millis() + behind;
        let time = Timespec { tv_sec: millis / 1000, tv_nsec: millis % 1000 * 1_000_000 };
        clock_settime(ClockId::Realtime, time).map_err(Into::into)
    };
    outcome.map_err(Error::cannot("set the clock"))
}

/// The least by which our clock must be behind, if a stamp was made between two of its readings.
/// So a slow reply can make a correction smaller, and never wrong.
fn behind(before: i64, stamped: i64, after: i64) -> i64 {
    stamped - stamped.max(before).min(after)
}

fn now_millis() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::behind;

    #[test]
    fn a_clock_that_is_off_is_moved_toward_the_stamp() {
        assert_eq!(behind(1000, 7002, 1002), 6000);
        assert_eq!(behind(7000, 1000, 7002), -6000);
    }

    #[test]
    fn a_delayed_reply_does_not_move_a_clock_that_is_right() {
        for stamped in [1000, 1001, 60_000, 121_000] {
            assert_eq!(behind(1000, stamped, 121_000), 0);
        }
    }
}
