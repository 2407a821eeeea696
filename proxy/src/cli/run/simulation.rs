//! A simulated enclave, as `run` sees its sandbox.

use std::fs::{self, File};
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use tokio::process::{Child, ChildStdin};
use tokio::time::{Instant, timeout, timeout_at};
use vestibule_manifest::LINK_PORT;
use vestibule_transport::SIMULATED_CID;

use super::args::{Role, Run};
use super::launcher::Platform;
use super::rootfs;
use crate::error::Error;

/// A program that has drained exits by itself.
const EXIT_TIME: Duration = Duration::from_secs(1);
/// After this long, a program with no runtime gets the advice that it would get at its end.
const SLOW_START: Duration = Duration::from_secs(10);

const ADVICE: &str = "unless an error above says why, it embeds enclave-runtime and has not opted in \
                      with `simulate_from_env()`, or it embeds nothing and needs --supervise";

pub(super) struct Simulation<'a> {
    dir: &'a Path,
    /// Keeps a second `run` out of the folder.
    _lock: File,
    /// When an earlier simulator wrote its policy.
    old_policy: Option<SystemTime>,
    is_supervised: bool,
    advise_at: Option<Instant>,
    sandbox: Option<Child>,
    /// The sandbox ends when this closes, so it cannot outlive us.
    input: Option<ChildStdin>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(run: &'a Run, is_supervised: bool) -> Result<Self, Error> {
        let dir = run.simulation().expect("a command requires --simulate");
        let unusable = |problem: String| Error::File { path: dir.to_owned(), problem };
        SocketAddr::from_pathname(dir.join(format!("{SIMULATED_CID}-{LINK_PORT}.sock")))
            .map_err(|_| unusable("this path is too long to hold Unix sockets".to_owned()))?;
        let lock = fs::create_dir_all(dir).and_then(|()| File::open(dir));
        let lock = lock.map_err(|error| unusable(error.to_string()))?;
        lock.try_lock().map_err(|_| unusable("another `run` uses this folder".to_owned()))?;
        let old_policy = policy_time(dir);
        Ok(Self {
            dir,
            _lock: lock,
            old_policy,
            is_supervised,
            advise_at: None,
            sandbox: None,
            input: None,
        })
    }

    fn advise(&mut self, how_long: &str) {
        if policy_time(self.dir) == self.old_policy {
            tracing::warn!("the program has started no simulated runtime {how_long}: {ADVICE}");
        }
    }
}

fn policy_time(dir: &Path) -> Option<SystemTime> {
    dir.join("policy.yaml").metadata().and_then(|file| file.modified()).ok()
}

impl Platform for Simulation<'_> {
    async fn launch(&mut self) -> Result<(), String> {
        let started = Role::Sandbox.command().and_then(|mut it| it.stdin(Stdio::piped()).spawn());
        self.input = self.sandbox.insert(started.map_err(|error| error.to_string())?).stdin.take();
        self.advise_at = (!self.is_supervised).then(|| Instant::now() + SLOW_START);
        Ok(())
    }

    async fn ended(&mut self) -> Option<u8> {
        if let Some(time) = self.advise_at {
            let is_slow = timeout_at(time, self.sandbox.as_mut()?.wait()).await.is_err();
            self.advise_at = None;
            self.advise(if is_slow { "so far" } else { "before its end" });
        }
        self.sandbox.as_mut()?.wait().await.ok()?.code()?.try_into().ok()
    }

    async fn terminate(&mut self) -> Result<(), String> {
        self.advise_at = None;
        let _ = timeout(EXIT_TIME, self.ended()).await;
        self.input = None;
        self.ended().await;
        Ok(())
    }
}

/// Removes what a killed enclave leaves in the folder. Its root and its policy stay.
impl Drop for Simulation<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.dir.join(rootfs::MOUNT_POINT));
        let files = fs::read_dir(self.dir).into_iter().flatten().flatten().map(|file| file.path());
        let is_socket = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(&format!("{SIMULATED_CID}-")) && name.ends_with(".sock")
        };
        files.filter(|path| is_socket(path) && self.sandbox.is_some()).for_each(|path| {
            let _ = fs::remove_file(path);
        });
    }
}
