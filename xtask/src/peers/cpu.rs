//! Which core each side runs on, and how much CPU time its processes have used.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use test_support::process::Process;

/// The clients run here too.
pub(super) const PARENT_CORE: &str = "0";
pub(super) const ENCLAVE_CORE: &str = "1";

pub(super) fn pinned(core: &str, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program.as_ref());
    command
}

/// The CPU clocks of some processes and their descendants. They count threads that have ended too.
pub(super) struct CpuClocks(Vec<ClockId>);

impl CpuClocks {
    pub(super) fn of<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<Self> {
        let mut pending = Vec::from_iter(processes.into_iter().map(|it| it.id().cast_signed()));
        let mut clocks = Vec::new();
        while let Some(pid) = pending.pop() {
            let clock = clock_getcpuclockid(Pid::from_raw(pid));
            clocks.push(clock.with_context(|| format!("process {pid} has no CPU clock"))?);
            pending.extend(children(pid)?);
        }
        Ok(Self(clocks))
    }

    pub(super) fn read(&self) -> Result<Duration> {
        let times = self.0.iter().map(|clock| clock.now().map(Duration::from));
        times.sum::<Result<_, _>>().context("a process ended while it was measured")
    }
}

fn children(pid: i32) -> Result<Vec<i32>> {
    let mut children = Vec::new();
    for task in std::fs::read_dir(format!("/proc/{pid}/task"))? {
        let task = task?.path();
        let listed = match std::fs::read_to_string(task.join("children")) {
            // The thread has ended since it was listed.
            Err(_) if !task.exists() => continue,
            listed => listed.with_context(|| format!("cannot list the children of {pid}"))?,
        };
        for child in listed.split_whitespace() {
            children.push(child.parse()?);
        }
    }
    Ok(children)
}
