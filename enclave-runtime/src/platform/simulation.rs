//! A simulated enclave's PCRs.

use vestibule_attest::nsm::{self, Measured};
use vestibule_manifest::simulation::{PCRS_VARIABLE, ROLE_VARIABLE};

/// A simulator measures this executable, the manifest and the parts of a supervised `program`.
pub(crate) fn measure<'a>(
    manifest: &[u8],
    program: impl Iterator<Item = &'a Vec<u8>>,
) -> Result<Measured, nsm::Error> {
    let mut measured = Measured::current_exe(manifest)?;
    for part in program {
        measured = measured.and(part);
    }
    if let Ok(arn) = std::env::var(ROLE_VARIABLE) {
        measured = measured.with_role(Some(arn.as_str()).filter(|arn| !arn.is_empty()));
    }
    for pair in std::env::var(PCRS_VARIABLE).unwrap_or_default().split_terminator(',') {
        let parse = |(index, value): (&str, &str)| {
            index.parse().ok().zip(hex::FromHex::from_hex(value).ok())
        };
        let (index, value) = pair.split_once('=').and_then(parse).ok_or_else(|| {
            nsm::Error::Simulator(format!("{PCRS_VARIABLE} needs INDEX=HEX, with 96 hex digits"))
        })?;
        measured = measured.with_pcr(index, value);
    }
    Ok(measured)
}
