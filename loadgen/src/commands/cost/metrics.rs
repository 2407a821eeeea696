//! From the readings of the passes to the figures. What no pass counted stays `None`.

use serde::Serialize;

use super::Counters;
use super::pass::Case;
use crate::client::Handshake;
use crate::stack::{Crossings, Design, KeyType, Reading, Work};

/// The size of the headline's object. Its handshakes are full, with an RSA key.
const HEADLINE_BYTES: u64 = 1_000;

/// One design's passes. Each has start-up's reading, and then one for each case.
pub(super) struct Passes {
    pub(super) design: Design,
    pub(super) timed: Vec<Reading>,
    pub(super) tapped: Option<Vec<Reading>>,
    pub(super) counted: Option<Vec<Reading>>,
}

#[derive(Debug, Serialize)]
pub(super) struct Metrics {
    pub(super) counters: Counters,
    /// The headline.
    pub(super) added_instructions: Added,
    pub(super) startup: Vec<Comparison>,
    pub(super) cases: Vec<Comparison>,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Added {
    pub(super) keys_outside: Option<f64>,
    pub(super) keys_inside: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(super) struct Comparison {
    pub(super) key: KeyType,
    /// `None` for start-up.
    #[serde(flatten)]
    pub(super) case: Option<Case>,
    pub(super) designs: Vec<Costs>,
}

/// Of all of a design's processes together.
#[derive(Debug, Serialize)]
pub(super) struct Costs {
    pub(super) design: Design,
    pub(super) instructions: Option<f64>,
    /// As a fraction of plain TLS's.
    pub(super) added_instructions: Option<f64>,
    pub(super) enclave_share: Option<f64>,
    pub(super) crossings: Option<Crossings>,
    pub(super) context_switches: f64,
    pub(super) cpu_us: f64,
    pub(super) cache_misses: Option<f64>,
    pub(super) cache_miss_cycle_share: Option<f64>,
}

impl Metrics {
    pub(super) fn new(counters: Counters) -> Self {
        Self { counters, added_instructions: Added::default(), startup: vec![], cases: vec![] }
    }

    /// The first of `passes` is plain TLS's.
    pub(super) fn add(&mut self, key: KeyType, cases: &[Case], passes: &[Passes]) {
        let compare = |step, case| {
            let designs = passes.iter().map(|it| it.costs(step, passes[0].work(step)));
            Comparison { key, case, designs: designs.collect() }
        };
        self.startup.push(compare(0, None));
        for (step, &case) in (1..).zip(cases) {
            let comparison = compare(step, Some(case));
            if (key, case.bytes, case.handshake) == (KeyType::Rsa, HEADLINE_BYTES, Handshake::Full)
            {
                self.added_instructions = Added {
                    keys_outside: comparison.added(Design::KeysOutside),
                    keys_inside: comparison.added(Design::KeysInside),
                };
            }
            self.cases.push(comparison);
        }
    }
}

impl Comparison {
    pub(super) fn added(&self, design: Design) -> Option<f64> {
        self.designs.iter().find(|costs| costs.design == design)?.added_instructions
    }
}

impl Passes {
    fn work(&self, step: usize) -> Option<Work> {
        self.counted.as_ref()?[step].all.work
    }

    fn costs(&self, step: usize, plain: Option<Work>) -> Costs {
        let work = self.work(step);
        let timed = self.timed[step].all;
        let enclave = self.counted.as_ref().and_then(|counted| counted[step].enclave?.work);
        let ratio = |a: Option<Work>, b: Option<Work>| Some(a?.instructions / b?.instructions);
        Costs {
            design: self.design,
            instructions: work.map(|work| work.instructions),
            added_instructions: (ratio(work, plain).map(|ratio| ratio - 1.0))
                .filter(|_| self.design != Design::Plain),
            enclave_share: ratio(enclave, work),
            crossings: self.tapped.as_ref().and_then(|tapped| tapped[step].crossings),
            context_switches: timed.context_switches,
            cpu_us: timed.cpu_us,
            cache_misses: work.map(|work| work.cache_misses),
            cache_miss_cycle_share: work.map(Work::share_of_cycles_in_misses),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Usage;

    /// Start-up, and two cases that cost these many instructions. The enclave has 100 of each.
    fn passes(design: Design, instructions: [f64; 2]) -> Passes {
        let usage = |instructions| {
            let work = Work { instructions, cache_misses: 0.0, cycles: instructions };
            Usage { cpu_us: 1.0, context_switches: 1.0, work: Some(work) }
        };
        let readings = [9e9, instructions[0], instructions[1]].map(|all| Reading {
            all: usage(all),
            enclave: Some(usage(100.0)),
            crossings: None,
        });
        Passes { design, timed: readings.into(), tapped: None, counted: Some(readings.into()) }
    }

    #[test]
    fn the_headline_is_a_small_object_with_a_full_rsa_handshake_and_nothing_else() {
        let cases = [Handshake::Full, Handshake::Resumed].map(|handshake| Case {
            bytes: HEADLINE_BYTES,
            handshake,
            requests: 1,
        });
        let passes = [
            passes(Design::Plain, [160.0, 100.0]),
            passes(Design::KeysOutside, [200.0, 900.0]),
            passes(Design::KeysInside, [180.0, 900.0]),
        ];
        let mut metrics = Metrics::new(Counters::Valgrind);
        metrics.add(KeyType::Ecdsa, &cases, &passes);
        assert_eq!(metrics.added_instructions.keys_outside, None);
        metrics.add(KeyType::Rsa, &cases, &passes);
        let Added { keys_outside, keys_inside } = metrics.added_instructions;
        assert_eq!((keys_outside, keys_inside), (Some(0.25), Some(0.125)));
        assert_eq!(metrics.cases[2].designs[1].enclave_share, Some(0.5));
    }
}
