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
    ParentCpu,
    EnclaveCpu,
    BulkRate,
}

impl Metric {
    pub(super) fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::BulkRate)
    }

    fn of(self, sample: &Sample) -> f64 {
        match self {
            Self::Rate => sample.turn.rate(),
            Self::P50 => sample.turn.p50,
            Self::P99 => sample.turn.p99,
            Self::ParentCpu => sample.parent_cpu,
            Self::EnclaveCpu => sample.enclave_cpu,
            Self::BulkRate => sample.bulk_rate,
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

    /// Whether the workload's table has `metric`.
    pub(super) fn has(&self, metric: Metric) -> bool {
        self.columns().iter().any(|&(_, column)| column == metric)
    }

    fn columns(&self) -> &'static [(&'static str, Metric)] {
        use Metric::{BulkRate, EnclaveCpu, P50, P99, ParentCpu, Rate};
        match self.workload {
            workload if workload.is_bulk() => &[
                ("MB/s", Rate),
                ("Parent CPU, µs/MB", ParentCpu),
                ("Enclave CPU, µs/MB", EnclaveCpu),
            ],
            Workload::BesideDownloads | Workload::BesideUploads => {
                &[("req/s", Rate), ("p50, µs", P50), ("p99, µs", P99), ("Bulk, MB/s", BulkRate)]
            }
            _ => &[
                ("req/s", Rate),
                ("p50, µs", P50),
                ("p99, µs", P99),
                ("Parent CPU, µs", ParentCpu),
                ("Enclave CPU, µs", EnclaveCpu),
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
        for &unattested in &self.contenders {
            if let Contender::Unattested(driver) = unattested {
                let ratio = self.ratio(Metric::Rate, Contender::Links(driver), unattested);
                writeln!(f, "\nWith {driver}, attestation leaves {ratio:.2} of the rate.")?;
            }
        }
        Ok(())
    }
}
