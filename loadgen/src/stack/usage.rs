//! What a child has used so far, as it reports it when asked.

use std::io;
use std::iter::Sum;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use perf_event::events::Hardware;
use perf_event::{Builder, Counter};
use serde::{Deserialize, Serialize};

/// What all of a process's threads have used, those that have ended included.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Usage {
    /// In user space and in the kernel.
    pub(crate) cpu_us: f64,
    pub(crate) context_switches: f64,
    /// `None` if nothing counted it.
    pub(crate) work: Option<Work>,
}

/// What the processor did in user space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Work {
    pub(crate) instructions: f64,
    /// Of the last-level cache.
    pub(crate) cache_misses: f64,
    pub(crate) cycles: f64,
}

/// The processor's counters, for this thread and for those that it starts from now on.
pub(crate) struct HardwareCounters([Counter; 3]);

impl Usage {
    pub(super) fn of_this_process(counters: Option<&mut HardwareCounters>) -> io::Result<Self> {
        let used = getrusage(UsageWho::RUSAGE_SELF)?;
        let switches = used.voluntary_context_switches() + used.involuntary_context_switches();
        Ok(Self {
            cpu_us: (used.user_time() + used.system_time()).num_microseconds() as f64,
            context_switches: switches as f64,
            work: counters.and_then(HardwareCounters::read),
        })
    }

    /// Combines each figure with the same one of `other`. Work that either lacks stays missing.
    pub(crate) fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            cpu_us: combine(self.cpu_us, other.cpu_us),
            context_switches: combine(self.context_switches, other.context_switches),
            work: self.work.zip(other.work).map(|(ours, theirs)| ours.zip(theirs, &combine)),
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        let nothing = Self { cpu_us: 0.0, context_switches: 0.0, work: Some(Work::default()) };
        each.fold(nothing, |sum, usage| sum.zip(usage, |a, b| a + b))
    }
}

impl Work {
    /// What a miss of the last-level cache is taken to cost. No portable counter measures it.
    pub(crate) const CYCLES_PER_MISS: f64 = 100.0;

    pub(crate) fn share_of_cycles_in_misses(self) -> f64 {
        // A real processor overlaps its misses, so the product can exceed the cycles.
        (Self::CYCLES_PER_MISS * self.cache_misses / self.cycles).min(1.0)
    }

    pub(super) fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            instructions: combine(self.instructions, other.instructions),
            cache_misses: combine(self.cache_misses, other.cache_misses),
            cycles: combine(self.cycles, other.cycles),
        }
    }
}

impl HardwareCounters {
    pub(crate) fn start() -> io::Result<Self> {
        let start = |event: Hardware| {
            let mut builder = Builder::new().kind(event);
            builder.inherit(true);
            let mut counter = builder.build()?;
            counter.enable().map(|()| counter)
        };
        Ok(Self([
            start(Hardware::INSTRUCTIONS)?,
            start(Hardware::CACHE_MISSES)?,
            start(Hardware::CPU_CYCLES)?,
        ]))
    }

    /// `None` unless every counter ran all the time. Some hypervisors offer ones that stand still.
    pub(crate) fn read(&mut self) -> Option<Work> {
        let [instructions, cache_misses, cycles] = self.0.each_mut().map(|counter| {
            let read = counter.read_count_and_time().ok()?;
            (read.time_running == read.time_enabled).then_some(read.count as f64)
        });
        let work =
            Work { instructions: instructions?, cache_misses: cache_misses?, cycles: cycles? };
        (work.instructions > 0.0 && work.cycles > 0.0).then_some(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_with_an_uncounted_part_is_uncounted() {
        let work = Work { instructions: 5.0, cache_misses: 1.0, cycles: 400.0 };
        let counted = Usage { cpu_us: 1.0, context_switches: 2.0, work: Some(work) };
        let both = [counted, counted].into_iter().sum::<Usage>().work.unwrap();
        assert_eq!((both.instructions, both.share_of_cycles_in_misses()), (10.0, 0.25));
        let partial: Usage = [counted, Usage { work: None, ..counted }].into_iter().sum();
        assert_eq!((partial.cpu_us, partial.work), (2.0, None));
    }
}
