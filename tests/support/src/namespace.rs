//! A network and names of a task's own, so that it can play remote hosts and reach nothing real.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change, unmount,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::process::{output, shell};

/// After [`enter`], every address in this range is the task's own, and none counts as loopback.
const REMOTE_ADDRESSES: &str = "192.0.2.0/24";

/// Moves this thread, and every thread and process that it starts from now on, into new network
/// and mount namespaces.
///
/// They have loopback and 192.0.2.0/24, and no other route. `/etc/hosts` holds `localhost` and
/// `hosts`, and other names are asked of 127.0.0.1, where nothing answers unless the task does.
///
/// It needs iproute2. Without root, it must be called before the process has a second thread.
/// Build first: cargo cannot download from in there.
pub fn enter(hosts: &str) -> Result<()> {
    unshare().context("cannot make namespaces (that needs root, or user namespaces)")?;
    // Or the mounts below would show on the machine.
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;

    // Nothing can be mounted over a deleted file, so these live on in a file system with no name.
    let dir = tempfile::tempdir()?;
    mount("tmpfs", dir.path(), "tmpfs", MountFlags::empty(), None)?;
    for (name, contents) in [
        ("hosts", format!("127.0.0.1 localhost\n{hosts}\n").as_str()),
        ("resolv.conf", "nameserver 127.0.0.1\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ] {
        fs::write(dir.path().join(name), contents)?;
        mount_bind(dir.path().join(name), format!("/etc/{name}"))
            .with_context(|| format!("cannot cover /etc/{name}"))?;
    }
    unmount(dir.path(), UnmountFlags::DETACH)?;

    let script = format!(
        "PATH=$PATH:/usr/sbin; ip link set lo up; ip address add {REMOTE_ADDRESSES} dev lo"
    );
    output(&mut shell(&script)).map(drop)
}

#[allow(unsafe_code)]
fn unshare() -> Result<()> {
    let user = geteuid();
    let group = getegid();
    let mut flags = UnshareFlags::NEWNET | UnshareFlags::NEWNS;
    flags.set(UnshareFlags::NEWUSER, !user.is_root());
    // SAFETY: only `FILES` is unsound, and the descriptor table stays shared.
    unsafe { unshare_unsafe(flags) }?;
    if !user.is_root() {
        fs::write("/proc/self/uid_map", format!("0 {} 1", user.as_raw()))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", group.as_raw()))?;
    }
    Ok(())
}

/// Runs `work` on the network of the process `id`. Sockets that it opens stay there.
pub fn on_network_of<T: Send>(id: u32, work: impl FnOnce() -> T + Send) -> Result<T> {
    let network = File::open(format!("/proc/{id}/ns/net"))?;
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(work())
        });
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A command that has the network and the mounts of the process `id`, and no variable but `PATH`.
pub fn command_beside(id: u32, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--net", "--mount", "--target", &id.to_string()]).arg(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}
