//! What a new enclave lacks, under either init: entropy, loopback, the right time, and a server's limits.

use std::io::ErrorKind::PermissionDenied;
use std::path::Path;
use std::sync::Mutex;

use rustix::process::{Resource, Rlimit, setrlimit};
use vestibule_attest::nsm::Nsm;
use vestibule_transport::isolation::bring_up;
use vestibule_transport::lock;

use super::{clock, sys};
use crate::Error;

const HARDWARE_RNG: &str = "/sys/class/misc/hw_random/rng_current";

/// Linux 4.14 queues 128 new connections, and VSOCK resets any more.
const BACKLOG: (&str, &str) = ("/proc/sys/net/core/somaxconn", "4096");
/// The most that the kernel allows. Its default of 4,096 is too few for the runtime's limits.
const DESCRIPTORS: Option<u64> = Some(1 << 20);

/// Set once the enclave is prepared.
static KEEPS_CLOCK: Mutex<Option<bool>> = Mutex::new(None);

pub(crate) fn is_enclave() -> bool {
    Path::new("/dev/nsm").exists()
}

/// Seeds the kernel from the NSM, brings up loopback, raises its limits, and keeps the clock to the
/// NSM's from now on. Later calls do nothing. Outside an enclave it fails, and changes nothing.
pub fn prepare_enclave() -> Result<(), Error> {
    let mut keeps_clock = lock(&KEEPS_CLOCK);
    if keeps_clock.is_none() {
        // Only an enclave has the device, so no other machine gets past this line.
        let mut nsm = Nsm::open()?;
        seed(&mut nsm)?;
        bring_up("lo").map_err(Error::cannot("bring up loopback"))?;
        // Only root may do these, and the runtime keeps within the limits that it finds.
        let _ = std::fs::write(BACKLOG.0, BACKLOG.1);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: DESCRIPTORS, maximum: DESCRIPTORS });
        *keeps_clock = Some(clock::follow_nsm(nsm)?);
    }
    Ok(())
}

/// For the boot, since preparing may come before the app has set its logs up.
pub(super) fn warn_of_drift() {
    if *lock(&KEEPS_CLOCK) == Some(false) {
        tracing::warn!("the clock will drift: this process may not set it");
    }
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
