//! Runs as the rows of a table for the terminal.

use std::fmt;

use super::Run;
use crate::units::{grouped, time};

#[derive(Debug)]
pub(crate) struct Table<'a> {
    pub(crate) runs: &'a [Run],
    pub(crate) columns: &'a [Column<'a>],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Column<'a> {
    /// Successes a second, under this heading.
    Rate(&'a str),
    Mean,
    StandardDeviation,
    P50,
    P99,
    Max,
    /// The 99th percentile of the generator's own lag.
    Lag,
    Requests,
    Errors,
    Busy,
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
            Self::P99 => "p99",
            Self::Max => "max",
            Self::Lag => "own lag p99",
            Self::Requests => "requests",
            Self::Errors => "errors",
            Self::Busy => "503s",
            Self::RatioTo(base) => return format!("of {}", base.name),
        }
        .to_owned()
    }

    fn cell(self, run: &Run) -> Option<String> {
        let tally = &run.tally;
        let latency = Some(&tally.latency).filter(|times| times.count() > 0);
        Some(match self {
            Self::Rate(_) if tally.rate() < 100.0 => format!("{:.1}", tally.rate()),
            Self::Rate(_) => grouped(tally.rate().round()),
            Self::Mean => time(latency?.mean()),
            Self::StandardDeviation => time(latency?.standard_deviation()),
            Self::P50 => time(latency?.quantile(0.5)),
            Self::P99 => time(latency?.quantile(0.99)),
            Self::Max => time(latency?.quantile(1.0)),
            Self::Lag => time(tally.lag.quantile(0.99)),
            Self::Requests => grouped(tally.requests()),
            Self::Errors => grouped(tally.errors()),
            Self::Busy => grouped(tally.busy),
            Self::RatioTo(base) => format!("{:.2}", run.ratio_to(base)?),
        })
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = std::iter::once("").chain(self.runs.iter().map(|run| run.name));
        let width = names.clone().map(str::len).max().unwrap_or_default();
        let mut lines: Vec<_> = names.map(|name| format!("{name:width$}")).collect();
        for column in self.columns {
            let figures = self.runs.iter().map(|run| column.cell(run).unwrap_or("-".into()));
            let cells: Vec<_> = std::iter::once(column.heading()).chain(figures).collect();
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or_default();
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &format!("  {cell:>width$}");
            }
        }
        f.write_str(&lines.join("\n"))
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
        assert_eq!(Table { runs: &runs, columns: &columns }.to_string(), expected.join("\n"));
    }
}
