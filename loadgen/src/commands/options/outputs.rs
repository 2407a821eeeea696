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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Svg,
    Html,
    Markdown,
}

impl Format {
    pub(crate) const USUAL: &[Self] = &[Self::Json, Self::Svg, Self::Html];
}

impl Outputs {
    /// Writes the files that were asked for, and the rest of `always` as `vestibule-COMMAND.*`.
    pub(crate) fn save(
        &self,
        report: &Report,
        metrics: &impl Serialize,
        command: &str,
        always: &[Format],
    ) -> Result<(), Error> {
        let json = report.json(metrics).cannot("encode the figures")?;
        for (format, given, extension, text) in [
            (Format::Json, &self.json, "json", json),
            (Format::Svg, &self.svg, "svg", report.svg()),
            (Format::Html, &self.html, "html", report.html()),
            (Format::Markdown, &self.markdown, "md", report.markdown()),
        ] {
            let usual =
                always.contains(&format).then(|| format!("vestibule-{command}.{extension}"));
            if let Some(path) = given.clone().or(usual.map(PathBuf::from)) {
                report::save(&path, text)?;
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
