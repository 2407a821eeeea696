//! Tells a QEMU guest of the lab from any other machine.
//!
//! A development or CI machine is often a VM, and its `AF_VSOCK` leads to somebody else's
//! hypervisor. So tests and lab modes open real VSOCK only where the kernel carries a mark.

/// The word that `cargo xtask lab` puts on its guests' kernel command line.
pub const MARK: &str = "vestibule.lab";

/// This machine is not a lab guest.
#[derive(Debug, thiserror::Error)]
#[error(
    "this runs only in a guest started by `cargo xtask lab`: \
     the kernel command line lacks {MARK}"
)]
pub struct NotAGuest(());

/// Succeeds only in a lab guest.
pub fn require_guest() -> Result<(), NotAGuest> {
    std::fs::read_to_string("/proc/cmdline")
        .is_ok_and(|line| line.split_whitespace().any(|word| word == MARK))
        .then_some(())
        .ok_or(NotAGuest(()))
}
