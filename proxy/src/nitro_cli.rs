//! Runs nitro-cli so that nothing cuts it short.
//!
//! Each enclave belongs to a process that `run-enclave` left behind. That process exits, and so
//! terminates its enclave, if a client goes away during a request. Therefore a call:
//!
//! - is never killed, however long it takes;
//! - has a process group of its own, and ignores the signals that stop a service;
//! - writes to files in memory, since a pipe would break when the proxy exits;
//! - never runs beside another proxy's. An enclave's process serves one client at a time, and
//!   nitro-cli itself goes away if it is kept waiting for 3 s.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, WaitOptions, waitpgid};
use serde::Deserialize;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::logging::printable;

/// nitro-cli's own variable for its folder of sockets, and its default.
pub(crate) const SOCKETS_VARIABLE: &str = "NITRO_CLI_SOCKETS_PATH";
const SOCKETS: &str = "/run/nitro_enclaves";

/// An ignored signal stays ignored across `exec`. A lock that comes in as standard input moves to
/// a descriptor that nitro-cli leaves alone, so it is held until the call ends, even if we exit.
const SCRIPT: &str = r#"trap '' HUP INT QUIT ABRT TERM USR1 USR2; exec "$0" "$@" 3<&0 </dev/null"#;

/// After this long a call gets a warning, and a proxy that is stopping leaves it behind.
const SLOW_CALL: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(50);
const MAX_OUTPUT: u64 = 1024 * 1024;

pub(crate) struct NitroCli {
    program: PathBuf,
    /// Its folder of sockets, which proxies lock so that their calls never overlap.
    pub(crate) sockets: PathBuf,
    /// The last call, kept here so that it can be waited for when its future has been dropped.
    child: Option<Child>,
}

/// What `describe-enclaves` says of an enclave. `run-enclave` has no state and no measurements.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Enclave {
    pub(crate) enclave_name: Option<String>,
    #[serde(rename = "EnclaveID")]
    pub(crate) id: String,
    #[serde(rename = "EnclaveCID")]
    pub(crate) cid: u32,
    /// It lives just as long as the enclave.
    #[serde(rename = "ProcessID")]
    pub(crate) process: i32,
    #[serde(rename = "NumberOfCPUs")]
    pub(crate) cpus: usize,
    pub(crate) measurements: BTreeMap<String, String>,
    state: String,
}

impl Enclave {
    pub(crate) fn is_running(&self) -> bool {
        self.state == "RUNNING"
    }
}

impl NitroCli {
    pub(crate) fn new(program: PathBuf) -> Self {
        let sockets = std::env::var_os(SOCKETS_VARIABLE).map_or(SOCKETS.into(), PathBuf::from);
        Self { program, sockets, child: None }
    }

    /// Dropping the future leaves the call running.
    pub(crate) async fn describe_enclaves(&mut self) -> Result<Vec<Enclave>, String> {
        let lock = lock(&self.sockets).await;
        let listing = self.output(&["describe-enclaves".into()], lock).await?;
        serde_json::from_slice(&listing).map_err(|error| error.to_string())
    }

    /// `options` are those of `run-enclave`.
    pub(crate) async fn run_enclave(&mut self, options: &[OsString]) -> Result<Enclave, String> {
        // It stays with us, or the process that the call leaves behind would hold it for good.
        let _lock = lock(&self.sockets).await;
        let report = self.output(&[&["run-enclave".into()], options].concat(), None).await?;
        // Older versions print their progress on standard output too.
        let json = &report[report.iter().position(|&byte| byte == b'{').unwrap_or(0)..];
        serde_json::from_slice(json).map_err(|error| error.to_string())
    }

    pub(crate) async fn terminate_enclave(&mut self, id: &str) -> Result<(), String> {
        let lock = lock(&self.sockets).await;
        let args = ["terminate-enclave", "--enclave-id", id].map(OsString::from);
        self.output(&args, lock).await.map(drop)
    }

    async fn output(&mut self, args: &[OsString], lock: Option<File>) -> Result<Vec<u8>, String> {
        let program = self.program.clone();
        let mut call = pin!(self.call(args, lock));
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
    pub(crate) async fn finish(&mut self) {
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
    async fn call(
        &mut self,
        args: &[OsString],
        lock: Option<File>,
    ) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let stdout = File::from(memfd_create("stdout", MemfdFlags::CLOEXEC)?);
        let stderr = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).arg(&self.program).args(args).process_group(0);
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        command.stdin(lock.map_or(Stdio::null(), Stdio::from));
        let child = self.child.insert(command.spawn()?);
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let status = child.wait().await?;
        // `run-enclave` forks twice, and a container's first process inherits the middle one.
        let _ = group.map(|group| waitpgid(group, WaitOptions::NOHANG));
        Ok((status, contents(stdout)?, contents(stderr)?))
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
