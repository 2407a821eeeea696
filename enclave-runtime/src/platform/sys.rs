//! The calls into the kernel that have no safe wrapper. The supervisor has its own.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use libc::c_int;
use vestibule_transport::isolation::check;

/// As much as the kernel's input pool has ever held.
pub(crate) const SEED_LEN: usize = 512;

const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;

/// Mixes `seed` into the kernel's pool and credits it. If the kernel can be made to reseed, the
/// next `getrandom` depends on it.
pub(crate) fn add_entropy(seed: &[u8; SEED_LEN]) -> io::Result<()> {
    #[repr(C)]
    struct PoolInfo {
        bits: c_int,
        len: c_int,
        bytes: [u8; SEED_LEN],
    }
    let len = c_int::try_from(SEED_LEN).map_err(io::Error::other)?;
    let info = PoolInfo { bits: len * 8, len, bytes: *seed };
    let random = File::open("/dev/urandom")?;
    // SAFETY: this request reads two `int`s and then `len` bytes, which is all of `info`.
    check(unsafe { libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &raw const info) })?;
    // SAFETY: this request takes no argument.
    let reseeded = check(unsafe { libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG, 0) });
    // It came in Linux 4.17, and only later releases of 4.14 have it.
    reseeded.or_else(unless_unknown_request)
}

fn unless_unknown_request(error: io::Error) -> io::Result<()> {
    match error.raw_os_error() {
        Some(libc::EINVAL | libc::ENOTTY) => Ok(()),
        _ => Err(error),
    }
}

/// Has the clock gain `micros` gradually, in place of whatever it had yet to gain.
pub(crate) fn slew_clock(micros: i64) -> io::Result<()> {
    // SAFETY: `timex` is plain data, for which all zeros is a value.
    let mut request: libc::timex = unsafe { std::mem::zeroed() };
    request.modes = libc::ADJ_OFFSET_SINGLESHOT;
    request.offset = micros;
    // SAFETY: the call reads and writes one `timex`.
    check(unsafe { libc::adjtimex(&raw mut request) })
}

/// Has `handler` run when the process exits normally, as it also does after a panic in `main`.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: `handler` is a function of this program, so it is valid for as long as the process.
    unsafe { libc::atexit(handler) };
}

/// The bytes in a page of memory. rustix's own way to find that crashes under valgrind.
pub fn page_size() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_cannot_reseed_is_tolerated_but_a_refusal_is_not() {
        let tolerated = |code| unless_unknown_request(io::Error::from_raw_os_error(code)).is_ok();
        assert_eq!([libc::EINVAL, libc::ENOTTY, libc::EPERM].map(tolerated), [true, true, false]);
    }
}
