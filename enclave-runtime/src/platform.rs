//! Nitro, or what stands in for it.

use std::path::{Path, PathBuf};

use vestibule_attest::nsm::{self, Measured, Nsm};
use vestibule_transport::{ANY_CID, Network, SIMULATED_CID, lab};

use crate::{Builder, Error};

/// `INDEX=HEX` pairs, between commas, that replace a simulated enclave's PCRs.
const PCRS_VARIABLE: &str = "VESTIBULE_SIMULATED_PCRS";
/// The ARN of a simulated parent's IAM role. If it is empty, the parent has none.
const ROLE_VARIABLE: &str = "VESTIBULE_SIMULATED_ROLE";

#[derive(Clone, Debug, Default)]
pub(crate) enum Platform {
    #[default]
    Nitro,
    Simulated(PathBuf),
    Lab(PathBuf),
}

impl Platform {
    /// The simulated NSM's folder.
    pub(crate) fn simulation(&self) -> Option<&Path> {
        match self {
            Self::Nitro => None,
            Self::Simulated(dir) | Self::Lab(dir) => Some(dir),
        }
    }
}

/// Returns the default CID too. It opens no socket, and fails unless this is the platform that was
/// asked for.
pub(crate) fn open_network(settings: &Builder) -> Result<(Network, u32), Error> {
    let (network, default_cid) = match &settings.platform {
        Platform::Nitro => {
            crate::prepare()?;
            (Network::real(), ANY_CID)
        }
        Platform::Simulated(dir) => (Network::simulated(dir), SIMULATED_CID),
        Platform::Lab(_) => {
            lab::require_guest()?;
            (Network::real(), ANY_CID)
        }
    };
    Ok((network.with_write_cap(settings.write_cap), default_cid))
}

pub(crate) fn open_nsm(settings: &Builder) -> Result<Nsm, nsm::Error> {
    let Some(dir) = settings.platform.simulation() else { return Nsm::open() };
    let mut measured = Measured::current_exe(settings.manifest.source())?;
    for part in settings.supervised.iter().flat_map(|supervised| &supervised.measured) {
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
    Nsm::simulate(dir, &measured)
}
