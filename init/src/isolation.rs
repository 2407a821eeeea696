//! Making sure that the network and the files that the supervisor sets up are not a machine's.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use enclave_runtime::supervisor::prepare_enclave;
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Resource, Rlimit, setrlimit};
use vestibule_manifest::simulation;
use vestibule_manifest::supervisor::Options;
use vestibule_transport::isolation::{bring_up, unshare};
use vestibule_transport::lab;

use crate::error::{BoxError, cannot};

const NSM: &str = "/dev/nsm";
const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n";
/// Through this, a program would ask the machine's own resolver.
const NAME_CACHE: &str = "/var/run/nscd";
const RESOLV_CONF: &str = "/etc/resolv.conf";

/// Each belongs to a network namespace.
const NETWORK_SETTINGS: [(&str, &str); 3] = [
    // Linux 4.14 queues 128 new connections, and a burst past that waits a second.
    ("core/somaxconn", "4096"),
    // Each client costs a loopback port. Resting each for a minute would allow 470 clients a second.
    ("ipv4/tcp_tw_reuse", "1"),
    // As in a container, a program that is not root may listen on port 80.
    ("ipv4/ip_unprivileged_port_start", "0"),
];
/// The most that the kernel allows. Its default of 4,096 is too few for the runtime's limits.
const DESCRIPTORS: u64 = 1 << 20;

/// Proof that the network is ours to change.
pub(crate) enum Isolation {
    /// An enclave, or a guest of the lab.
    OwnMachine,
    /// Namespaces, among the machine's files.
    Namespaces,
    /// Namespaces, among the files of an image that `vestibule-proxy run` simulates.
    SimulatedImage,
}

impl Isolation {
    pub(crate) fn enter(cli: &Options) -> Result<Self, BoxError> {
        let isolation = match (&cli.simulate, &cli.lab) {
            (None, None) => {
                prepare_enclave()?;
                if cli.confines_program() {
                    // The driver opens it to all, and it signs whatever it is asked to.
                    fs::set_permissions(NSM, Permissions::from_mode(0o600))
                        .map_err(cannot(format_args!("close {NSM} to --user")))?;
                }
                Self::OwnMachine
            }
            (None, Some(_)) => {
                lab::require_guest()?;
                bring_up("lo").map_err(cannot("bring loopback up"))?;
                Self::OwnMachine
            }
            (Some(_), _) => {
                unshare(false, None).and_then(|()| bring_up("lo")).map_err(cannot(
                    "make namespaces (simulation needs root, or user namespaces)",
                ))?;
                if std::env::var_os(simulation::IMAGE_VARIABLE).is_some() {
                    Self::SimulatedImage
                } else {
                    hide_name_services().map_err(cannot("hide the machine's name services"))?;
                    Self::Namespaces
                }
            }
        };
        isolation.raise_limits();
        Ok(isolation)
    }

    /// Has programs ask `resolv_conf`'s server about every name that /etc/hosts lacks.
    pub(crate) fn set_resolver(&self, resolv_conf: &str) -> io::Result<()> {
        match self {
            Self::Namespaces => cover(RESOLV_CONF, resolv_conf),
            Self::OwnMachine | Self::SimulatedImage => {
                fs::create_dir_all("/etc")?;
                // It may be a link to nowhere.
                let _ = fs::remove_file(RESOLV_CONF);
                fs::write(RESOLV_CONF, resolv_conf)
            }
        }
    }

    /// Lifts limits that a bare kernel sets too low for a server. Most programs work without.
    fn raise_limits(&self) {
        for (setting, value) in NETWORK_SETTINGS {
            if let Err(error) = fs::write(format!("/proc/sys/net/{setting}"), value) {
                tracing::debug!(%error, "cannot set {setting}");
            }
        }
        let descriptors = Rlimit { current: Some(DESCRIPTORS), maximum: Some(DESCRIPTORS) };
        if let Self::OwnMachine = self
            && let Err(error) = setrlimit(Resource::Nofile, descriptors)
        {
            tracing::debug!(%error, "cannot raise the descriptor limit");
        }
    }
}

/// Leaves DNS as the only way to look up a name. The others lead to the machine's daemons.
fn hide_name_services() -> io::Result<()> {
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

/// Shows `contents` in place of a file, in this namespace only.
fn cover(path: &str, contents: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(contents.as_bytes())?;
    Ok(mount_bind(file.path(), path)?)
}
