//! What a document and its proof consist of, and their encodings. Nothing here decides on trust.

pub(crate) mod batch;
pub(crate) mod binding;
pub(crate) mod cbor;
pub(crate) mod certificate;
pub(crate) mod cose;
pub(crate) mod document;
pub mod encoding;
pub(crate) mod hash;
pub(crate) mod malformed;
pub(crate) mod nonce;
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) mod protocol;
pub(crate) mod settings;
pub(crate) mod statement;
pub(crate) mod stream;
pub(crate) mod timestamp;
