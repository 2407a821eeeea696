//! Turns tallies into a table, JSON and a chart.

mod chart;
mod environment;
mod summary;
mod table;

use std::path::Path;

use serde::Serialize;

pub(crate) use self::chart::Chart;
pub(crate) use self::environment::{Environment, Place, cores};
pub(crate) use self::summary::Summary;
pub(crate) use self::table::{Column, Table};
use crate::console;
use crate::error::{Context, Error};
use crate::load::Tally;

/// One thing that was measured.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) name: &'static str,
    pub(crate) tally: Tally,
}

impl Run {
    pub(crate) fn all(names: &[&'static str], tallies: Vec<Tally>) -> Vec<Self> {
        names.iter().zip(tallies).map(|(name, tally)| Self { name, tally }).collect()
    }

    /// This run's rate as a multiple of `base`'s, if that has one.
    pub(crate) fn ratio_to(&self, base: &Self) -> Option<f64> {
        Some(self.tally.rate() / base.tally.rate()).filter(|ratio| ratio.is_finite())
    }

    /// The run's name as a JSON key.
    pub(crate) fn key(&self) -> String {
        self.name.to_ascii_lowercase().replace(' ', "_")
    }
}

/// Fails, with every reason, if any request did or if a run has nothing to show.
pub(crate) fn verdict(runs: &[Run]) -> Result<(), Error> {
    let complaints: Vec<_> = runs
        .iter()
        .filter(|run| run.tally.errors() > 0 || run.tally.latency.count() == 0)
        .map(|Run { name, tally }| {
            let reasons: Vec<_> = tally
                .failures
                .iter()
                .map(|(reason, count)| format!("{reason} ({count})"))
                .collect();
            match (tally.errors(), tally.requests()) {
                (0, requests) => format!("{name}: none of {requests} requests succeeded"),
                (errors, requests) => {
                    format!(
                        "{name}: {errors} of {requests} requests failed: {}",
                        reasons.join(", ")
                    )
                }
            }
        })
        .collect();
    if complaints.is_empty() { Ok(()) } else { Err(Error::Failed(complaints.join("; "))) }
}

pub(crate) fn save_json(path: &Path, figures: &impl Serialize) -> Result<(), Error> {
    save(path, serde_json::to_string_pretty(figures).cannot("encode the figures")? + "\n")
}

pub(crate) fn save(path: &Path, text: impl ToString) -> Result<(), Error> {
    std::fs::write(path, text.to_string()).cannot(format_args!("write {}", path.display()))?;
    console::note(format_args!("Wrote {}", path.display()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_was_only_turned_away_fails() {
        let runs = Run::all(&["plain"], vec![Tally { busy: 3, ..Tally::default() }]);
        assert_eq!(verdict(&runs).unwrap_err().to_string(), "plain: none of 3 requests succeeded");
    }
}
