//! The program's view of the file system: that of AWS's init, without cgroups.

use std::env::set_current_dir;
use std::ffi::CStr;
use std::os::unix::fs::{chroot, symlink};
use std::{fs, io};

use rustix::mount::{MountFlags, mount, mount_bind, mount_move};

use super::Guest;
use crate::error::{BoxError, cannot};

const ROOTFS: &str = "/rootfs";
const DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NOEXEC);
const DATA: MountFlags = DEVICES.union(MountFlags::NODEV);

/// The place, the kind, flags and options.
const MOUNTS: [(&str, &str, MountFlags, &CStr); 7] = [
    ("/dev", "devtmpfs", DEVICES, c""),
    ("/dev/pts", "devpts", DEVICES, c""),
    ("/dev/shm", "tmpfs", DATA, c""),
    ("/proc", "proc", DATA, c""),
    ("/run", "tmpfs", DATA, c"mode=0755"),
    ("/sys", "sysfs", DATA, c""),
    ("/tmp", "tmpfs", DATA, c""),
];

const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

pub(super) fn enter_rootfs(_: &Guest) -> Result<(), BoxError> {
    switch_root().map_err(cannot(format_args!("make {ROOTFS} the root")))?;
    for (place, kind, flags, options) in MOUNTS {
        fs::create_dir_all(place).map_err(cannot(format_args!("make {place}")))?;
        mount(kind, place, kind, flags, options).map_err(cannot(format_args!("mount {place}")))?;
    }
    for (link, target) in LINKS {
        symlink(target, link).map_err(cannot(format_args!("make {link}")))?;
    }
    Ok(())
}

/// After a bare `chroot`, the kernel would refuse the program a user namespace.
fn switch_root() -> io::Result<()> {
    mount_bind(ROOTFS, ROOTFS)?;
    set_current_dir(ROOTFS)?;
    mount_move(".", "/")?;
    chroot(".")?;
    set_current_dir("/")
}
