//! Making sure that the network and the files that the supervisor sets up are not a machine's.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{getegid, geteuid};
use vestibule_transport::lab;

use super::cli::Cli;
use super::{Context, sys};
use crate::app::BoxError;

const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n";
/// Through this, a program would ask the machine's own resolver.
const NAME_CACHE: &str = "/var/run/nscd";

/// Proof that the network is ours to change.
pub(super) enum Isolation {
    /// An enclave, or a guest of the lab.
    OwnMachine,
    Namespaces,
}

impl Isolation {
    pub(super) fn enter(cli: &Cli) -> Result<Self, BoxError> {
        match (&cli.simulate, &cli.lab) {
            (None, None) => crate::prepare()?,
            (None, Some(_)) => lab::require_guest()?,
            (Some(_), _) => {
                unshare().cannot("make namespaces (simulation needs root, or user namespaces)")?;
                return Ok(Self::Namespaces);
            }
        }
        Ok(Self::OwnMachine)
    }

    /// Has programs ask `resolv_conf`'s server about every name but `localhost`.
    pub(super) fn set_resolver(&self, resolv_conf: &str) -> io::Result<()> {
        if let Self::OwnMachine = self {
            fs::create_dir_all("/etc")?;
            // It may be a link to nowhere.
            let _ = fs::remove_file("/etc/resolv.conf");
            return fs::write("/etc/resolv.conf", resolv_conf);
        }
        cover("/etc/resolv.conf", resolv_conf)?;
        if Path::new("/etc/hosts").exists() {
            cover("/etc/hosts", HOSTS)?;
        }
        if let Ok(services) = fs::read_to_string("/etc/nsswitch.conf") {
            let others = services.lines().filter(|line| !line.trim_start().starts_with("hosts"));
            let lines: Vec<_> = others.chain(["hosts: files dns\n"]).collect();
            cover("/etc/nsswitch.conf", &lines.join("\n"))?;
        }
        if Path::new(NAME_CACHE).is_dir() {
            mount("tmpfs", NAME_CACHE, "tmpfs", MountFlags::empty(), None)?;
        }
        Ok(())
    }
}

fn unshare() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid().as_raw());
    sys::unshare(!user.is_root())?;
    if !user.is_root() {
        // The program stays who it was. As root it would try to change to users that are not mapped.
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    }
    // Or our mounts would show on the machine.
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    crate::sys::bring_up("lo")
}

/// Shows `contents` in place of a file, in this namespace only.
fn cover(path: &str, contents: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    file.write_all(contents.as_bytes())?;
    Ok(mount_bind(file.path(), path)?)
}
