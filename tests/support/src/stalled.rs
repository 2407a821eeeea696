//! A full pipe that nobody reads, for a program's output.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use anyhow::Result;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use tempfile::TempDir;

use crate::process::{Process, shell};

/// Every write to it blocks, for as long as this lives.
#[derive(Debug)]
pub struct StalledPipe {
    dir: TempDir,
    _reader: File,
}

impl StalledPipe {
    /// Makes the pipe, and fills it.
    pub fn new() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("pipe");
        mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut pipe = File::from(open(&path, flags, Mode::empty())?);
        while pipe.write(&[b'\n'; 4096]).is_ok() {}
        Ok(Self { dir, _reader: pipe })
    }

    /// Starts a command's program and arguments, with standard output and error on the pipe.
    pub fn spawn(&self, command: &Command) -> Result<Process> {
        let mut shell = shell(r#"exec "$@" >"$0" 2>&1"#);
        shell.arg(self.dir.path().join("pipe")).arg(command.get_program()).args(command.get_args());
        shell.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        Process::spawn(&mut shell)
    }
}
