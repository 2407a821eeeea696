//! A parent and an enclave, joined by virtio VSOCK, and what their consoles say.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use test_support::process::{Process, Signal, wait_for};

use super::guest::{self, PASSED};
use super::initramfs::Initramfs;
use super::{Lab, tools};

/// In the order in which they load.
pub(super) const VSOCK_MODULES: [&str; 3] =
    ["vsock", "vmw_vsock_virtio_transport_common", "vmw_vsock_virtio_transport"];

/// Between two guests, the daemon stalls on any larger write.
pub(super) const WRITE_CAP: &str = "3732";

/// A guest prints `evidence NAME HEX` to hand a file to the host.
const EVIDENCE: &str = "evidence";

const CONSOLE_TIMEOUT: Duration = Duration::from_secs(300);
const BACKLOG: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Parent = 3,
    Enclave = 16,
}

/// Dropping it stops both guests.
pub(super) struct Pair {
    guests: Vec<Child>,
    /// A line of a console, or `None` at its end.
    printed: Vec<(Side, Option<String>)>,
    consoles: Receiver<(Side, Option<String>)>,
    sender: SyncSender<(Side, Option<String>)>,
    _daemon: Process,
    dir: TempDir,
}

impl Pair {
    pub(super) fn new() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let mut daemon = Command::new(tools::vsock_daemon()?);
        for cid in [Side::Parent as u32, Side::Enclave as u32] {
            daemon.arg(format!("--vm=guest-cid={cid},socket={cid}.sock,uds-path={cid}.vsock"));
        }
        let _daemon = Process::spawn(daemon.current_dir(&dir))?;
        let (sender, consoles) = mpsc::sync_channel(BACKLOG);
        Ok(Self { guests: Vec::new(), printed: Vec::new(), consoles, sender, _daemon, dir })
    }

    /// Boots an ordinary guest that runs `script`, with `WRITE_CAP` set. An enclave has 512 MiB.
    pub(super) fn boot_script(
        &mut self,
        side: Side,
        lab: &Lab,
        mut files: Initramfs,
        script: &str,
    ) -> Result<()> {
        let memory = if side == Side::Enclave { "512M" } else { "1G" };
        VSOCK_MODULES.iter().try_for_each(|module| files.add_module(lab, module))?;
        let mut qemu = guest::qemu(lab, &files.pack(&format!("WRITE_CAP={WRITE_CAP}\n{script}"))?)?;
        qemu.args(["-M", "q35,memory-backend=memory", "-m", memory]);
        qemu.args(["-object", &format!("memory-backend-memfd,id=memory,size={memory},share=on")]);
        self.boot(side, qemu.args(["-device", "vhost-user-vsock-pci,chardev=vsock"]))?;
        // QEMU has read the files by the time the script speaks.
        self.wait_for(side, "==")
    }

    /// Boots any guest whose VSOCK device uses the character device `vsock`.
    pub(super) fn boot(&mut self, side: Side, qemu: &mut Command) -> Result<()> {
        let socket = self.dir.path().join(format!("{}.sock", side as u32));
        wait_for("the VSOCK daemon", || socket.exists().then_some(()))?;
        qemu.arg("-chardev").arg(format!("socket,id=vsock,path={}", socket.display()));
        let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let console = BufReader::new(guest.stdout.take().context("no console")?);
        self.guests.push(guest);
        let sender = self.sender.clone();
        std::thread::spawn(move || {
            let lines = console.split(b'\n').map_while(Result::ok);
            let lines =
                lines.map(|line| Some(String::from_utf8_lossy(&line).trim_end().to_owned()));
            lines.chain([None]).try_for_each(|line| sender.send((side, line)))
        });
        Ok(())
    }

    /// Shows both consoles until `side` has printed a line with `text` in it.
    pub(super) fn wait_for(&mut self, side: Side, text: &str) -> Result<()> {
        self.read_until(side, |line| line.is_some_and(|line| line.contains(text)))
            .with_context(|| format!("the {side:?} never printed {text:?}"))
    }

    /// Shows both consoles until `side` has stopped by itself.
    pub(super) fn wait_for_stop(&mut self, side: Side) -> Result<()> {
        self.read_until(side, |line| line.is_none())
            .with_context(|| format!("the {side:?} did not stop"))
    }

    /// What `side` has printed so far.
    pub(super) fn lines(&self, side: Side) -> impl Iterator<Item = &str> {
        self.printed.iter().filter(move |it| it.0 == side).filter_map(|(_, line)| line.as_deref())
    }

    /// A file that the parent handed over.
    pub(super) fn evidence(&self, name: &str) -> Result<Vec<u8>> {
        let prefix = format!("{EVIDENCE} {name} ");
        let digits = self.lines(Side::Parent).find_map(|line| line.strip_prefix(&prefix));
        Ok(hex::decode(digits.with_context(|| format!("the parent handed over no {name}"))?)?)
    }

    fn read_until(&mut self, side: Side, is_awaited: impl Fn(Option<&str>) -> bool) -> Result<()> {
        let deadline = Instant::now() + CONSOLE_TIMEOUT;
        for index in 0.. {
            if index == self.printed.len() {
                let next = self.consoles.recv_timeout(deadline - Instant::now())?;
                show(&next);
                self.printed.push(next);
            }
            let (from, line) = &self.printed[index];
            if *from == side && is_awaited(line.as_deref()) {
                break;
            }
            if line.is_none() && (*from == side || !self.lines(*from).any(|line| line == PASSED)) {
                bail!("the {from:?} stopped");
            }
        }
        Ok(())
    }
}

fn show((side, line): &(Side, Option<String>)) {
    let is_for_people = |line: &&str| *line != PASSED && !line.starts_with(EVIDENCE);
    if let Some(line) = line.as_deref().filter(is_for_people) {
        println!("{:<7} | {line}", format!("{side:?}").to_lowercase());
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        for guest in &mut self.guests {
            // The child is `timeout`, which passes this signal on and could not pass on a kill.
            let _ = kill_process(Pid::from_child(guest), Signal::TERM);
            let _ = guest.wait();
        }
    }
}
