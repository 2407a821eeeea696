use std::fmt;
use std::str::FromStr;

use crate::crypto::rand::{SecureRandom, SystemRandom};

/// A challenge that makes a document fresh. Use each one once.
#[derive(Clone, PartialEq, Eq)]
pub struct Nonce(Vec<u8>);

impl Nonce {
    /// The fewest bytes that cannot be guessed ahead of time.
    pub const MIN_LEN: usize = 16;
    /// The most bytes that every reading of AWS's specification allows.
    pub const MAX_LEN: usize = 512;

    /// Makes 20 random bytes, the one length that nitriding also takes.
    ///
    /// # Panics
    ///
    /// If the operating system has no randomness to give.
    pub fn random() -> Self {
        let mut bytes = vec![0; 20];
        SystemRandom::new().fill(&mut bytes).expect("the system's random source works");
        Self(bytes)
    }

    /// Takes a nonce that was made elsewhere.
    pub fn new(bytes: Vec<u8>) -> Result<Self, NonceError> {
        match bytes.len() {
            len if len < Self::MIN_LEN => Err(NonceError::Short(len)),
            len if len > Self::MAX_LEN => Err(NonceError::Long(len)),
            _ => Ok(Self(bytes)),
        }
    }

    /// The nonce itself.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Reads hex, in either case.
impl FromStr for Nonce {
    type Err = NonceError;

    fn from_str(text: &str) -> Result<Self, NonceError> {
        Self::new(hex::decode(text).map_err(|_| NonceError::Malformed)?)
    }
}

/// Writes hex.
impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

impl fmt::Debug for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nonce({self})")
    }
}

/// Why something cannot serve as a [`Nonce`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NonceError {
    /// The text is not hex.
    #[error("the nonce is malformed: it must be an even number of hex digits")]
    Malformed,
    /// It has only this many bytes.
    #[error("the nonce is too short: {0} bytes, and the least is {min}", min = Nonce::MIN_LEN)]
    Short(usize),
    /// It has this many bytes.
    #[error("the nonce is too long: {0} bytes, and the most is {max}", max = Nonce::MAX_LEN)]
    Long(usize),
}
