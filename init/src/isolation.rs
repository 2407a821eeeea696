//! Making sure that the network and the files that the supervisor sets up are not a machine's.

use std::fs::Permissions;
use std::io::Write;
use std::net::{Ipv6Addr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use enclave_runtime::supervisor::prepare_enclave;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::system::sethostname;
use vestibule_manifest::simulation;
use vestibule_manifest::supervisor::{Options, UNCOVERED};
use vestibule_transport::isolation::{bring_up, unshare};
use vestibule_transport::lab;

use crate::error::{BoxError, cannot};
use crate::hosts;

const NSM: &str = "/dev/nsm";
const HOSTS: &str = "/etc/hosts";
/// Through this, a program would ask the machine's own resolver.
const NAME_CACHE: &str = "/var/run/nscd";

/// Each belongs to a network namespace.
const NETWORK_SETTINGS: [(&str, &str); 2] = [
    // Each client costs a loopback port. Resting each for a minute would allow 470 clients a second.
    ("ipv4/tcp_tw_reuse", "1"),
    // As in a container, a program that is not root may listen on port 80.
    ("ipv4/ip_unprivileged_port_start", "0"),
];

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
                for folder in UNCOVERED {
                    unmount(folder, UnmountFlags::DETACH)
                        .or_else(|error| if error == Errno::INVAL { Ok(()) } else { Err(error) })
                        .map_err(cannot(format_args!("uncover {folder}")))?;
                }
                open_tmp()?;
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
                    open_tmp()?;
                    Self::SimulatedImage
                } else {
                    hide_name_services().map_err(cannot("hide the machine's name services"))?;
                    Self::Namespaces
                }
            }
        };
        tune_network();
        isolation.name_machine().map_err(cannot("set the host's name and /etc/hosts"))?;
        Ok(isolation)
    }

    /// Gives programs `contents` as the file `path` of /etc.
    pub(crate) fn set_file(&self, path: &str, contents: &str) -> io::Result<()> {
        match self {
            Self::Namespaces => cover(path, contents),
            Self::OwnMachine | Self::SimulatedImage => {
                fs::create_dir_all("/etc")?;
                // It may be a link to nowhere.
                let _ = fs::remove_file(path);
                fs::write(path, contents)?;
                fs::set_permissions(path, Permissions::from_mode(0o644))
            }
        }
    }

    fn name_machine(&self) -> io::Result<()> {
        sethostname(hosts::OWN_NAME.as_bytes())?;
        let is_image = !matches!(self, Self::Namespaces);
        let images_own = is_image.then(|| fs::read(HOSTS).ok()).flatten().unwrap_or_default();
        let has_ipv6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        let table = hosts::complete(&String::from_utf8_lossy(&images_own), has_ipv6);
        [(HOSTS, table), ("/etc/hostname", format!("{}\n", hosts::OWN_NAME))]
            .into_iter()
            .filter(|(path, _)| is_image || Path::new(path).exists())
            .try_for_each(|(path, contents)| self.set_file(path, &contents))
    }
}

/// Most programs work without these.
fn tune_network() {
    for (setting, value) in NETWORK_SETTINGS {
        if let Err(error) = fs::write(format!("/proc/sys/net/{setting}"), value) {
            tracing::debug!(%error, "cannot set {setting}");
        }
    }
}

/// An image that was built from a folder has lost this mode, and a bare one has never had it.
fn open_tmp() -> Result<(), BoxError> {
    let opened = fs::set_permissions("/tmp", Permissions::from_mode(0o1777));
    opened.map_err(cannot("open /tmp to every user"))
}

/// Leaves /etc/hosts and DNS as the only ways to look up a name. The others lead to the machine's daemons.
fn hide_name_services() -> io::Result<()> {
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
