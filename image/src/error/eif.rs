//! What is wrong with an image file, or with its signature.

use crate::OutsideValidity;

/// Why a file is not a whole, consistent image. Sections count from 0.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Corrupt {
    /// It is some other kind of file.
    #[error("it does not begin with `.eif`, so it is not an enclave image")]
    Magic,
    /// It has this version.
    #[error("its format is version {0}, and versions 2 to 4 are known")]
    Version(u64),
    /// It ends too soon.
    #[error("it is truncated: it has {actual} bytes, and needs {expected}")]
    Truncated {
        /// The length that its header gives, or that of a header.
        expected: u64,
        /// Its length.
        actual: u64,
    },
    /// This many bytes are in no section.
    #[error("{0} bytes follow its last section")]
    TrailingBytes(u64),
    /// Its header lists this many sections.
    #[error("its header lists {0} sections, not 2 to 32")]
    SectionCount(u64),
    /// A section does not follow the one before it.
    #[error("its header puts section {index} at byte {actual}, not at {expected}")]
    Misplaced {
        /// The section.
        index: usize,
        /// Where the one before it ends.
        expected: u64,
        /// Where the header puts it.
        actual: u64,
    },
    /// A section has two sizes.
    #[error("section {index} has {listed} bytes by the header, and {own} by its own account")]
    SizesDisagree {
        /// The section.
        index: usize,
        /// Its size in the file's header.
        listed: u64,
        /// Its size in its own header.
        own: u64,
    },
    /// A section is of no known type.
    #[error("section {index} has the unknown type {kind}")]
    SectionType {
        /// The section.
        index: usize,
        /// Its type.
        kind: u64,
    },
    /// Its sections break this rule.
    #[error("it must have {0}")]
    Layout(&'static str),
    /// Some of its bytes have changed.
    #[error("it is corrupt: its CRC is {actual:08x}, and its header says {expected:08x}")]
    Crc {
        /// What the header says.
        expected: u64,
        /// What the bytes say.
        actual: u64,
    },
    /// It has a signature, which does not hold.
    #[error("its signature does not hold: {0}")]
    Signature(SignatureFault),
}

/// Why a signature cannot be made, or does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SignatureFault {
    /// The key is of another kind.
    #[error("the key is not an unencrypted P-384 (secp384r1) key in PEM")]
    Key,
    /// The certificate does not parse, for this reason.
    #[error("the certificate is not X.509 in PEM: {0}")]
    Certificate(String),
    /// The section does not parse, for this reason.
    #[error("it is malformed: {0}")]
    Malformed(String),
    /// The section does not fit into this many bytes.
    #[error("with the certificate it is over {0} bytes")]
    TooLarge(usize),
    /// The certificate is another key's.
    #[error("the signing key is not the certificate's")]
    WrongKey,
    /// It was made for another image.
    #[error("it is not over this image's PCR0")]
    WrongImage,
    /// The certificate has expired, or is not valid yet.
    #[error(transparent)]
    Dates(#[from] OutsideValidity),
}
