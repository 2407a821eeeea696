//! The machine under the runtime: Nitro, or what stands in for it.

mod clock;
mod identity;
mod prepare;
mod simulation;
pub(crate) mod sys;

use std::path::{Path, PathBuf};

use vestibule_transport::{ANY_CID, Network, SIMULATED_CID, lab};

pub(crate) use self::identity::Identity;
pub use self::prepare::prepare;
pub(crate) use self::simulation::measure;
use crate::Error;

#[derive(Clone, Debug, Default)]
pub(crate) enum Platform {
    #[default]
    Nitro,
    Simulated(PathBuf),
    /// Real VSOCK with a simulated NSM, in a QEMU guest.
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

    pub(crate) fn default_cid(&self) -> u32 {
        if matches!(self, Self::Simulated(_)) { SIMULATED_CID } else { ANY_CID }
    }

    /// Fails, before any socket is opened, unless this machine is the platform that was asked for.
    pub(crate) fn open_network(&self) -> Result<Network, Error> {
        match self {
            Self::Nitro => prepare()?,
            Self::Simulated(dir) => return Ok(Network::simulated(dir)),
            Self::Lab(_) => lab::require_guest()?,
        }
        Ok(Network::real())
    }
}
