//! The supervisor's calls into the kernel that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{Ioctl, c_int, c_short, ifreq};
use rustix::io::Errno;
use rustix::process::{Gid, Signal, Uid, set_parent_process_death_signal};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use socket2::{Domain, Socket, Type};
use vestibule_manifest::supervisor::User;
use vestibule_transport::isolation::{bring_up, check, interface};

/// `IFF_TUN | IFF_NO_PI`: bare IP packets.
const BARE_PACKETS: c_short = 0x1001;
/// Packets cost the same whatever their size, so they are as large as IPv4 allows.
pub(crate) const MTU: u16 = u16::MAX;
/// A burst of new connections must fit, or their retries cost a second each.
const QUEUED_PACKETS: c_int = 4096;

/// The program becomes `user` once it is in its folder, as in Docker.
pub(crate) fn run_as(command: &mut Command, user: &User) {
    let groups = Vec::from_iter(user.other_groups.iter().copied().map(Gid::from_raw));
    let group = Gid::from_raw(user.group);
    let user = Uid::from_raw(user.id);
    let change = move || {
        // A user namespace with one user refuses this. Anywhere else, the next two would fail too.
        set_thread_groups(&groups)
            .or_else(|it| if it == Errno::PERM { Ok(()) } else { Err(it) })?;
        set_thread_gid(group)?;
        Ok(set_thread_uid(user)?)
    };
    // SAFETY: the closure makes three system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(change) };
}

/// The program is killed if the thread that starts it ends.
pub(crate) fn tie_to_this_thread(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// From now on, this thread waits for its turn when it wakes, and interrupts no other.
pub(crate) fn stop_preempting() -> io::Result<()> {
    // SAFETY: `sched_param` is plain data, and zero is the one priority that this policy takes.
    // The call only reads it, and the thread is our own.
    let code = unsafe {
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_BATCH, &std::mem::zeroed())
    };
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// Makes a TUN device that has `address` and the default route. Closing the file removes them all.
pub(crate) fn open_tun(name: &str, address: Ipv4Addr) -> io::Result<File> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    let socket = OwnedFd::from(Socket::new(Domain::IPV4, Type::DGRAM, None)?);
    let set = |fd: &dyn AsRawFd, request: Ioctl, fill: &dyn Fn(&mut ifreq)| {
        let mut argument = interface(name);
        fill(&mut argument);
        // SAFETY: each request that is made below reads or writes one `ifreq`, and no more.
        check(unsafe { libc::ioctl(fd.as_raw_fd(), request, &raw mut argument) })
    };
    set(&device, libc::TUNSETIFF, &|tun| tun.ifr_ifru.ifru_flags = BARE_PACKETS)?;
    // The device is point to point, so the address comes with no subnet.
    set(&socket, libc::SIOCSIFADDR, &|tun| tun.ifr_ifru.ifru_addr = sockaddr(address))?;
    set(&socket, libc::SIOCSIFMTU, &|tun| tun.ifr_ifru.ifru_mtu = MTU.into())?;
    // Only the machine's own root may do this. In a user namespace the queue keeps its 500.
    let _ = set(&socket, libc::SIOCSIFTXQLEN, &|tun| tun.ifr_ifru.ifru_metric = QUEUED_PACKETS);
    bring_up(name)?;

    let name = CString::new(name)?;
    // SAFETY: `rtentry` is plain data, for which all zeros is a value.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = sockaddr(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = sockaddr(Ipv4Addr::UNSPECIFIED);
    route.rt_flags = libc::RTF_UP;
    route.rt_dev = name.as_ptr().cast_mut();
    // SAFETY: the request reads one `rtentry` and the name that it points to, which outlives it.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &raw const route) })?;
    Ok(device)
}

fn sockaddr(address: Ipv4Addr) -> libc::sockaddr {
    const AF_INET: libc::sa_family_t = 2;
    let mut sa_data = [0; 14];
    // Two bytes of port come first.
    sa_data[2..6]
        .copy_from_slice(&address.octets().map(|byte| libc::c_char::from_ne_bytes([byte])));
    libc::sockaddr { sa_family: AF_INET, sa_data }
}
