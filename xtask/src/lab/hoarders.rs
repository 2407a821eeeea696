//! HTTP/2 clients that take no replies, against an enclave whose kernel panics if memory runs out.

use anyhow::Result;

use super::Lab;
use super::guest::PASSED;
use super::initramfs::Initramfs;
use super::pair::{Pair, Side};

const SERVE: &str = "echo == serving in 512 MiB; echo 2 >/proc/sys/vm/panic_on_oom
    hello-world --lab sim --write-cap $WRITE_CAP";

pub(super) fn run(lab: &Lab) -> Result<()> {
    let enclave = Initramfs::new()?;
    let parent = Initramfs::new()?;
    enclave.add_built(lab, &["hello-world"])?;
    parent.add_built(lab, &["hoarders", "vestibule-proxy"])?;
    parent.add_installed(&["curl"])?;

    let mut pair = Pair::new()?;
    pair.boot_script(Side::Enclave, lab, enclave, SERVE)?;
    pair.wait_for(Side::Enclave, "ready")?;
    pair.boot_script(Side::Parent, lab, parent, include_str!("hoarders.sh"))?;
    pair.wait_for(Side::Parent, PASSED)
}
