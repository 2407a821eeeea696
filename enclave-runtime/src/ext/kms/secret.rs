//! Bytes that must not be left behind or printed.

use std::fmt;

use zeroize::Zeroizing;

/// Bytes that are wiped when they are dropped. `Debug` shows only how many there are.
pub struct Secret(pub(super) Zeroizing<Vec<u8>>);

impl Secret {
    /// The bytes. Copies of them are the caller's to wipe.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({} bytes)", self.0.len())
    }
}
