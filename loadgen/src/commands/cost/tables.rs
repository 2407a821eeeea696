//! The figures as tables and a chart, with what a reader must know about how they were taken.

use std::fmt::{self, Display, Formatter};

use vestibule_measure::chart::{Axis, Bar, Chart, Unit};
use vestibule_measure::units::{bytes, grouped, time};

use super::Counters;
use super::metrics::{Added, Comparison, Costs, Metrics};
use crate::client::Handshake;
use crate::report::{Block, Report, Table};
use crate::stack::{Design, KeyType};

const HEADINGS: [&str; 11] = [
    "",
    "instructions",
    "added",
    "in enclave",
    "frames in",
    "out",
    "grants",
    "switches",
    "CPU time",
    "LL misses",
    "of cycles",
];

pub(super) fn describe(metrics: &Metrics, report: &mut Report) {
    report.add(Block::Heading("Start-up, to the first reply".into()));
    report.add(table(&metrics.startup));
    report.add(Block::Text(
        "The simulator hashes the program and makes its certificates, which Nitro does outside the \
         enclave. The search for an RSA key takes a random time, so those rows differ widely between runs."
            .into(),
    ));
    report.add(Block::Heading("Each request, on a new connection".into()));
    report.add(table(&metrics.cases));
    report.add(Block::Text(metrics.counters.method().into()));
    report.add(Block::Text(
        "Frames are those that cross the enclave's boundary, without the links' pings and statuses; \
         grants only give credit. Context switches and CPU time include the kernel, and come from a \
         run of their own."
            .into(),
    ));
    for design in [Design::KeysOutside, Design::KeysInside] {
        chart(design, &metrics.cases).into_iter().for_each(|chart| report.add(chart));
    }
    if let Added { keys_outside: Some(outside), keys_inside: Some(inside) } =
        metrics.added_instructions
    {
        report.add(Block::Finding(format!(
            "For 1 KB with a full RSA-2048 handshake, the user-space instructions of plain TLS \
             change by {} with keyless TLS, and by {} with TLS in the enclave.",
            change(outside),
            change(inside)
        )));
    }
}

fn table(comparisons: &[Comparison]) -> Block {
    let rows = comparisons
        .iter()
        .flat_map(|comparison| comparison.designs.iter().map(move |costs| row(comparison, costs)));
    Block::Table(Table::new(&HEADINGS, rows))
}

fn row(comparison: &Comparison, costs: &Costs) -> Vec<String> {
    let cell = |metric: Option<f64>, write: fn(f64) -> String| {
        metric.map_or_else(|| "missing".into(), write)
    };
    // Plain TLS has no enclave, so for it these are not missing.
    let of_enclave = |metric, write| match costs.design {
        Design::Plain => "-".into(),
        _ => cell(metric, write),
    };
    vec![
        format!("{comparison}: {}", costs.design),
        cell(costs.instructions, count),
        of_enclave(costs.added_instructions, change),
        of_enclave(costs.enclave_share, share),
        of_enclave(costs.crossings.map(|it| it.inward), count),
        of_enclave(costs.crossings.map(|it| it.outward), count),
        of_enclave(costs.crossings.map(|it| it.grants), count),
        count(costs.context_switches),
        time(costs.cpu_us),
        cell(costs.cache_misses, count),
        cell(costs.cache_miss_cycle_share, share),
    ]
}

fn chart(design: Design, cases: &[Comparison]) -> Option<Block> {
    let bars = cases.iter().map(|comparison| {
        let length = 100.0 * (1.0 + comparison.added(design)?);
        Some(Bar { name: comparison.to_string(), start: 0.0, length })
    });
    let axis = Axis::linear("Instructions for a request, of plain TLS's", Unit::Percent);
    let bars: Vec<_> = bars.collect::<Option<_>>()?;
    Some(Block::Chart(Chart::bars(format!("With {design}"), axis, bars)))
}

fn count(mean: f64) -> String {
    if mean < 100.0 { format!("{mean:.2}") } else { grouped(mean.round()) }
}

fn change(fraction: f64) -> String {
    format!("{:+.1}%", 100.0 * fraction)
}

fn share(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

impl Counters {
    fn method(self) -> &'static str {
        match self {
            Self::Hardware => {
                "Instructions, last-level (LL) misses and cycles are from hardware counters, in user \
                 space. The share of cycles is a model: 100 for each miss."
            }
            Self::Valgrind => {
                "Instructions and last-level (LL) misses are from valgrind, in user space, with a \
                 simulated cache of 8 MiB for each process. The share of cycles is a model: 1 for an \
                 instruction, 10 for a first-level miss and 100 for an LL miss."
            }
            Self::None => {
                "Instructions and last-level (LL) misses were not counted. That takes hardware \
                 counters or valgrind."
            }
        }
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.case {
            Some(case) => write!(f, "{} {} {}", bytes(case.bytes as f64), self.key, case.handshake),
            None => self.key.fmt(f),
        }
    }
}

impl Display for Design {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain TLS",
            Self::KeysOutside => "keyless TLS",
            Self::KeysInside => "enclave TLS",
        })
    }
}

impl Display for KeyType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.word().to_uppercase())
    }
}

impl Display for Handshake {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "full",
            Self::Resumed => "resumed",
        })
    }
}
