//! Counting a child's work with valgrind, on a machine without hardware counters.
//!
//! A child that is asked for its usage calls `getrusage`. Callgrind is told to write its counts to
//! a file at that call, so they are there by the time that the child answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::usage::Work;
use crate::error::{Context, Error};

/// With [`Work::CYCLES_PER_MISS`] and a cycle for each instruction, this is KCachegrind's estimate.
const CYCLES_PER_FIRST_LEVEL_MISS: f64 = 10.0;

/// Fixed, so that counts do not depend on the machine.
const CACHES: [&str; 3] = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=8388608,16,64"];

/// The counts of one process.
#[derive(Debug)]
pub(crate) struct Callgrind {
    folder: PathBuf,
    total: Work,
}

impl Callgrind {
    pub(crate) fn is_installed() -> bool {
        Command::new("valgrind").arg("--version").output().is_ok_and(|it| it.status.success())
    }

    pub(super) fn new(folder: PathBuf) -> Result<Self, Error> {
        fs::create_dir(&folder).cannot("make a folder for valgrind")?;
        Ok(Self { folder, total: Work::default() })
    }

    /// Runs `program` under callgrind. The caller adds its arguments.
    pub(super) fn command(&self, program: &Path) -> Command {
        let mut valgrind = Command::new("valgrind");
        let folder = self.folder.display().to_string().replace('%', "%%");
        valgrind
            .args(["--tool=callgrind", "--quiet", "--vgdb=no", "--cache-sim=yes"])
            .args(CACHES)
            .args(["--dump-before=getrusage", &format!("--callgrind-out-file={folder}/counts")])
            // Callgrind warns about the machine's cache, even when it has been given another.
            .arg(format!("--log-file={folder}/log"))
            .arg(program);
        valgrind
    }

    /// Adds what valgrind has said, since the cause may be there.
    pub(super) fn explain(&self, error: Error) -> Error {
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        Error::Unusable(format!("{error}, under valgrind\n{}", log.trim_end()))
    }

    /// The work up to the child's latest answer.
    pub(super) fn total(&mut self) -> Result<Work, Error> {
        const STEP: &str = "read valgrind's counts";
        let before = self.total;
        for entry in fs::read_dir(&self.folder).cannot(STEP)? {
            // Dumps are numbered. The other files are the log, and the dump at the exit.
            let file = entry.cannot(STEP)?.path();
            if file.extension().is_some() {
                let dump = String::from_utf8_lossy(&fs::read(&file).cannot(STEP)?).into_owned();
                let work = work_in(&dump).ok_or("a dump lacks its totals or cache events");
                self.total = self.total.zip(work.cannot(STEP)?, |a, b| a + b);
                fs::remove_file(file).cannot(STEP)?;
            }
        }
        if self.total == before {
            Err("valgrind wrote no dump").cannot(STEP)
        } else {
            Ok(self.total)
        }
    }
}

fn work_in(dump: &str) -> Option<Work> {
    let line = |key| Some(dump.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace());
    let events: Vec<_> = line("events:")?.collect();
    let totals: Vec<f64> = line("totals:")?.map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let sum = |names: &[&str]| -> Option<f64> {
        let columns = names.iter().map(|name| events.iter().position(|event| event == name));
        // The format leaves out zeros at the end of a line.
        columns.map(|column| Some(totals.get(column?).copied().unwrap_or(0.0))).sum()
    };
    let instructions = sum(&["Ir"])?;
    let cache_misses = sum(&["ILmr", "DLmr", "DLmw"])?;
    let stalls = CYCLES_PER_FIRST_LEVEL_MISS * sum(&["I1mr", "D1mr", "D1mw"])?
        + Work::CYCLES_PER_MISS * cache_misses;
    Some(Work { instructions, cache_misses, cycles: instructions + stalls })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_are_modelled_from_both_levels_of_misses() {
        let dump = "events: Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw\ntotals: 1000 9 9 1 2 4 1 2\n";
        let expected = Work { instructions: 1000.0, cache_misses: 3.0, cycles: 1370.0 };
        assert_eq!(work_in(dump), Some(expected));
    }

    #[test]
    fn a_dump_without_totals_or_without_the_caches_counts_nothing() {
        assert_eq!(work_in("events: Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw\n"), None);
        assert_eq!(work_in("events: Ir\ntotals: 1000\n"), None);
    }
}
