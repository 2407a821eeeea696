//! The machine under the runtime: Nitro, or what stands in for it.

mod clock;
mod identity;
mod prepare;
mod simulation;
pub(crate) mod sys;

use std::path::{Path, PathBuf};

use vestibule_attest::nsm::Nsm;
use vestibule_transport::{ANY_CID, Network, SIMULATED_CID, lab};

pub(crate) use self::identity::Identity;
pub(crate) use self::prepare::is_enclave;
pub use self::prepare::prepare_enclave;
pub(crate) use self::simulation::measure;
use crate::Error;

/// The environment variable that [`simulate_from_env`](crate::Builder::simulate_from_env) reads.
pub const SIMULATE_VARIABLE: &str = vestibule_manifest::simulation::DIR_VARIABLE;

#[derive(Clone, Debug, Default)]
pub(crate) enum Platform {
    #[default]
    Nitro,
    Simulated(PathBuf),
    /// Real VSOCK with a simulated NSM, in a QEMU guest.
    Lab(PathBuf),
}

impl Platform {
    /// The simulation that the environment asks for.
    pub(crate) fn from_env() -> Option<Self> {
        let dir = std::env::var_os(SIMULATE_VARIABLE).filter(|dir| !dir.is_empty())?;
        Some(Self::Simulated(dir.into()))
    }

    pub(crate) fn prepare(&self) -> Result<(), Error> {
        match self {
            Self::Nitro if !is_enclave() && Self::from_env().is_some() => Err(Error::NotSimulated),
            Self::Nitro => prepare_enclave().inspect(|()| prepare::warn_of_drift()),
            Self::Simulated(_) | Self::Lab(_) => Ok(()),
        }
    }

    /// The simulated NSM's folder.
    pub(crate) fn simulation(&self) -> Option<&Path> {
        match self {
            Self::Nitro => None,
            Self::Simulated(dir) | Self::Lab(dir) => Some(dir),
        }
    }

    pub(crate) fn default_cid(&self) -> u32 {
        if matches!(self, Self::Simulated(_)) { SIMULATED_CID } else { ANY_CID }
    }

    /// Fails, before any socket is opened, unless this machine is the platform that was asked for.
    pub(crate) fn open_network(&self) -> Result<Network, Error> {
        match self {
            Self::Nitro => drop(Nsm::open()?),
            Self::Simulated(dir) => return Ok(Network::simulated(dir)),
            Self::Lab(_) => lab::require_guest()?,
        }
        Ok(Network::real())
    }
}
