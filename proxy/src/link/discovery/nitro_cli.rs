//! Runs `nitro-cli describe-enclaves` so that nothing cuts it short.
//!
//! Each enclave belongs to a process that `run-enclave` left behind. That process exits, and so
//! terminates its enclave, if a client goes away during a request. Therefore a call:
//!
//! - is never killed, however long it takes;
//! - has a process group of its own, and ignores the signals that stop a service;
//! - writes to files in memory, since a pipe would break when the proxy exits;
//! - never runs beside another proxy's. An enclave's process serves one client at a time, and
//!   nitro-cli itself goes away if it is kept waiting for 3 s.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::logging::printable;

/// An ignored signal stays ignored across `exec`. The lock comes in as standard input, and moves to
/// a descriptor that nitro-cli leaves alone, so it is held until the call ends, even if we exit.
const SCRIPT: &str =
    r#"trap '' HUP INT QUIT ABRT TERM USR1 USR2; exec "$0" describe-enclaves 3<&0 </dev/null"#;

/// After this long a call gets a warning, and a proxy that is stopping leaves it behind.
const SLOW_CALL: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(50);
const MAX_OUTPUT: u64 = 1024 * 1024;

pub(super) struct NitroCli {
    program: PathBuf,
    /// Its folder of sockets, which proxies lock so that their calls never overlap.
    sockets: PathBuf,
    /// The last call, kept here so that it can be waited for when its future has been dropped.
    child: Option<Child>,
}

impl NitroCli {
    pub(super) fn new(program: PathBuf, sockets: PathBuf) -> Self {
        Self { program, sockets, child: None }
    }

    /// The JSON that it prints. Dropping the future leaves the call running.
    pub(super) async fn describe_enclaves(&mut self) -> Result<Vec<u8>, String> {
        let program = self.program.clone();
        let lock = lock(&self.sockets).await;
        let mut call = pin!(self.call(lock));
        let output = match timeout(SLOW_CALL, &mut call).await {
            Ok(output) => output,
            Err(_) => {
                tracing::warn!(
                    "{program:?} has not answered in {SLOW_CALL:?}, and the proxy keeps waiting: \
                     to kill it could terminate an enclave"
                );
                call.await
            }
        };
        match output.map_err(|error| format!("cannot run {program:?}: {error}"))? {
            (status, listing, _) if status.success() => Ok(listing),
            (status, _, errors) => {
                Err(format!("{program:?} failed ({status}): {}", printable(&errors)))
            }
        }
    }

    /// Waits a while for a call that is under way. If the proxy is a container's first process, its
    /// exit kills all the others.
    pub(super) async fn finish(&mut self) {
        if let Some(child) = &mut self.child
            && matches!(child.try_wait(), Ok(None))
        {
            tracing::info!(pid = child.id(), "waiting for nitro-cli to finish");
            if timeout(SLOW_CALL, child.wait()).await.is_err() {
                tracing::warn!(pid = child.id(), "nitro-cli is left running: do not kill it");
            }
        }
    }

    /// The exit status, standard output and standard error.
    async fn call(&mut self, lock: Option<File>) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let stdout = File::from(memfd_create("stdout", MemfdFlags::CLOEXEC)?);
        let stderr = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).arg(&self.program).process_group(0);
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        command.stdin(lock.map_or(Stdio::null(), Stdio::from));
        let child = self.child.insert(command.spawn()?);
        Ok((child.wait().await?, contents(stdout)?, contents(stderr)?))
    }
}

/// Waits for the folder's lock. There is none if the folder cannot be opened or locked at all.
async fn lock(folder: &Path) -> Option<File> {
    let file = File::open(folder).ok()?;
    let mut warn_at = Some(Instant::now() + SLOW_CALL);
    loop {
        match file.try_lock() {
            Ok(()) => return Some(file),
            Err(TryLockError::WouldBlock) => sleep(LOCK_RETRY).await,
            Err(TryLockError::Error(_)) => return None,
        }
        if warn_at.take_if(|time| *time <= Instant::now()).is_some() {
            tracing::warn!(
                "another process has held the lock on {folder:?} for {SLOW_CALL:?}, and the proxy \
                 keeps waiting: `lslocks` names it. If that is nitro-cli, do not kill it"
            );
        }
    }
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(bytes)
}
