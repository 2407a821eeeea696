//! Real `AF_VSOCK`, inside QEMU guests and nowhere else.
//!
//! Guests run under software emulation with no network card, and nothing is installed or loaded
//! on the machine that runs them.

mod guest;
mod hoarders;
mod image;
mod initramfs;
mod kernel;
mod loopback;
mod nitro;
mod pair;
mod strace;
mod supervised;
mod syscalls;
mod tools;
mod two_guests;

use anyhow::Result;

use self::kernel::Kernel;
use crate::cargo::Built;
use crate::packages;

const EVERY_LEVEL: &[(&str, &str)] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("busybox", "busybox-static"),
    ("cpio", "cpio"),
    ("xz", "xz-utils"),
    ("curl", "curl"),
    ("socat", "socat"),
    ("dpkg-deb", "dpkg"),
];
const ENCLAVE: &[(&str, &str)] = &[("openssl", "openssl")];

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Level {
    /// The tests and the three paths, in one guest
    #[value(name = "1")]
    Loopback,
    /// The three paths, between two guests
    #[value(name = "2")]
    TwoGuests,
    /// Our image on the nitro-enclave machine, attested through /dev/nsm
    #[value(name = "3")]
    Enclave,
}

/// What every guest is made of.
struct Lab {
    kernel: Kernel,
    built: Built,
}

pub(crate) fn run(level: Level) -> Result<()> {
    match level {
        Level::Loopback => with_lab(&[], loopback::run),
        Level::TwoGuests => with_lab(&[], two_guests::run),
        Level::Enclave => with_lab(ENCLAVE, nitro::run),
    }
}

pub(crate) fn check_syscalls() -> Result<()> {
    with_lab(&[ENCLAVE, &[("strace", "strace")]].concat(), syscalls::run)
}

pub(crate) fn check_hoarders() -> Result<()> {
    with_lab(&[], hoarders::run)
}

fn with_lab(programs: &[(&str, &str)], task: fn(&Lab) -> Result<()>) -> Result<()> {
    packages::require(&[EVERY_LEVEL, programs].concat())?;
    task(&Lab { kernel: Kernel::fetch()?, built: Built::release()? })
}
