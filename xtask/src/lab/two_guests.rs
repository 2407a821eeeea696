//! Level 2: the three paths and socat, between a parent and an enclave that are separate guests.

use anyhow::Result;

use super::Lab;
use super::guest::PASSED;
use super::initramfs::Initramfs;
use super::pair::{Pair, Side};
use crate::packages;

pub(super) fn run(lab: &Lab) -> Result<()> {
    packages::require(&[("socat", "socat"), ("wrk", "wrk")])?;
    let enclave = Initramfs::new()?;
    let parent = Initramfs::new()?;
    enclave.add_built(lab, &["hello-world"])?;
    parent.add_built(lab, &["hello-world", "vestibule-proxy", "vestibule-loadgen"])?;
    parent.add_installed(&["curl", "socat", "wrk"])?;

    let mut pair = Pair::new()?;
    let serve = "echo == serving; hello-world --lab sim --plain 8443 --write-cap $WRITE_CAP";
    pair.boot_script(Side::Enclave, lab, enclave, serve)?;
    // A connection to a guest that has no driver yet can break the daemon for good.
    pair.wait_for(Side::Enclave, "ready")?;
    pair.boot_script(Side::Parent, lab, parent, include_str!("two_guests.sh"))?;
    pair.wait_for(Side::Parent, PASSED)
}
