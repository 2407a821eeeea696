//! What is wrong with an image file, or with its signature.

use crate::validity::OutsideValidity;

/// Why a file is not a whole, consistent image. Sections count from 0.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Corrupt {
    #[error("it does not begin with `.eif`, so it is not an enclave image")]
    Magic,
    #[error("its format is version {0}, and versions 2 to 4 are known")]
    Version(u64),
    #[error("it is truncated: it has {actual} bytes, and needs {expected}")]
    Truncated { expected: u64, actual: u64 },
    #[error("{0} bytes follow its last section")]
    TrailingBytes(u64),
    #[error("its header lists {0} sections, not 2 to 32")]
    SectionCount(u64),
    #[error("its header puts section {index} at byte {actual}, not at {expected}")]
    Misplaced { index: usize, expected: u64, actual: u64 },
    #[error("section {index} has {listed} bytes by the header, and {own} by its own account")]
    SizesDisagree { index: usize, listed: u64, own: u64 },
    #[error("section {index} has the unknown type {kind}")]
    SectionType { index: usize, kind: u64 },
    #[error("it must have {0}")]
    Layout(&'static str),
    #[error("it is corrupt: its CRC is {actual:08x}, and its header says {expected:08x}")]
    Crc { expected: u64, actual: u64 },
    #[error("its signature does not hold: {0}")]
    Signature(SignatureFault),
}

/// Why a signature cannot be made, or does not hold.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SignatureFault {
    #[error("the key is not an unencrypted P-384 (secp384r1) key in PEM")]
    Key,
    #[error("the certificate is not X.509 in PEM: {0}")]
    Certificate(String),
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error("with the certificate it is over {0} bytes")]
    TooLarge(usize),
    #[error("the signing key is not the certificate's")]
    WrongKey,
    #[error("it is not over this image's PCR0")]
    WrongImage,
    #[error(transparent)]
    Dates(#[from] OutsideValidity),
}
