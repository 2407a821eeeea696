//! An image's files as a simulated enclave's root, with the mounts that AWS's init makes.
//!
//! They are unpacked into memory, as in an enclave, so they vanish with their namespace.

use std::env::set_current_dir;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::process::pivot_root;
use vestibule_image::{Contents, Owners};
use vestibule_manifest::supervisor::{UNCOVERED, User};

use crate::error::Error;

/// An empty folder in the simulation's.
pub(super) const MOUNT_POINT: &str = "rootfs.mount";
/// Where the program finds the simulation's folder.
pub(super) const SIMULATION: &str = "/dev/vestibule-simulation";
/// The machine's root, while its devices are bound.
const OLD_ROOT: &str = "/.machine";

const DATA: MountFlags = MountFlags::NOSUID.union(MountFlags::NOEXEC).union(MountFlags::NODEV);
const DEVICES: [&str; 7] = ["full", "net/tun", "null", "random", "tty", "urandom", "zero"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Call it as process 1 of new namespaces. `dir` is the simulation's folder, as a canonical path.
pub(super) fn enter(contents: &Contents, dir: &Path, owners: &Owners) -> Result<(), Error> {
    let failed = |error| Error::Launch(format!("cannot mount the image's files: {error}"));
    let root = dir.join(MOUNT_POINT);
    mount_new("tmpfs", &root, MountFlags::empty(), c"").map_err(failed)?;
    contents.unpack(&root, owners)?;
    // From here on, the image's links cannot lead to the machine's files.
    switch_root(&root).map_err(failed)?;
    mount_all(dir, owners, contents.supervisor().is_some()).map_err(failed)
}

fn switch_root(root: &Path) -> io::Result<()> {
    set_current_dir(root)?;
    let old_root = OLD_ROOT.trim_start_matches('/');
    fs::create_dir(old_root)?;
    pivot_root(".", old_root)?;
    set_current_dir("/")
}

fn mount_all(dir: &Path, owners: &Owners, is_supervised: bool) -> io::Result<()> {
    let on_machine = |path: &Path| Path::new(OLD_ROOT).join(path.strip_prefix("/").unwrap_or(path));
    // A user who stands in for root owns these folders, and must not write where only root could.
    let roots_alone = match owners {
        Owners::Viewer(User { id: 1.., .. }) => c"mode=0555",
        _ => c"mode=0755",
    };
    for (kind, place, options) in [
        ("tmpfs", "/dev", roots_alone),
        ("tmpfs", "/dev/shm", c""),
        ("proc", "/proc", c""),
        ("tmpfs", "/run", roots_alone),
        ("sysfs", "/sys", c""),
        ("tmpfs", "/tmp", c""),
    ] {
        // Without root, the supervisor could not take these off as it does in an enclave.
        if !(is_supervised && UNCOVERED.contains(&place)) {
            mount_new(kind, place.as_ref(), DATA, options)?;
        }
    }
    mount_new("devpts", "/dev/pts".as_ref(), MountFlags::NOSUID, c"newinstance,ptmxmode=0666")?;
    fs::create_dir("/dev/net")?;
    for device in DEVICES.map(|name| Path::new("/dev").join(name)) {
        if on_machine(&device).exists() {
            File::create(&device)?;
            mount_bind(on_machine(&device), &device)?;
        }
    }
    LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link))?;
    fs::create_dir(SIMULATION)?;
    mount_bind(on_machine(dir), SIMULATION)?;
    unmount(OLD_ROOT, UnmountFlags::DETACH)?;
    fs::remove_dir(OLD_ROOT)
}

fn mount_new(kind: &str, place: &Path, flags: MountFlags, options: &CStr) -> io::Result<()> {
    let mounted =
        fs::create_dir_all(place).and_then(|()| Ok(mount(kind, place, kind, flags, options)?));
    mounted.map_err(|error| io::Error::other(format!("{kind} on {place:?}: {error}")))
}
