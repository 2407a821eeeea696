//! A command's results, as a [`Report`] of tables and charts that can be written in any format.

mod environment;
mod html;
mod markdown;
mod run;
mod summary;
mod table;

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use vestibule_measure::chart::{self, Chart};

pub(crate) use self::environment::{Environment, Platform, cores};
pub(crate) use self::html::page;
pub(crate) use self::run::{Run, check, key, latency_chart, problem};
pub(crate) use self::summary::Summary;
pub(crate) use self::table::{Column, Table};
use crate::console;
use crate::error::{Context, Error};

/// Saved results are usually tens of KiB.
const MAX_SAVED_LEN: u64 = 64 << 20;

/// Results. They display as text for the terminal, without their title and charts.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Report {
    title: String,
    environment: Environment,
    blocks: Vec<Block>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Block {
    Heading(String),
    Text(String),
    /// What the reader came for, in a sentence.
    Finding(String),
    /// A reason to distrust the figures.
    Warning(String),
    Table(Table),
    Chart(Chart),
}

impl Report {
    /// Starts a report, and tells the user what is about to be measured.
    pub(crate) fn begin(title: String, environment: Environment) -> Self {
        console::note(&title);
        Self { title, environment, blocks: Vec::new() }
    }

    pub(crate) fn add(&mut self, block: Block) {
        self.blocks.push(block);
    }

    /// Says so if the generator was the limit in any of `runs`.
    pub(crate) fn warn_of_limits<'a>(&mut self, runs: impl IntoIterator<Item = &'a Run>) {
        let mut limited =
            runs.into_iter().filter_map(|run| Some((&run.name, run.tally.generator_limit()?)));
        if let Some((name, reason)) = limited.next() {
            let names = limited.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            let others = if names.is_empty() { names } else { format!(" It was for {names} too.") };
            self.add(Block::Warning(format!(
                "The generator was the limit for {name}: {reason}.{others} \
                 The server may do better than this shows; try more cores and --threads."
            )));
        }
    }

    pub(crate) fn svg(&self) -> String {
        let charts = self.blocks.iter().filter_map(|block| match block {
            Block::Chart(chart) => Some(chart),
            _ => None,
        });
        let caption = self.environment.to_string();
        chart::sheet(&self.title, &caption, &Vec::from_iter(charts)).to_string()
    }

    pub(crate) fn html(&self) -> String {
        page(std::slice::from_ref(self)).to_string()
    }

    pub(crate) fn markdown(&self) -> String {
        fmt::from_fn(|f| markdown::write(f, self)).to_string()
    }

    /// An object with the environment, the keys of `metrics`, and this report for [`Self::load`].
    pub(crate) fn json(&self, metrics: &impl Serialize) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Metrics<'a, T> {
            environment: &'a Environment,
            #[serde(flatten)]
            metrics: T,
        }
        let metrics = Metrics { environment: &self.environment, metrics };
        let metrics = serde_json::to_string_pretty(&metrics)?;
        // The report stays on one line: its charts' points would bury the figures.
        let report = serde_json::to_string(self)?;
        let open = metrics.trim_end_matches('}').trim_end();
        Ok(format!("{open},\n  \"report\": {report}\n}}\n"))
    }

    /// Reads the report out of a file that [`Self::json`] made.
    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Saved {
            report: Report,
        }
        let step = format!("read a report from {}", path.display());
        let text = vestibule_manifest::file::read_text(path, MAX_SAVED_LEN).cannot(&step)?;
        Ok(serde_json::from_str::<Saved>(text.trim_start_matches('\u{feff}')).cannot(&step)?.report)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for block in &self.blocks {
            match block {
                Block::Heading(text) => writeln!(f, "\n== {text}")?,
                Block::Text(text) | Block::Finding(text) | Block::Warning(text) => {
                    writeln!(f, "\n{text}")?;
                }
                Block::Table(table) => writeln!(f, "\n{table}")?,
                Block::Chart(_) => {}
            }
        }
        write!(f, "\n{}", self.environment)
    }
}

pub(crate) fn save(path: &Path, text: impl ToString) -> Result<(), Error> {
    std::fs::write(path, text.to_string()).cannot(format_args!("write {}", path.display()))?;
    console::note(format_args!("Wrote {}", path.display()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Tally;

    #[test]
    fn a_saturated_generator_gets_a_warning() {
        let elapsed = std::time::Duration::from_secs(1);
        let tally = Tally { cpu: elapsed, elapsed, ..Tally::default() };
        let mut report = Report::begin("".into(), Environment::here(Platform::Unstated, 1, None));
        report.warn_of_limits([&Run::new("GET", tally)]);
        assert!(report.to_string().contains("The generator was the limit for GET"), "{report}");
    }
}
