//! Level 2: the three paths and socat, between a parent and an enclave that are separate guests.

use anyhow::Result;

use super::guest::PASSED;
use super::initramfs::Initramfs;
use super::kernel::Kernel;
use super::pair::{Pair, Side};
use crate::cargo::Built;
use crate::packages;

pub(super) fn run(kernel: &Kernel, built: &Built) -> Result<()> {
    packages::require(&[("socat", "socat"), ("wrk", "wrk")])?;
    let enclave = Initramfs::new()?;
    let parent = Initramfs::new()?;
    enclave.add_program("hello-world", built.path("hello-world")?)?;
    for program in ["hello-world", "vestibule-proxy", "vestibule-loadgen"] {
        parent.add_program(program, built.path(program)?)?;
    }
    for program in ["curl", "socat", "wrk"] {
        parent.add_program(program, &packages::find(program)?)?;
    }

    let mut pair = Pair::new()?;
    let serve = "echo == serving; hello-world --lab sim --plain 8443 --write-cap $WRITE_CAP";
    pair.boot_script(Side::Enclave, kernel, enclave, serve)?;
    // A connection to a guest that has no driver yet can break the daemon for good.
    pair.wait_for(Side::Enclave, "ready")?;
    pair.boot_script(Side::Parent, kernel, parent, include_str!("two_guests.sh"))?;
    pair.wait_for(Side::Parent, PASSED)
}
