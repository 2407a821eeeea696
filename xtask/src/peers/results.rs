//! Each contender's samples for one kind of work, and the medians and ratios that they give.

use std::collections::BTreeMap;
use std::fmt;

use super::contenders::Contender;
use super::load::{Sample, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Figure {
    Rate,
    P50,
    P99,
    ProxyCpu,
    ServerCpu,
    BulkRate,
}

impl Figure {
    pub(super) fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::BulkRate)
    }

    fn of(self, sample: &Sample) -> f64 {
        match self {
            Self::Rate => sample.units_per_second,
            Self::P50 => sample.p50,
            Self::P99 => sample.p99,
            Self::ProxyCpu => sample.proxy_cpu_per_unit,
            Self::ServerCpu => sample.server_cpu_per_unit,
            Self::BulkRate => sample.megabytes_per_second,
        }
    }
}

#[derive(Debug)]
pub(super) struct Results {
    pub(super) work: Work,
    /// One for each round.
    samples: BTreeMap<Contender, Vec<Sample>>,
}

impl Results {
    pub(super) fn new(work: Work) -> Self {
        Self { work, samples: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, contender: Contender, sample: Sample) {
        self.samples.entry(contender).or_default().push(sample);
    }

    /// The median of the rounds' ratios.
    pub(super) fn ratio(&self, figure: Figure, ours: Contender, theirs: Contender) -> f64 {
        let rounds = self.rounds(figure, ours).zip(self.rounds(figure, theirs));
        median(rounds.map(|(ours, theirs)| ours / theirs))
    }

    /// The contender's name, marked if it did what real VSOCK does not allow.
    pub(super) fn name(&self, contender: Contender) -> String {
        let mark = if contender.splices_out_of_unix(self.work) { " †" } else { "" };
        format!("{contender}{mark}")
    }

    fn rounds(&self, figure: Figure, contender: Contender) -> impl Iterator<Item = f64> {
        self.samples[&contender].iter().map(move |sample| figure.of(sample))
    }

    fn columns(&self) -> &'static [(&'static str, Figure)] {
        use Figure::{BulkRate, P50, P99, ProxyCpu, Rate, ServerCpu};
        match self.work {
            Work::Download | Work::Upload => {
                &[("MB/s", Rate), ("Proxy CPU, µs/MB", ProxyCpu), ("App CPU, µs/MB", ServerCpu)]
            }
            Work::BesideDownloads | Work::BesideUploads => {
                &[("req/s", Rate), ("p50, µs", P50), ("p99, µs", P99), ("Bulk, MB/s", BulkRate)]
            }
            Work::KeepAlive | Work::Crowd | Work::NewConnections | Work::OneClient => &[
                ("req/s", Rate),
                ("p50, µs", P50),
                ("p99, µs", P99),
                ("Proxy CPU, µs", ProxyCpu),
                ("App CPU, µs", ServerCpu),
            ],
        }
    }
}

/// A Markdown table of medians.
impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} |", self.work)?;
        self.columns().iter().try_for_each(|(heading, _)| write!(f, " {heading} |"))?;
        writeln!(f, "\n|---|{}", "---|".repeat(self.columns().len()))?;
        for &contender in self.samples.keys() {
            write!(f, "| {} |", self.name(contender))?;
            for &(_, figure) in self.columns() {
                let value = median(self.rounds(figure, contender));
                write!(f, " {value:.*} |", usize::from(value < 100.0))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
