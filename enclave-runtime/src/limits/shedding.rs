//! Which connections and links to cut when memory is short. Nothing here does I/O.

use std::cmp::Reverse;
use std::time::Duration;

use super::meminfo::Reading;
use super::timeouts::Progress;

const KIB: u64 = 1024;

/// What a connection holds while it does nothing.
pub(super) const BASE_WEIGHT: u64 = 32 * KIB;

/// A connection that holds less than this beyond its base is light.
const HEAVY: u64 = 16 * KIB;

/// Connections or links that hold this little in all are not the cause, and are spared.
const HARMLESS: u64 = 8 * KIB * KIB;

/// An app that streams holds about this share of the input that it is given.
const STREAMED_SHARE: u64 = 64;

/// A steady transfer soon gives back what it holds, so only this share of that counts against it.
const STEADY_SHARE: u64 = 64;

/// A round frees this share of the reserve beyond the shortfall, so that the next is not due at once.
const SLACK_SHARE: u64 = 4;

/// A parent that has read nothing from a link for this long is not merely busy.
const STALLED_LINK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Candidate<T> {
    pub(super) connection: T,
    pub(super) holdings: Holdings,
    pub(super) progress: Progress,
}

/// What a connection holds beyond its base.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holdings {
    InUse {
        known: u64,
        /// Input of requests that are not over. The app may have kept all of it, or none.
        given_to_app: u64,
    },
    /// It is between requests, with a buffer that only closing it frees. A clean close loses nothing.
    Spare(u64),
}

impl<T> Candidate<T> {
    /// Unless it `assumes_the_worst`, an app whose client is still sending is taken to stream.
    fn held(&self, assumes_the_worst: bool) -> u64 {
        match self.holdings {
            Holdings::Spare(bytes) => bytes,
            Holdings::InUse { known, given_to_app } => match self.progress {
                Progress::Unknown | Progress::Steady if !assumes_the_worst => {
                    known + given_to_app / STREAMED_SHARE
                }
                _ => known + given_to_app,
            },
        }
    }

    /// The highest goes first.
    fn rank(&self) -> u64 {
        match (self.holdings, self.progress) {
            (Holdings::Spare(_), Progress::Stalled) => u64::MAX,
            (Holdings::Spare(_), Progress::Unknown) => u64::MAX - 1,
            (_, Progress::Stalled) => self.held(false) * 2,
            (_, Progress::Unknown) => self.held(false),
            (_, Progress::Steady) => self.held(false) / STEADY_SHARE,
        }
    }
}

/// A link whose socket is full.
#[derive(Debug)]
pub(crate) struct FullLink<T> {
    pub(crate) link: T,
    pub(crate) backlog: u64,
    pub(crate) stalled_for: Duration,
}

/// Whether `connections` are so many that they may be what fills the memory, light as they are.
pub(super) fn are_many(connections: usize) -> bool {
    connections as u64 * BASE_WEIGHT > HARMLESS
}

/// Half the reserve is gone, so those go too that have done nothing wrong.
fn is_last_resort(reading: &Reading) -> bool {
    reading.available < reading.reserve() / 2
}

/// The heavy connections whose memory would restore the reserve.
pub(super) fn heavy_connections<T>(mut all: Vec<Candidate<T>>, reading: &Reading) -> Vec<T> {
    all.retain(|candidate| candidate.held(is_last_resort(reading)) >= HEAVY);
    heaviest(all, reading.reserve(), reading)
}

/// As a last resort, any connections whose memory would restore half of it.
pub(super) fn light_connections<T>(mut all: Vec<Candidate<T>>, reading: &Reading) -> Vec<T> {
    all.retain(|_| is_last_resort(reading));
    heaviest(all, reading.reserve() / 2, reading)
}

fn heaviest<T>(mut candidates: Vec<Candidate<T>>, goal: u64, reading: &Reading) -> Vec<T> {
    candidates.sort_by_key(|candidate| Reverse(candidate.rank()));
    let weigh = |it: Candidate<T>| {
        let weight = BASE_WEIGHT + it.held(is_last_resort(reading));
        (it.connection, weight)
    };
    let weights: Vec<_> = candidates.into_iter().map(weigh).collect();
    let wanted = (goal + goal / SLACK_SHARE).saturating_sub(reading.available);
    // Weights count shared bytes for each holder, so together they can exceed all that we use.
    let exaggeration = total(&weights) / reading.used.max(1);
    first(weights, wanted.saturating_mul(exaggeration.max(1)))
}

/// The links whose parent does not read, if they hold much together. The longest stalled go first.
pub(super) fn stalled_links<T>(mut links: Vec<FullLink<T>>, reading: &Reading) -> Vec<T> {
    links.retain(|link| link.stalled_for >= STALLED_LINK || is_last_resort(reading));
    links.sort_by_key(|link| Reverse(link.stalled_for));
    first(links.into_iter().map(|full| (full.link, full.backlog)).collect(), u64::MAX)
}

/// As many as weigh `wanted` together, short of the harmless rest.
fn first<T>(weights: Vec<(T, u64)>, wanted: u64) -> Vec<T> {
    let mut left = wanted.min(total(&weights).saturating_sub(HARMLESS));
    let picked = weights.into_iter().map_while(|(item, weight)| {
        let is_needed = left > 0;
        left = left.saturating_sub(weight);
        is_needed.then_some(item)
    });
    picked.collect()
}

fn total<T>(weights: &[(T, u64)]) -> u64 {
    weights.iter().map(|&(_, weight)| weight).sum()
}

#[cfg(test)]
mod tests {
    use super::Progress::{Stalled, Steady, Unknown};
    use super::*;

    const MIB: u64 = KIB * KIB;

    /// Of 128 MiB, with a reserve of 32.
    fn left(mebibytes: u64) -> Reading {
        Reading { total: 128 * MIB, used: (128 - mebibytes) * MIB, available: mebibytes * MIB }
    }

    fn candidates(kinds: &[(&'static str, u64, Progress, usize)]) -> Vec<Candidate<&'static str>> {
        let copies = |&(connection, held, progress, count): &_| {
            let holdings = match connection {
                "upload" => Holdings::InUse { known: 0, given_to_app: held },
                "spare" => Holdings::Spare(held),
                _ => Holdings::InUse { known: held, given_to_app: 0 },
            };
            vec![Candidate { connection, holdings, progress }; count]
        };
        kinds.iter().flat_map(copies).collect()
    }

    #[test]
    fn the_heaviest_go_first_and_a_light_load_is_left_alone() {
        let all = candidates(&[
            ("small", MIB, Unknown, 1),
            ("moving", 15 * MIB, Unknown, 1),
            ("stalled", 10 * MIB, Stalled, 1),
        ]);
        assert_eq!(heavy_connections(all.clone(), &left(31)), ["stalled"]);
        assert_eq!(heavy_connections(all, &left(0)), ["stalled", "moving"]);
        assert!(heavy_connections(candidates(&[("only", MIB, Stalled, 1)]), &left(0)).is_empty());
    }

    #[test]
    fn clients_that_have_only_begun_to_hoard_go_before_idle_ones_and_steady_transfers() {
        let all = candidates(&[
            ("idle", 0, Stalled, 1000),
            ("upload", 2 * MIB, Unknown, 3),
            ("download", 400 * KIB, Steady, 3),
            ("spare", 96 * KIB, Stalled, 3),
            ("hoarder", 63_000, Unknown, 500),
        ]);
        let mut picked = heavy_connections(all, &left(31));
        picked.dedup();
        assert_eq!(picked, ["spare", "hoarder"]);
    }

    #[test]
    fn uploads_that_the_app_may_be_keeping_go_once_they_stall_or_as_a_last_resort() {
        let uploads = |progress| candidates(&[("upload", 2 * MIB, progress, 40)]);
        assert!(heavy_connections(uploads(Steady), &left(31)).is_empty());
        assert!(!heavy_connections(uploads(Stalled), &left(31)).is_empty());
        assert!(!heavy_connections(uploads(Steady), &left(15)).is_empty());
    }

    #[test]
    fn idle_connections_go_only_as_a_last_resort_and_never_all() {
        let idle = |count| candidates(&[("idle", 0, Stalled, count)]);
        assert!(heavy_connections(idle(3000), &left(0)).is_empty());
        assert!(light_connections(idle(3000), &left(16)).is_empty());
        assert_eq!(light_connections(idle(3000), &left(15)).len(), 160);
        assert_eq!(light_connections(idle(300), &left(0)).len(), 300 - 256);
    }

    #[test]
    fn a_busy_link_is_spared_and_links_that_go_unread_are_cut() {
        let links = |count, seconds| {
            let stalled_for = Duration::from_secs_f64(seconds);
            (0..count).map(|link| FullLink { link, backlog: MIB / 2, stalled_for }).collect()
        };
        assert!(stalled_links(links(64, 0.01), &left(20)).is_empty());
        assert!(stalled_links(links(4, 3.0), &left(0)).is_empty());
        assert_eq!(stalled_links(links(64, 3.0), &left(20)).len(), 48);
        assert_eq!(stalled_links(links(64, 0.01), &left(10)).len(), 48);
    }
}
