//! The files that a command writes.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;

use crate::error::{Context, Error};
use crate::report::{self, Report};

#[derive(Debug, Args)]
#[command(next_help_heading = "Files to write")]
pub(crate) struct Outputs {
    /// The figures
    #[arg(long, value_name = "FILE", value_parser = output)]
    json: Option<PathBuf>,
    /// The charts
    #[arg(long, value_name = "FILE", value_parser = output)]
    svg: Option<PathBuf>,
    /// One self-contained page, with the tables, the charts and the environment
    #[arg(long, value_name = "FILE", value_parser = output)]
    html: Option<PathBuf>,
    /// The tables, as a summary for a CI job
    #[arg(long, alias = "summary", value_name = "FILE", value_parser = output)]
    markdown: Option<PathBuf>,
}

impl Outputs {
    /// The extensions of the files that most commands write unasked.
    pub(crate) const USUAL: &[&str] = &["json", "svg", "html"];

    /// Writes the files that were asked for, and the rest of `always` as `vestibule-COMMAND.*`.
    pub(crate) fn save(
        &self,
        report: &Report,
        metrics: &impl Serialize,
        command: &str,
        always: &[&str],
    ) -> Result<(), Error> {
        for (extension, given, text) in [
            ("json", &self.json, report.json(metrics).cannot("encode the figures")?),
            ("svg", &self.svg, report.svg()),
            ("html", &self.html, report.html()),
            ("md", &self.markdown, report.markdown()),
        ] {
            let usual = PathBuf::from(format!("vestibule-{command}.{extension}"));
            if given.is_some() || always.contains(&extension) {
                report::save(given.as_ref().unwrap_or(&usual), text)?;
            }
        }
        Ok(())
    }
}

/// A file to write. A mistyped folder is refused now, before it can cost a whole run.
pub(crate) fn output(text: &str) -> Result<PathBuf, String> {
    let path = Path::new(text);
    match path.parent() {
        _ if text.is_empty() || text.ends_with('/') || path.is_dir() => {
            Err("expected the name of a file".into())
        }
        Some(folder) if !Path::new(".").join(folder).is_dir() => {
            Err(format!("there is no folder {}", folder.display()))
        }
        _ => Ok(path.into()),
    }
}
