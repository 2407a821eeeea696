//! A PostgreSQL on 127.0.0.1:5432, for a test that has [a network of its own](crate::namespace).

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::geteuid;
use tempfile::TempDir;

use crate::process::{Process, Signal, output};

const NOBODY: u32 = 65_534;

/// A running server, which trusts every client.
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    _dir: TempDir,
}

impl Postgres {
    /// Starts one whose superuser is `user`, with `databases` beside `postgres`.
    pub fn start(user: &str, databases: &[&str]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        fs::set_permissions(&dir, Permissions::from_mode(0o777))?;
        let installed = fs::read_dir("/usr/lib/postgresql")?.next().context("no PostgreSQL")??;
        let command = |program: &str| {
            let mut command = Command::new(installed.path().join("bin").join(program));
            if geteuid().is_root() {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&dir).env_clear();
            command
        };
        output(command("initdb").args([
            "--no-sync",
            "-E",
            "UTF8",
            "-A",
            "trust",
            "-U",
            user,
            "data",
        ]))?;
        let process = Process::spawn(command("postgres").args(["-D", "data", "-F", "-k", ""]))?;
        process.wait_for_log("ready to accept connections")?;
        for database in databases {
            output(command("createdb").args(["-h", "127.0.0.1", "-U", user, database]))?;
        }
        Ok(Self { process, _dir: dir })
    }
}

impl Drop for Postgres {
    /// After a SIGKILL its workers would stay.
    fn drop(&mut self) {
        let _ = self.process.signal(Signal::QUIT).and_then(|()| self.process.wait());
    }
}
