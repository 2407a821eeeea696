//! The Nitro Secure Module, which signs an enclave's documents, and a simulator of it.
//!
//! ```
//! use vestibule_attest::nsm::{Measured, Nsm, Request};
//!
//! # let dir = tempfile::tempdir()?;
//! # let dir = dir.path();
//! // In an enclave: Nsm::open()?
//! let mut nsm = Nsm::simulate(dir, &Measured::new(b"program", b"manifest"))?;
//! let document = nsm.attest(Request { nonce: Some(vec![7; 20]), ..Request::default() })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod authority;
mod device;
mod measured;
mod simulator;

use std::io;
use std::path::{Path, PathBuf};

pub use measured::Measured;

use crate::format::document::MAX_FIELD_LEN;
use crate::format::hash::sha384;
use crate::format::settings::{MARKER, MARKER_PCR};
use crate::{Document, SETTINGS_PCR, Timestamp};
use device::Device;
use simulator::Simulator;

/// The device, or its simulator.
#[derive(Debug)]
pub struct Nsm {
    backend: Backend,
    has_settings: bool,
}

#[derive(Debug)]
enum Backend {
    Device(Device),
    Simulator(Box<Simulator>),
}

/// The fields of a document that the enclave chooses, each of at most 1024 bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The verifier's challenge.
    pub nonce: Option<Vec<u8>>,
    /// Anything that the enclave vouches for.
    pub user_data: Option<Vec<u8>>,
    /// A key that others may encrypt to, as KMS does.
    pub public_key: Option<Vec<u8>>,
}

impl Nsm {
    /// Opens `/dev/nsm`, which only an enclave has.
    pub fn open() -> Result<Self, Error> {
        Ok(Self {
            backend: Backend::Device(Device::open(Path::new(device::PATH))?),
            has_settings: false,
        })
    }

    /// Starts a simulator that signs documents of the real shape, at the device's pace, under a
    /// root that is not AWS's.
    ///
    /// All simulators in `dir` share one root, `root.pem`, and one `instance-id`. `policy.yaml` is
    /// replaced by a policy with that root and this enclave's PCRs. Fails where `/dev/nsm` exists,
    /// so that a real enclave never serves simulated documents.
    pub fn simulate(dir: &Path, measured: &Measured) -> Result<Self, Error> {
        let simulator = Simulator::start(dir, measured, Path::new(device::PATH))?;
        Ok(Self { backend: Backend::Simulator(Box::new(simulator)), has_settings: false })
    }

    /// Whether this is the simulator.
    pub fn is_simulated(&self) -> bool {
        matches!(self.backend, Backend::Simulator(_))
    }

    /// Measures the canonical `encoding` of the enclave's settings into [PCR16](SETTINGS_PCR), and
    /// locks that. It fails if the PCR has been used. Call it before any document leaves the enclave.
    pub fn lock_settings(&mut self, encoding: &[u8]) -> Result<(), Error> {
        for (index, data) in [(MARKER_PCR, MARKER), (SETTINGS_PCR, &sha384(encoding))] {
            match &mut self.backend {
                Backend::Device(device) => device.extend_and_lock(index, data)?,
                Backend::Simulator(simulator) => simulator.extend_and_lock(index, data)?,
            }
        }
        self.has_settings = true;
        Ok(())
    }

    /// Whether [`lock_settings`](Self::lock_settings) has been called.
    pub fn has_settings(&self) -> bool {
        self.has_settings
    }

    /// Makes a COSE_Sign1 document. It blocks for about 1.1 ms, so keep it off async executors.
    pub fn attest(&mut self, request: Request) -> Result<Vec<u8>, Error> {
        // The device may sign longer fields, but verifiers would refuse the document.
        for (field, value) in request.fields() {
            if let Some(len) = value.map(<[u8]>::len).filter(|&len| len > MAX_FIELD_LEN) {
                return Err(Error::FieldTooLong { field, len });
            }
        }
        match &mut self.backend {
            Backend::Device(device) => device.attest(request),
            Backend::Simulator(simulator) => simulator.attest(&request),
        }
    }

    /// The hypervisor's time, which it puts in every document. It blocks for as long as one takes.
    pub fn time(&mut self) -> Result<Timestamp, Error> {
        let document = Document::parse_own(&self.attest(Request::default())?);
        Ok(document.map_err(|malformed| Error::Device(malformed.to_string()))?.timestamp())
    }

    /// Fills `bytes` from the hypervisor's random number generator, or in simulation the system's.
    pub fn fill_random(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        match &self.backend {
            Backend::Device(device) => device.fill_random(bytes),
            Backend::Simulator(_) => aws_lc_rs::rand::fill(bytes).map_err(Error::simulator_failed),
        }
    }
}

impl Request {
    fn fields(&self) -> [(&'static str, Option<&[u8]>); 3] {
        [
            ("public_key", self.public_key.as_deref()),
            ("user_data", self.user_data.as_deref()),
            ("nonce", self.nonce.as_deref()),
        ]
    }
}

/// Why there is no NSM, or no document.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This is not an enclave.
    #[error(
        "/dev/nsm does not exist, so this is not a Nitro enclave; \
         to run without one, ask for simulation: --simulate DIR, or VESTIBULE_SIMULATE=DIR for a \
         service that calls `simulate_from_env`"
    )]
    NoDevice,
    /// This is an enclave, and simulation was asked for.
    #[error("refusing to simulate: /dev/nsm exists, so this is a real enclave")]
    DeviceExists,
    /// A file could not be used.
    #[error("cannot {action} {}: {error}", path.display())]
    File {
        /// What was tried.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The cause.
        error: io::Error,
    },
    /// A field of the request is too long.
    #[error("{field} is {len} bytes, and the most is {MAX_FIELD_LEN}")]
    FieldTooLong {
        /// Which field.
        field: &'static str,
        /// Its length.
        len: usize,
    },
    /// This PCR has been extended or locked before.
    #[error("cannot measure the settings: something else in the enclave has used PCR{0}")]
    PcrInUse(u8),
    /// The device gave this answer in place of what was asked for.
    #[error("the NSM failed: {0}")]
    Device(String),
    /// The simulator could not make a key, a certificate or a signature.
    #[error("the simulated NSM failed: {0}")]
    Simulator(String),
}

impl Error {
    fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File { action, path: path.to_owned(), error }
    }

    fn simulator_failed(cause: impl std::fmt::Display) -> Self {
        Self::Simulator(cause.to_string())
    }
}
