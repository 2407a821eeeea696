//! Each contender's samples for one workload, and the medians and ratios that they give.

use std::fmt;

use vestibule_measure::rounds::Rounds;

use super::contenders::Contender;
use super::load::Sample;
use super::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metric {
    Rate,
    P50,
    P99,
    ProxyCpu,
    ServerCpu,
    BulkRate,
}

impl Metric {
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
    pub(super) workload: Workload,
    pub(super) contenders: Vec<Contender>,
    pub(super) rounds: Rounds<Sample>,
}

impl Results {
    /// The median of the rounds' ratios.
    pub(super) fn ratio(&self, metric: Metric, ours: Contender, theirs: Contender) -> f64 {
        let index =
            |one| self.contenders.iter().position(|&it| it == one).expect("it was measured");
        self.rounds.ratio(index(ours), index(theirs), |sample| metric.of(sample))
    }

    /// The contender's name, marked if it did what real VSOCK does not allow.
    pub(super) fn name(&self, contender: Contender) -> String {
        let mark = if contender.splices_out_of_unix(self.workload) { " †" } else { "" };
        format!("{contender}{mark}")
    }

    fn columns(&self) -> &'static [(&'static str, Metric)] {
        use Metric::{BulkRate, P50, P99, ProxyCpu, Rate, ServerCpu};
        match self.workload {
            Workload::Download | Workload::Upload => {
                &[("MB/s", Rate), ("Proxy CPU, µs/MB", ProxyCpu), ("App CPU, µs/MB", ServerCpu)]
            }
            Workload::BesideDownloads | Workload::BesideUploads => {
                &[("req/s", Rate), ("p50, µs", P50), ("p99, µs", P99), ("Bulk, MB/s", BulkRate)]
            }
            _ => &[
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
        write!(f, "| {} |", self.workload)?;
        self.columns().iter().try_for_each(|(heading, _)| write!(f, " {heading} |"))?;
        writeln!(f, "\n|---|{}", "---|".repeat(self.columns().len()))?;
        for (index, &contender) in self.contenders.iter().enumerate() {
            write!(f, "| {} |", self.name(contender))?;
            for &(_, metric) in self.columns() {
                let value = self.rounds.median(index, |sample| metric.of(sample));
                write!(f, " {value:.*} |", usize::from(value < 100.0))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
