//! One parent and its enclave.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use test_support::client::get;
use test_support::process::{Process, Signal, output, wait_for};

use super::tap::{self, Tampering};
use super::{ADMIN_PORT, Fleet, NOTICE_TIME, PROGRAM, address, proxy_options};

pub(super) struct Member {
    host: u8,
    pub(super) enclave: Process,
    pub(super) proxy: Process,
    create_keys: Command,
    state_file: PathBuf,
    /// The parent's view of VSOCK, in which the tap stands for the enclave.
    _parent_dir: TempDir,
}

impl Member {
    pub(super) fn start(fleet: &Fleet, host: u8) -> Result<Self> {
        Self::start_as(fleet, host, "", Tampering::None)
    }

    /// `pcrs` replace the enclave's own.
    pub(super) fn start_as(
        fleet: &Fleet,
        host: u8,
        pcrs: &str,
        tampering: Tampering,
    ) -> Result<Self> {
        let parent_dir = tempfile::tempdir()?;
        let manifest = fleet.file("enclaver.yaml");
        let state_file = parent_dir.path().join("state");
        let mut enclave = Command::new(fleet.built.path("vestibule-init")?);
        enclave.arg("--manifest").arg(&manifest).arg("--simulate").arg(fleet.dir.path());
        enclave.args(["--cid", &host.to_string(), "--workers", "1", "--", "sh", "-c", PROGRAM]);
        enclave.arg("sh").args(&fleet.nginx).env("STATE", &state_file);
        let enclave = Process::spawn(enclave.env("VESTIBULE_SIMULATED_PCRS", pcrs))?;

        let near = parent_dir.path().join("16-17010.sock");
        let far = fleet.file(&format!("{host}-17010.sock"));
        tap::start(&near, far, &fleet.recording, tampering)?;
        let parents_command = |subcommand: Option<&str>| -> Result<_> {
            let mut command = Command::new(fleet.built.path("vestibule-proxy")?);
            command.args(subcommand).arg("--simulate").arg(parent_dir.path());
            Ok(command)
        };
        let mut proxy = parents_command(None)?;
        proxy.arg("--manifest").arg(&manifest).args(proxy_options(host));
        let proxy = Process::start(proxy.arg(format!("--drain-delay={NOTICE_TIME:?}")))?;
        let create_keys = parents_command(Some("create-keys"))?;
        Ok(Self { host, enclave, proxy, create_keys, state_file, _parent_dir: parent_dir })
    }

    pub(super) fn create_keys(&mut self) -> Result<()> {
        wait_for("a link", || self.proxy.log().contains("linked").then_some(()))
            .with_context(|| self.enclave.log())?;
        output(&mut self.create_keys).map(drop)
    }

    pub(super) fn is_ready(&self) -> bool {
        get(address(self.host, ADMIN_PORT), "/readyz").is_ok_and(|reply| reply.status == 200)
    }

    pub(super) fn wait_until_ready(&self) -> Result<()> {
        wait_for("a member to be ready", || self.is_ready().then_some(()))
            .with_context(|| format!("{}\n{}", self.proxy.log(), self.enclave.log()))
    }

    /// Drains the proxy, and then kills the enclave, as `nitro-cli terminate-enclave` would.
    pub(super) fn restart(mut self, fleet: &Fleet) -> Result<Self> {
        self.proxy.signal(Signal::TERM)?;
        ensure!(self.proxy.wait()?.success(), "a proxy failed: {}", self.proxy.log());
        let host = self.host;
        drop(self);
        let successor = Self::start(fleet, host)?;
        successor.wait_until_ready()?;
        Ok(successor)
    }

    /// The app's state, if the program in this enclave has got it.
    pub(super) fn state(&self) -> Option<Vec<u8>> {
        let status = fs::read(self.state_file.with_extension("status")).ok()?;
        fs::read(&self.state_file).ok().filter(|_| status == b"200")
    }
}
