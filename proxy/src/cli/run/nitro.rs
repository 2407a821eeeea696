//! A real enclave, through nitro-cli.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use tokio::net::unix::pipe::Receiver;
use tokio::time::timeout;
use vestibule_image::{Image, least_memory_mib};

use super::allocator::{Allocator, Resources};
use super::args::Run;
use super::cid_lock::CidLock;
use super::launcher::Platform;
use crate::inputs::Inputs;
use crate::nitro_cli::{Enclave, NitroCli};

/// An enclave that has drained ends by itself, and nitro-cli fails on one that is just ending.
const ENDING_TIME: Duration = Duration::from_secs(1);

pub(super) struct Nitro<'a> {
    run: &'a Run,
    path: &'a Path,
    image: &'a Image,
    settings: &'a [u8],
    sysfs: PathBuf,
    nitro_cli: NitroCli,
    lock: CidLock,
    /// The enclave's id, and its process's pidfd, which turns readable as a pipe would.
    running: Option<(String, Receiver)>,
}

impl<'a> Nitro<'a> {
    pub(super) fn new(
        run: &'a Run,
        path: &'a Path,
        image: &'a Image,
        inputs: &'a Inputs,
    ) -> Result<Self, String> {
        let sysfs = run.simulated_parent.as_deref().unwrap_or(Path::new("/")).join("sys");
        // First, since a machine that is no parent lacks nitro-cli too.
        Allocator::read(&sysfs, 0)?;
        let nitro_cli = NitroCli::new(run.options.nitro_cli.clone());
        let lock =
            CidLock::take(run.simulated_parent.as_ref().unwrap_or(&nitro_cli.sockets), run.cid())?;
        let settings = inputs.settings.as_deref().unwrap_or_default();
        Ok(Self { run, path, image, settings, sysfs, nitro_cli, lock, running: None })
    }

    /// Takes over an enclave that a killed `run` has left with this image and these settings, or else starts one.
    async fn adopt_or_start(&mut self) -> Result<Enclave, String> {
        let path = self.path;
        let enclaves = self.nitro_cli.describe_enclaves().await?;
        let busy_cpus = enclaves.iter().map(|enclave| enclave.cpus).sum();
        let cid = self.run.cid();
        match enclaves.into_iter().find(|enclave| enclave.cid == cid) {
            Some(found) if found.is_running() && self.is_ours(&found) => {
                tracing::info!(cid, "adopting the enclave that is running");
                return Ok(found);
            }
            Some(Enclave { id, .. }) => {
                return Err(format!(
                    "the enclave {id:?} has CID {cid}, with another image or other settings: \
                     terminate it, or give another --cid"
                ));
            }
            None => {}
        }
        let least = least_memory_mib(path.metadata().map_err(|error| error.to_string())?.len());
        let Resources { memory_mib, cpus } = Allocator::read(&self.sysfs, busy_cpus)?.choose(
            least,
            self.run.memory,
            self.run.cpu_count,
        )?;
        let mut options: Vec<OsString> = vec!["--eif-path".into(), path.into()];
        let numbers =
            [("--enclave-cid", cid.into()), ("--cpu-count", cpus as u64), ("--memory", memory_mib)];
        for (option, number) in numbers {
            options.extend([option.into(), number.to_string().into()]);
        }
        for name in &self.run.options.enclave_name {
            options.extend(["--enclave-name".into(), name.into()]);
        }
        tracing::info!(cid, memory_mib, cpus, "launching the enclave");
        self.lock.remember(self.settings).map_err(|error| error.to_string())?;
        self.nitro_cli.run_enclave(&options).await
    }

    fn is_ours(&self, enclave: &Enclave) -> bool {
        let mut ours = self.image.measurements.iter();
        self.lock.remembers(self.settings)
            && ours.all(|(index, pcr)| {
                enclave.measurements.get(&format!("PCR{index}")) == Some(&pcr.to_string())
            })
    }
}

impl Platform for Nitro<'_> {
    async fn launch(&mut self) -> Result<(), String> {
        let Enclave { id, process, .. } = self.adopt_or_start().await?;
        let process = Pid::from_raw(process.max(0)).ok_or("nitro-cli has named no ProcessID")?;
        let watched = match pidfd_open(process, PidfdFlags::NONBLOCK) {
            // It has ended already.
            Err(rustix::io::Errno::SRCH) => return Ok(()),
            opened => opened.map_err(Into::into).and_then(Receiver::from_owned_fd_unchecked),
        };
        let watched =
            watched.map_err(|error| format!("cannot watch the enclave {id:?}: {error}"))?;
        tracing::info!(id, "the enclave runs");
        self.running = Some((id, watched));
        Ok(())
    }

    async fn ended(&mut self) -> Option<u8> {
        let (_, process) = self.running.as_ref()?;
        let _ = process.readable().await;
        // It is our child if we are a container's first process.
        let _ = waitid(WaitId::PidFd(process.as_fd()), WaitIdOptions::EXITED);
        self.running = None;
        None
    }

    async fn terminate(&mut self) -> Result<(), String> {
        let _ = timeout(ENDING_TIME, self.ended()).await;
        let Some((id, _)) = &self.running else { return Ok(()) };
        let terminated = self.nitro_cli.terminate_enclave(id).await;
        let has_ended = timeout(ENDING_TIME, self.ended()).await.is_ok();
        if has_ended { Ok(()) } else { terminated }
    }
}
