use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA384};

use super::Error;
use crate::extended_pcr;
use crate::format::hash::sha384;

pub(super) type Pcr = [u8; 48];

/// What a simulated enclave runs, as its PCRs will report it.
///
/// As on Nitro, PCR0 covers everything, PCR1 the platform and PCR2 the application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measured {
    /// The hash of each part, so that bytes cannot move from one part to the next unnoticed.
    parts: Vec<Pcr>,
    pub(super) replaced: Vec<(u8, Pcr)>,
}

impl Measured {
    /// The IAM role of a simulated parent, unless [`with_role`](Self::with_role) gives another.
    pub const ROLE: &str = "arn:aws:iam::000000000000:role/vestibule-simulator";

    /// Measures the running executable and its manifest.
    pub fn current_exe(manifest: &[u8]) -> Result<Self, Error> {
        let path =
            std::env::current_exe().map_err(Error::file("find", Path::new("this program")))?;
        let executable = sha384_of_file(&path).map_err(Error::file("measure", &path))?;
        Ok(Self { parts: vec![executable, sha384(manifest)], replaced: Vec::new() })
    }

    /// Measures the given bytes, for tests and benchmarks.
    pub fn new(executable: &[u8], manifest: &[u8]) -> Self {
        Self { parts: vec![sha384(executable), sha384(manifest)], replaced: Vec::new() }
    }

    /// Also measures `part`, such as a supervised program or one of its arguments.
    #[must_use]
    pub fn and(mut self, part: &[u8]) -> Self {
        self.parts.push(sha384(part));
        self
    }

    /// Reports in PCR3 that the parent has the IAM role of this ARN, or that it has none.
    ///
    /// ```
    /// # use vestibule_attest::nsm::Measured;
    /// let stranger = Measured::new(b"program", b"manifest")
    ///     .with_role(Some("arn:aws:iam::123456789012:role/other"));
    /// ```
    #[must_use]
    pub fn with_role(self, arn: Option<&str>) -> Self {
        self.with_pcr(3, arn.map_or([0; 48], |arn| extended_pcr(arn.as_bytes())))
    }

    /// Reports `value` as one of the first 16 PCRs: to act as a signed image (8), on another
    /// instance (4) or in debug mode (zeros for 0, 1 and 2).
    #[must_use]
    pub fn with_pcr(mut self, index: u8, value: [u8; 48]) -> Self {
        self.replaced.push((index, value));
        self
    }

    /// PCR0, PCR1 and PCR2.
    pub(super) fn pcrs(&self) -> [Pcr; 3] {
        const PLATFORM: &[u8] = b"vestibule simulator";
        let application = self.parts.as_flattened();
        [&[PLATFORM, application].concat(), PLATFORM, application]
            .map(|bytes| extended_pcr(&sha384(bytes)))
    }
}

/// In pieces, since a debug build may be larger than the memory that its enclave is held to.
fn sha384_of_file(path: &Path) -> io::Result<Pcr> {
    let (mut file, mut hash) = (File::open(path)?, Context::new(&SHA384));
    let mut piece = vec![0; 64 * 1024];
    while let count @ 1.. = file.read(&mut piece)? {
        hash.update(&piece[..count]);
    }
    hash.finish().as_ref().try_into().map_err(io::Error::other)
}
