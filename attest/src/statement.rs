use minicbor::Decoder;

use crate::cbor::{self, Reader, required};
use crate::{Malformed, Sha256};

const VERSION: u64 = 1;
const PART: &str = "statement in user_data";

/// What Vestibule's runtime puts in `user_data`: [`PREFIX`](Self::PREFIX), then a CBOR map.
///
/// Outside callers choose none of it, so a verified document's statement is the enclave's word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// What the document was made for. It is good for nothing else.
    pub purpose: Purpose,
    /// Bytes that the app chose at start-up, such as the hash of its configuration.
    pub claim: Option<Vec<u8>>,
}

/// What a document was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To answer one request to `/attestation`, whose nonce is in the document.
    Https {
        /// The hash of the connection's SubjectPublicKeyInfo; `None` if it had no TLS.
        key: Option<Sha256>,
    },
    /// To answer many such requests, which are the leaves of a Merkle tree.
    HttpsBatch {
        /// The tree's root.
        root: Sha256,
        /// How many leaves it has.
        size: u32,
    },
}

impl Statement {
    /// Marks `user_data` as a statement. No caller may have the enclave sign bytes that begin so.
    pub const PREFIX: &[u8] = b"vestibule\0";
    /// The longest claim. It keeps `user_data` within the 512 bytes that strict verifiers allow.
    pub const MAX_CLAIM_LEN: usize = 256;

    /// Reads `user_data`. It is `None` without the prefix, and an error if anything is unknown.
    pub fn parse(user_data: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some(map) = user_data.strip_prefix(Self::PREFIX) else {
            return Ok(None);
        };
        let (mut version, mut purpose, mut claim) = (None, None, None);
        let (mut key, mut root, mut size, mut unknown) = (None, None, None, None);
        Reader::whole(PART, map, |reader| {
            reader.fields(PART, |reader, name| {
                match name {
                    "v" => version = Some(reader.read(PART, Decoder::u64)?),
                    "purpose" => purpose = Some(reader.read(PART, Decoder::str)?),
                    "key" => key = Some(read_hash(reader)?),
                    "root" => root = Some(read_hash(reader)?),
                    "size" => size = Some(reader.read(PART, Decoder::u32)?),
                    "claim" => claim = Some(reader.bytes(PART, 0, Self::MAX_CLAIM_LEN)?.to_vec()),
                    // Reported last: a newer version or purpose is the more useful thing to say.
                    _ => unknown = Some(reader.read(PART, Decoder::skip).map(|()| name)?),
                }
                Ok(())
            })
        })?;

        let refuse = |problem: String| Err(Malformed::new(PART, problem));
        let version = required("statement version", version)?;
        if version != VERSION {
            return refuse(format!("version {version}, and this verifier reads {VERSION}"));
        }
        let purpose = match (required("statement purpose", purpose)?, key, root, size) {
            (HTTPS, key, None, None) => Purpose::Https { key },
            (HTTPS_BATCH, None, Some(root), Some(size @ 1..)) => Purpose::HttpsBatch { root, size },
            (name @ (HTTPS | HTTPS_BATCH), ..) => {
                return refuse(format!("its fields do not fit the purpose {name:?}"));
            }
            (name, ..) => return refuse(format!("unknown purpose {name:?}")),
        };
        match unknown {
            Some(name) => refuse(format!("unknown field {name:?}")),
            None => Ok(Some(Self { purpose, claim })),
        }
    }

    /// The bytes for `user_data`.
    pub fn encode(&self) -> Vec<u8> {
        let own_fields = match self.purpose {
            Purpose::Https { key } => u64::from(key.is_some()),
            Purpose::HttpsBatch { .. } => 2,
        };
        let map = cbor::encode(|out| {
            out.map(2 + own_fields + u64::from(self.claim.is_some()))?;
            out.str("v")?.u64(VERSION)?;
            out.str("purpose")?.str(self.purpose.name())?;
            match self.purpose {
                Purpose::Https { key: None } => {}
                Purpose::Https { key: Some(key) } => out.str("key")?.bytes(&key.0)?.ok()?,
                Purpose::HttpsBatch { root, size } => {
                    out.str("root")?.bytes(&root.0)?.str("size")?.u32(size)?;
                }
            }
            match &self.claim {
                Some(claim) => out.str("claim")?.bytes(claim)?.ok(),
                None => Ok(()),
            }
        });
        [Self::PREFIX, &map].concat()
    }
}

pub(crate) const HTTPS: &str = "https";
pub(crate) const HTTPS_BATCH: &str = "https-batch";

impl Purpose {
    /// The name that the statement gives it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Https { .. } => HTTPS,
            Self::HttpsBatch { .. } => HTTPS_BATCH,
        }
    }
}

fn read_hash(reader: &mut Reader<'_>) -> Result<Sha256, Malformed> {
    let mut hash = [0; 32];
    hash.copy_from_slice(reader.bytes(PART, 32, 32)?);
    Ok(Sha256(hash))
}
