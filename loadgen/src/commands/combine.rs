//! `report`: the saved results of other commands, on one page.

use std::path::PathBuf;

use clap::Args;

use super::options;
use crate::error::Error;
use crate::report::{self, Report};

#[derive(Debug, Args)]
pub(crate) struct Combine {
    /// Files that --json wrote
    #[arg(value_name = "JSON", required = true)]
    results: Vec<PathBuf>,
    /// Write the page here
    #[arg(long, value_name = "FILE", default_value = "vestibule-report.html")]
    #[arg(value_parser = options::output)]
    html: PathBuf,
}

impl Combine {
    pub(crate) fn run(self) -> Result<(), Error> {
        let reports = self.results.iter().map(|path| Report::load(path));
        report::save(&self.html, report::page(&reports.collect::<Result<Vec<_>, _>>()?))
    }
}
