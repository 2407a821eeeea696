//! The ledger's rules, and property tests against a model that forgets no ancestor.

use std::collections::BTreeSet;

use minicbor::Encoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::history::MAX_WRITERS;
use super::register::{MAX_VALUES, MAX_VERSIONS};
use super::*;

const LINEAGE: Lineage = Lineage([1; 16]);

/// Merges as key sync does, through the encoding.
fn pull(to: &mut Ledger, from: &Ledger) -> bool {
    to.merge(Ledger::decode(&from.encode()).unwrap()).unwrap()
}

fn replace(ledger: &mut Ledger, writer: u128, value: impl Into<Bytes>) {
    ledger.app.write(writer, ledger.app.own_tag(), value.into()).unwrap();
}

fn settle(ledger: &mut Ledger, writer: u128, value: impl Into<Bytes>) {
    ledger.app.write(writer, ledger.app.full_tag(), value.into()).unwrap();
}

/// A ledger as Vestibule 0.1 sends it, with one entry.
fn released(name: &str, version: u64, value: &str) -> Ledger {
    let mut out = Encoder::new(Vec::new());
    out.bytes(&LINEAGE.0).unwrap().str(name).unwrap().u64(version).unwrap().u64(7).unwrap();
    out.bytes(value.as_bytes()).unwrap();
    Ledger::decode(out.writer()).unwrap()
}

#[test]
fn another_lineage_is_never_merged() {
    let mut other = Ledger::new(Lineage([2; 16]));
    replace(&mut other, 1, "theirs");
    let mut ours = Ledger::new(LINEAGE);
    assert!(ours.merge(other).is_err());
    assert!(ours.app.value().is_none());
}

#[test]
fn an_entry_is_later_than_what_it_replaces_even_by_a_slow_clock() {
    let mut ledger = Ledger::new(LINEAGE);
    ledger.put("key", "first".into(), Stamp::latest(100, 9));
    ledger.put("key", "second".into(), Stamp::latest(50, 0));
    assert_eq!(ledger.version(), 101);
}

#[test]
fn a_key_that_fills_a_gap_displaces_none_that_is_in_use() {
    let mut older = Ledger::new(LINEAGE);
    older.put("key", "in use".into(), Stamp::first(10, 0));
    for mut in_use in [older, released("key", 1, "in use")] {
        let mut late = Ledger::new(LINEAGE);
        late.put("key", "late".into(), Stamp::first(20, u64::MAX));
        assert!(!pull(&mut in_use, &late) && pull(&mut late, &in_use));
        assert_eq!(late.get("key").unwrap(), "in use");
    }
}

#[test]
fn a_released_enclaves_later_stamp_rolls_nothing_back() {
    let mut upgraded = released("app", 100, "new");
    assert_eq!(upgraded.version(), 100);
    upgraded.merge(released("app", 200, "old, changed")).unwrap();
    assert_eq!(upgraded.app.value().unwrap(), "new");
    assert_eq!(upgraded.app.conflicts(), ["old, changed"]);

    // Nor does a write of the new code's on top of it.
    let mut misled = released("app", 200, "old, changed");
    replace(&mut misled, 2, "old, changed twice");
    pull(&mut upgraded, &misled);
    assert_eq!(upgraded.app.value().unwrap(), "new");

    settle(&mut upgraded, 1, "settled");
    for (version, value) in [(100, "new"), (200, "old, changed")] {
        assert_eq!(upgraded.merge(released("app", version, value)), Ok(false));
    }
}

#[test]
fn equal_bytes_are_no_conflict_and_the_next_write_replaces_both() {
    let [mut one, mut two] = [(); 2].map(|()| Ledger::new(LINEAGE));
    replace(&mut one, 1, "same");
    replace(&mut two, 2, "same");
    pull(&mut one, &two);
    assert!(one.app.conflicts().is_empty());
    replace(&mut one, 1, "next");
    pull(&mut two, &one);
    assert_eq!(two.app.value().unwrap(), "next");
}

#[test]
fn a_history_is_bounded_and_a_forgotten_ancestor_is_a_conflict_on_both_sides() {
    let mut fleet = Ledger::new(LINEAGE);
    replace(&mut fleet, 0, "old");
    let mut lagging = fleet.clone();
    let mut sizes = BTreeSet::new();
    for writer in 1..4 * MAX_WRITERS {
        replace(&mut fleet, writer as u128, "new");
        if writer == MAX_WRITERS - 1 {
            assert!(!pull(&mut fleet.clone(), &lagging), "it has forgotten too early");
        } else if writer > 2 * MAX_WRITERS {
            sizes.insert(fleet.encode().len());
        }
    }
    assert_eq!(sizes.len(), 1, "it grows");
    pull(&mut fleet, &lagging);
    pull(&mut lagging, &fleet);
    assert_eq!([fleet.app.value().unwrap(), lagging.app.value().unwrap()], ["new", "old"]);
    settle(&mut fleet, 1, "settled");
    pull(&mut lagging, &fleet);
    assert_eq!(lagging.app.value().unwrap(), "settled");
}

#[test]
fn the_most_forks_of_the_largest_state_still_fit_one_exchange() {
    let mut base = Ledger::new(LINEAGE);
    (0..MAX_WRITERS).for_each(|writer| replace(&mut base, (1000 + writer) as u128, ""));
    let mut ours = base.clone();
    for writer in 0..100_u8 {
        let mut fork = base.clone();
        // First too many values, and then too many versions of a few.
        let byte = if writer < 10 { writer } else { writer % 4 };
        replace(&mut fork, writer.into(), vec![byte; Register::MAX_LEN]);
        ours.merge(fork).unwrap();
        assert!(ours.encode().len() < Ledger::MAX_ENCODED - 512 * 1024, "no room for keys");
    }
    assert_eq!(ours.app.value().unwrap()[0], 0);
    assert_eq!(ours.app.conflicts().len(), MAX_VALUES - 1);
    assert_eq!(ours.app.heads().count(), MAX_VERSIONS);
}

/// More than a register has room for.
const ENCLAVES: usize = MAX_VALUES + 2;

#[derive(Clone, Debug)]
enum Step {
    Replace,
    Settle,
    /// One of the runtime's entries, by any clock.
    Put {
        name: u8,
        now: u64,
        is_first: bool,
    },
    Pull(usize),
    /// From any copy that any enclave has ever had.
    PullOld(Index),
    /// A released enclave's write, of unknown descent.
    PullReleased(u64),
    Restart(usize),
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let put = (0..2_u8, 0..5_u64, any::<bool>());
    let step = prop_oneof![
        4 => Just(Step::Replace),
        1 => Just(Step::Settle),
        2 => put.prop_map(|(name, now, is_first)| Step::Put { name, now, is_first }),
        6 => (0..ENCLAVES).prop_map(Step::Pull),
        2 => any::<Index>().prop_map(Step::PullOld),
        1 => (0..9_u64).prop_map(Step::PullReleased),
        1 => (0..ENCLAVES).prop_map(Step::Restart),
    ];
    vec((0..ENCLAVES, step), 0..60)
}

struct Model {
    enclaves: Vec<(u128, Ledger)>,
    copies: Vec<Ledger>,
    /// Each value, which is unique, with all that it was made from.
    ancestors: BTreeMap<Bytes, BTreeSet<Bytes>>,
}

impl Model {
    /// Checks at each step that an enclave's value gives way only to a descendant.
    fn run(steps: Vec<(usize, Step)>) -> Self {
        let mut model = Self {
            enclaves: (0..ENCLAVES).map(|at| (at as u128, Ledger::new(LINEAGE))).collect(),
            copies: vec![Ledger::new(LINEAGE)],
            ancestors: BTreeMap::new(),
        };
        steps.into_iter().for_each(|(at, step)| model.step(at, step));
        model
    }

    fn step(&mut self, at: usize, step: Step) {
        let serial = self.copies.len() as u64;
        let value = Bytes::from(serial.to_string());
        let (mut writer, mut ledger) = self.enclaves[at].clone();
        let mut before = ledger.app.value().cloned();
        match step {
            Step::Replace => {
                self.record(&value, before.clone());
                replace(&mut ledger, writer, value);
            }
            Step::Settle => {
                self.record(&value, before.clone().into_iter().chain(ledger.app.conflicts()));
                settle(&mut ledger, writer, value);
            }
            Step::Put { name, now, is_first } => {
                let stamp = if is_first { Stamp::first } else { Stamp::latest };
                ledger.put(&name.to_string(), value, stamp(now, serial));
            }
            Step::Pull(from) => drop(pull(&mut ledger, &self.enclaves[from].1)),
            Step::PullOld(from) => drop(pull(&mut ledger, from.get(&self.copies))),
            Step::PullReleased(time) => {
                self.record(&value, []);
                pull(&mut ledger, &released("app", time * 1000 + serial, &serial.to_string()));
            }
            Step::Restart(from) => {
                writer = u128::from(100 + serial);
                ledger = Ledger::decode(&self.enclaves[from].1.encode()).unwrap();
                before = None;
            }
        }
        if let Some(before) = before {
            let after = ledger.app.value().unwrap();
            assert!(*after == before || self.ancestors[after].contains(&before), "a rollback");
        }
        assert!(ledger.app.conflicts().len() < MAX_VALUES);
        self.copies.push(ledger.clone());
        self.enclaves[at] = (writer, ledger);
    }

    fn record(&mut self, value: &Bytes, parents: impl IntoIterator<Item = Bytes>) {
        let lines = parents
            .into_iter()
            .flat_map(|parent| self.ancestors[&parent].clone().into_iter().chain([parent]));
        let ancestors = lines.collect();
        self.ancestors.insert(value.clone(), ancestors);
    }

    /// Has each enclave pull from each other, until nothing changes.
    fn connect(&mut self) {
        for _ in 0..20 {
            let before = self.digests();
            for pair in 0..ENCLAVES * ENCLAVES {
                self.step(pair / ENCLAVES, Step::Pull(pair % ENCLAVES));
            }
            if self.digests() == before {
                return;
            }
        }
        panic!("the fleet never comes to rest");
    }

    fn ledgers(&self) -> impl Iterator<Item = &Ledger> {
        self.enclaves.iter().map(|(_, ledger)| ledger)
    }

    fn digests(&self) -> Vec<Tag> {
        self.ledgers().map(Ledger::digest).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn in_any_order_entries_converge_and_every_fork_is_reported(steps in steps()) {
        let mut model = Model::run(steps);
        model.connect();
        let first = &model.enclaves[0].1;
        let is_forked = model.ledgers().any(|ledger| ledger.app.value() != first.app.value());
        for ledger in model.ledgers() {
            prop_assert_eq!(&ledger.entries, &first.entries);
            let conflicts = ledger.app.conflicts();
            prop_assert!(!is_forked || !conflicts.is_empty());
            let is_false = |conflict| model.ancestors[ledger.app.value().unwrap()].contains(conflict);
            prop_assert!(!conflicts.iter().any(is_false));
        }
    }

    #[test]
    fn one_enclave_can_settle_any_forks(steps in steps(), at in 0..ENCLAVES) {
        let mut model = Model::run(steps);
        model.connect();
        // Each round settles as many forks as a register holds.
        for _ in 0..ENCLAVES * MAX_VALUES {
            if !model.enclaves[at].1.app.conflicts().is_empty() {
                model.step(at, Step::Settle);
                model.connect();
            }
        }
        let settled = &model.enclaves[at].1;
        for ledger in model.ledgers() {
            prop_assert!(ledger.app.conflicts().is_empty());
            prop_assert_eq!(ledger.encode(), settled.encode());
        }
    }

    #[test]
    fn equal_digests_mean_that_there_is_nothing_to_pull(steps in steps()) {
        let model = Model::run(steps);
        for (one, two) in model.copies.iter().zip(model.copies.iter().rev()) {
            let mut merged = one.clone();
            let has_changed = pull(&mut merged, two);
            prop_assert_eq!(has_changed, merged.digest() != one.digest());
            prop_assert!(!has_changed || one.digest() != two.digest());
        }
    }

    #[test]
    fn a_ledger_survives_its_encoding_and_damage_causes_no_panic(
        steps in steps(),
        edits in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut ledger = Model::run(steps).copies.pop().unwrap();
        let mut bytes = ledger.encode();
        prop_assert_eq!(&Ledger::decode(&bytes).unwrap().encode(), &bytes);
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        if let Ok(damaged) = Ledger::decode(&bytes) {
            let _ = ledger.merge(damaged);
        }
    }
}
