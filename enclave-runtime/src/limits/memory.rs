//! Keeps clients and the parent from driving the enclave out of memory.
//!
//! The worst case of every buffer, times the connection limit, is far more than an enclave has,
//! and a limit that fitted it would be a few hundred connections. So we watch what is really left,
//! which also covers the app's buffers and the kernel's, and cut the heaviest connections when it
//! falls below a reserve.

use std::cmp::Reverse;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Limiter, Shutdown, Tracker};

const MIB: u64 = 1 << 20;

/// The reserve is a quarter of the memory, up to this.
const LARGEST_RESERVE: u64 = 128 * MIB;

/// A round frees this much beyond the shortfall, so that the next is not due at once.
const SLACK: u64 = 16 * MIB;

/// Connections that weigh this little in all are not the cause, and keep being served.
const HARMLESS: u64 = 8 * MIB;

/// The next sample comes before traffic this fast could use up what is left.
const BYTES_PER_MILLISECOND: u64 = 2 * MIB;
const MIN_SAMPLE_PERIOD: Duration = Duration::from_millis(5);
const MAX_SAMPLE_PERIOD: Duration = Duration::from_millis(250);

/// How long the workers get to drop what was cut.
const SETTLING_TIME: Duration = Duration::from_millis(10);

/// Watches memory until the runtime is gone. It needs a thread of its own.
///
/// `abort_links` ends the links that hold much, and says whether there were any.
pub(crate) fn guard(limiter: &Weak<Limiter>, abort_links: impl Fn() -> bool) {
    while let Some(limiter) = limiter.upgrade() {
        let Some(reading) = Reading::take(limiter.limits.memory) else {
            return tracing::warn!(
                "cannot read /proc/meminfo, so nothing guards against running out of memory"
            );
        };
        limiter.metrics.memory_used.store(reading.used, Relaxed);
        limiter.metrics.memory_available.store(reading.available, Relaxed);
        let reserve = LARGEST_RESERVE.min(reading.total / 4);
        let is_short = reading.available < reserve
            && (abort_links() | shed(&limiter, reserve - reading.available + SLACK));
        let was_short = limiter.is_short_of_memory.swap(is_short, Relaxed);
        if is_short && !was_short {
            tracing::warn!(reading.available, "memory is short: cutting the heaviest connections");
        }
        drop(limiter);
        if is_short {
            std::thread::sleep(SETTLING_TIME);
            return_freed_memory();
        } else {
            let time_left = reading.available.saturating_sub(reserve) / BYTES_PER_MILLISECOND;
            let time_left = Duration::from_millis(time_left);
            std::thread::sleep(time_left.clamp(MIN_SAMPLE_PERIOD, MAX_SAMPLE_PERIOD));
        }
    }
}

/// Aborts the connections that should free `wanted` bytes, and says whether there were any.
fn shed(limiter: &Limiter, wanted: u64) -> bool {
    let connections = limiter.list();
    let weighed =
        connections.iter().map(|(tracker, is_stalled)| (&**tracker, tracker.weight(), *is_stalled));
    let picked = heaviest(weighed.collect(), wanted);
    for tracker in &picked {
        limiter.metrics.shed.fetch_add(tracker.shut_down(Shutdown::Abort).into(), Relaxed);
    }
    !picked.is_empty()
}

/// Picks from `(connection, weight, is_stalled)`, by what each holds beyond the weight that any
/// has. That counts double for a stalled one. An idle one is stalled too, but holds nothing.
fn heaviest<T>(mut connections: Vec<(T, u64, bool)>, wanted: u64) -> Vec<T> {
    let total: u64 = connections.iter().map(|&(_, weight, _)| weight).sum();
    let mut left = wanted.min(total.saturating_sub(HARMLESS));
    connections.sort_by_key(|&(_, weight, is_stalled)| {
        Reverse(weight.saturating_sub(Tracker::BASE_WEIGHT) << u8::from(is_stalled))
    });
    let picked = connections.into_iter().map_while(|(connection, weight, _)| {
        let is_needed = left > 0;
        left = left.saturating_sub(weight);
        is_needed.then_some(connection)
    });
    picked.collect()
}

/// glibc keeps what is freed, where it would still count against us.
#[allow(unsafe_code)]
fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Reading {
    total: u64,
    used: u64,
    available: u64,
}

impl Reading {
    fn take(limit: Option<u64>) -> Option<Self> {
        let read = |path| std::fs::read_to_string(path).ok();
        Self::parse(&read("/proc/meminfo")?, &read("/proc/self/status")?, limit.unwrap_or(u64::MAX))
    }

    fn parse(machine: &str, process: &str, limit: u64) -> Option<Self> {
        let bytes = |text: &str, key| {
            let value = text.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
        };
        let used = bytes(process, "VmRSS:")?;
        Some(Self {
            total: bytes(machine, "MemTotal:")?.min(limit),
            used,
            available: bytes(machine, "MemAvailable:")?.min(limit.saturating_sub(used)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_is_the_lesser_of_the_machines_and_the_limits() {
        let machine = "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable:   600 kB\n";
        let process = "VmRSS:\t 100 kB\n";
        let reading = |total: u64, available: u64| {
            Some(Reading { total: total << 10, used: 100 << 10, available: available << 10 })
        };
        assert_eq!(Reading::parse(machine, process, u64::MAX), reading(1000, 600));
        assert_eq!(Reading::parse(machine, process, 300 << 10), reading(300, 200));
    }

    #[test]
    fn the_heaviest_go_first_and_a_light_load_is_left_alone() {
        let connections =
            vec![("light", MIB, false), ("moving", 10 * MIB, false), ("stalled", 6 * MIB, true)];
        assert_eq!(heaviest(connections.clone(), MIB), ["stalled"]);
        assert_eq!(heaviest(connections, 100 * MIB), ["stalled", "moving"]);
        assert!(heaviest(vec![("only", MIB, true)], 100 * MIB).is_empty());
    }

    #[test]
    fn an_idle_connection_goes_after_one_that_has_only_begun_to_hoard() {
        let mut connections = vec![("idle", Tracker::BASE_WEIGHT, true); 1000];
        connections.push(("hoarder", Tracker::BASE_WEIGHT + 16 * 1024, false));
        assert_eq!(heaviest(connections, 1), ["hoarder"]);
    }
}
