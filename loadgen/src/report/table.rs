//! Tables, and the columns that runs can fill.

use std::{fmt, iter};

use serde::{Deserialize, Serialize};
use vestibule_measure::units::{grouped, per_second, time};

use super::Run;

/// A table whose first column names the rows. It displays as text for the terminal.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Table {
    pub(super) headings: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let headings = headings.iter().map(ToString::to_string).collect();
        Self { headings, rows: rows.into_iter().collect() }
    }

    /// A row for each run, with their names under `corner`.
    pub(crate) fn of_runs(corner: &str, runs: &[Run], columns: &[Column<'_>]) -> Self {
        let rows = runs.iter().map(|run| {
            let metrics = columns.iter().map(|column| column.cell(run).unwrap_or("-".into()));
            iter::once(run.name.clone()).chain(metrics).collect()
        });
        let headings = iter::once(corner.into()).chain(columns.iter().map(|it| it.heading()));
        Self { headings: headings.collect(), rows: rows.collect() }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Column<'a> {
    /// Successes a second, under this heading.
    Rate(&'a str),
    Mean,
    StandardDeviation,
    P50,
    P90,
    P99,
    Max,
    /// The 99th percentile of the generator's own lag.
    Lag,
    Requests,
    Errors,
    Busy,
    Unsent,
    /// The rate as a multiple of this run's.
    RatioTo(&'a Run),
}

impl Column<'_> {
    pub(crate) const RATE_AND_LATENCY: [Self; 5] =
        [Self::Rate("req/s"), Self::Mean, Self::P50, Self::P99, Self::Max];

    fn heading(self) -> String {
        match self {
            Self::Rate(heading) => heading,
            Self::Mean => "mean",
            Self::StandardDeviation => "std dev",
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::Max => "max",
            Self::Lag => "own lag p99",
            Self::Requests => "requests",
            Self::Errors => "errors",
            Self::Busy => "503s",
            Self::Unsent => "unsent",
            Self::RatioTo(base) => return format!("of {}", base.name),
        }
        .to_owned()
    }

    fn cell(self, run: &Run) -> Option<String> {
        let tally = &run.tally;
        let latency = Some(&tally.latency).filter(|times| times.count() > 0);
        Some(match self {
            Self::Rate(_) => per_second(tally.rate()),
            Self::Mean => time(latency?.mean()),
            Self::StandardDeviation => time(latency?.standard_deviation()),
            Self::P50 => time(latency?.quantile(0.5)),
            Self::P90 => time(latency?.quantile(0.9)),
            Self::P99 => time(latency?.quantile(0.99)),
            Self::Max => time(latency?.quantile(1.0)),
            Self::Lag => time(tally.lag.quantile(0.99)),
            Self::Requests => grouped(tally.requests()),
            Self::Errors => grouped(tally.errors()),
            Self::Busy => grouped(tally.busy),
            Self::Unsent => grouped(tally.unsent),
            Self::RatioTo(base) => format!("{:.2}", run.ratio_to(base)?),
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = || iter::once(&self.headings).chain(&self.rows);
        let width = |column: usize| {
            rows().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
        };
        let pad = |(column, cell): (usize, &String)| match (column, width(column)) {
            (0, width) => format!("{cell:width$}"),
            (_, width) => format!("  {cell:>width$}"),
        };
        let lines = rows().map(|row| row.iter().enumerate().map(pad).collect::<String>());
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::Tally;

    #[test]
    fn columns_line_up_and_missing_figures_are_dashes() {
        let mut tally = Tally { elapsed: Duration::from_micros(500), ..Tally::default() };
        tally.latency.record(Duration::from_micros(250));
        let runs = Run::all(&["fast", "no proxy"], vec![tally, Tally::default()]);
        let columns = [Column::Rate("req/s"), Column::P99, Column::RatioTo(&runs[0])];
        let expected = [
            "          req/s     p99  of fast",
            "fast      2,000  250 µs     1.00",
            "no proxy    0.0       -     0.00",
        ];
        assert_eq!(Table::of_runs("", &runs, &columns).to_string(), expected.join("\n"));
    }
}
