//! Level 1: one guest that talks to itself over the kernel's VSOCK loopback.

use anyhow::Result;

use super::guest;
use super::initramfs::Initramfs;
use super::kernel::Kernel;
use crate::cargo::Built;
use crate::packages;

pub(super) fn run(kernel: &Kernel, built: &Built) -> Result<()> {
    let mut initramfs = Initramfs::new()?;
    for module in ["vsock", "vmw_vsock_virtio_transport_common", "vsock_loopback", "tun"] {
        initramfs.add_module(kernel, module)?;
    }
    for program in ["vestibule-proxy", "hello-world", "vestibule-loadgen", "vestibule-init"] {
        initramfs.add_program(program, built.path(program)?)?;
    }
    initramfs.add_program("sockets", Built::socket_tests()?.path("sockets")?)?;
    for program in ["curl", "socat"] {
        initramfs.add_program(program, &packages::find(program)?)?;
    }
    let mut qemu = guest::qemu(kernel, &initramfs.pack(include_str!("loopback.sh"))?)?;
    guest::run(qemu.args(["-M", "q35", "-m", "1G", "-smp", "2"]))
}
