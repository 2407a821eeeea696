//! Level 1: one guest that talks to itself over the kernel's VSOCK loopback.

use anyhow::Result;

use super::initramfs::Initramfs;
use super::{Lab, guest};

pub(super) fn run(lab: &Lab) -> Result<()> {
    let mut initramfs = Initramfs::new()?;
    for module in ["vsock", "vmw_vsock_virtio_transport_common", "vsock_loopback", "tun"] {
        initramfs.add_module(lab, module)?;
    }
    let ours = ["vestibule-proxy", "hello-world", "vestibule-loadgen", "vestibule-init", "sockets"];
    initramfs.add_built(lab, &ours)?;
    initramfs.add_installed(&["curl", "socat"])?;
    let mut qemu = guest::qemu(lab, &initramfs.pack(include_str!("loopback.sh"))?)?;
    guest::run(qemu.args(["-M", "q35", "-m", "1G", "-smp", "2"]))
}
