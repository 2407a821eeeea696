//! Checks of the test vectors. A new signature would take a different count each time.

use std::time::{Duration, UNIX_EPOCH};

use vestibule_attest::{Nonce, Verifier, danger};
use vestibule_benches::Result;

use crate::measured;

const POLICY: &str = include_str!("../../../../attest/testdata/policy.yaml");
const PLAIN: &[u8] = include_bytes!("../../../../attest/testdata/plain.cbor");
/// Another document under the same chain.
const BATCH: &[u8] = include_bytes!("../../../../attest/testdata/batch.cbor");

// From `vectors.json`, beside them.
const NONCE: [u8; 16] = [0x10; 16];
const NOW: Duration = Duration::from_millis(1_767_225_660_000);

pub(crate) fn first() -> Result {
    // AWS-LC sets itself up at its first use.
    used_verifier()?;
    check(&Verifier::new(danger::parse_policy(POLICY)?))
}

pub(crate) fn known_chain() -> Result {
    check(&used_verifier()?)
}

fn used_verifier() -> Result<Verifier> {
    let verifier = Verifier::new(danger::parse_policy(POLICY)?);
    verifier.verify_archived(BATCH, None)?;
    Ok(verifier)
}

fn check(verifier: &Verifier) -> Result {
    let nonce = Nonce::new(NONCE.to_vec())?;
    measured(&mut || Ok(verifier.verify(PLAIN, &nonce, UNIX_EPOCH + NOW).map(drop)?))
}
