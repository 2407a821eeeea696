//! Real `AF_VSOCK`, inside QEMU guests and nowhere else.
//!
//! Guests run under software emulation with no network card, and nothing is installed or loaded
//! on the machine that runs them.

mod guest;
mod initramfs;
mod kernel;
mod loopback;

use anyhow::Result;

use crate::cargo::Built;
use crate::packages;

pub(crate) fn run() -> Result<()> {
    packages::require(&[
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("busybox", "busybox-static"),
        ("cpio", "cpio"),
        ("xz", "xz-utils"),
        ("curl", "curl"),
        ("dpkg-deb", "dpkg"),
    ])?;
    loopback::run(&kernel::Kernel::fetch()?, &Built::release()?)
}
