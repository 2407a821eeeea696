//! Keeping a program from the network: namespaces, their loopback, and a filter for VSOCK, which no
//! namespace covers. The supervisor and the proxy's simulation both use them.
#![allow(unsafe_code)]

mod seccomp;

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use libc::{c_int, c_short};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{getegid, geteuid};

const IFF_UP: c_short = 1;

/// Leaves the machine's network, name and mounts, and with `has_own_processes` starts the next child as
/// a process 1. The process must have one thread.
///
/// Without root it makes a user namespace too. Its one user and group are `ids`, or else our own.
pub fn unshare(has_own_processes: bool, ids: Option<(u32, u32)>) -> io::Result<()> {
    let user = geteuid();
    let group = getegid().as_raw();
    let flags = libc::CLONE_NEWNET
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWUTS
        | if has_own_processes { libc::CLONE_NEWPID | libc::CLONE_NEWIPC } else { 0 }
        | if user.is_root() { 0 } else { libc::CLONE_NEWUSER };
    // SAFETY: none of these flags affects this process's memory or descriptors.
    check(unsafe { libc::unshare(flags) })?;
    if !user.is_root() {
        let (inner_user, inner_group) = ids.unwrap_or((user.as_raw(), group));
        fs::write("/proc/self/uid_map", format!("{inner_user} {} 1", user.as_raw()))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{inner_group} {group} 1"))?;
    }
    // Or our mounts would show on the machine.
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    Ok(())
}

/// The program and all that it starts cannot open VSOCK, and gain nothing from set-user-id files.
pub fn deny_vsock(command: &mut Command) {
    let confine = || {
        let filter = &seccomp::FILTER;
        let len = filter.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
        let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut() };
        rustix::thread::set_no_new_privs(true)?;
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: the kernel only reads `program` and the `len` instructions that it points to.
        check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) })
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(confine) };
}

/// A blank request about the interface `name`.
pub fn interface(name: &str) -> libc::ifreq {
    // SAFETY: `ifreq` is plain data, for which all zeros is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *slot = libc::c_char::from_ne_bytes([byte]);
    }
    request
}

/// Brings an interface up. That needs no privilege if it is up already.
pub fn bring_up(name: &str) -> io::Result<()> {
    // A socket of any family takes these requests.
    let socket = UnixDatagram::unbound()?;
    let mut request = interface(name);
    // SAFETY: the request reads the name from one `ifreq`, and writes the flags into it.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &raw mut request) })?;
    // SAFETY: the kernel has just written this field of the union.
    let flags = unsafe { request.ifr_ifru.ifru_flags };
    if flags & IFF_UP != 0 {
        return Ok(());
    }
    request.ifr_ifru.ifru_flags = flags | IFF_UP;
    // SAFETY: the request reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
}

/// Turns the -1 of a C call into the error that `errno` names.
pub fn check(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
