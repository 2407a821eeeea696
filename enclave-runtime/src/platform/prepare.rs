//! What a new enclave lacks, under either init: entropy, loopback and the right time.

use std::io::ErrorKind::PermissionDenied;
use std::path::Path;
use std::sync::Mutex;

use vestibule_attest::nsm::Nsm;
use vestibule_transport::isolation::bring_up;
use vestibule_transport::lock;

use super::{clock, sys};
use crate::Error;

const HARDWARE_RNG: &str = "/sys/class/misc/hw_random/rng_current";

pub(crate) fn is_enclave() -> bool {
    Path::new("/dev/nsm").exists()
}

/// Seeds the kernel from the NSM, brings up loopback, and keeps the clock to the NSM's from now on.
/// Later calls do nothing. Outside an enclave it fails, and changes nothing.
pub fn prepare_enclave() -> Result<(), Error> {
    static DONE: Mutex<bool> = Mutex::new(false);
    let mut done = lock(&DONE);
    if !*done {
        // Only an enclave has the device, so no other machine gets past this line.
        let mut nsm = Nsm::open()?;
        seed(&mut nsm)?;
        bring_up("lo").map_err(Error::cannot("bring up loopback"))?;
        clock::follow_nsm(nsm)?;
        *done = true;
    }
    Ok(())
}

fn seed(nsm: &mut Nsm) -> Result<(), Error> {
    let mut seed = [0; sys::SEED_LEN];
    nsm.fill_random(&mut seed)?;
    match sys::add_entropy(&seed) {
        // Only root may seed. Others rely on the kernel, if it draws from the NSM by itself.
        Err(cause) if cause.kind() == PermissionDenied && kernel_uses_nsm() => Ok(()),
        outcome => outcome.map_err(Error::cannot("seed the kernel from the NSM")),
    }
}

fn kernel_uses_nsm() -> bool {
    std::fs::read_to_string(HARDWARE_RNG).is_ok_and(|name| name.trim() == "nsm-hwrng")
}
