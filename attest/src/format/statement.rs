//! The statement in `user_data`, which says what a document was made for.

use minicbor::Decoder;

use super::cbor::{self, Reader, required};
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
    /// Bytes that the app chose, such as the hash of a key.
    pub claim: Option<Vec<u8>>,
    /// Whether the enclave took settings from its parent. Verifiers that predate this refuse it.
    pub has_settings: bool,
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
    /// To show a parent's gateway which program is at the other end of a link.
    Link,
    /// To take one side of a key sync.
    Sync(SyncTerms),
}

/// What one side of a key sync vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncTerms {
    /// Which side it is.
    pub role: SyncRole,
    /// The hash of the exchange so far.
    pub transcript: Sha256,
    /// The version that its measured manifest gives its image.
    pub release: u32,
    /// The version of the state that it has.
    pub state: u64,
}

/// A side of a key sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncRole {
    /// It gives its state.
    Sender,
    /// It asks for the other's.
    Receiver,
}

/// The fields that depend on the purpose.
#[derive(Default, PartialEq)]
struct Fields<'a> {
    key: Option<Sha256>,
    root: Option<Sha256>,
    size: Option<u32>,
    role: Option<&'a str>,
    transcript: Option<Sha256>,
    release: Option<u32>,
    state: Option<u64>,
}

impl Fields<'_> {
    /// The purpose of this name, if exactly its fields are there.
    fn into_purpose(mut self, name: &str) -> Option<Purpose> {
        let purpose = match name {
            HTTPS => Purpose::Https { key: self.key.take() },
            HTTPS_BATCH => Purpose::HttpsBatch {
                root: self.root.take()?,
                size: self.size.take().filter(|&size| size > 0)?,
            },
            LINK => Purpose::Link,
            SYNC => Purpose::Sync(SyncTerms {
                role: match self.role.take()? {
                    SENDER => SyncRole::Sender,
                    RECEIVER => SyncRole::Receiver,
                    _ => return None,
                },
                transcript: self.transcript.take()?,
                release: self.release.take()?,
                state: self.state.take()?,
            }),
            _ => return None,
        };
        (self == Self::default()).then_some(purpose)
    }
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
        let mut version = None;
        let mut purpose = None;
        let mut claim = None;
        let mut has_settings = false;
        let mut fields = Fields::default();
        let mut unknown = None;
        Reader::whole(PART, map, |reader| {
            reader.fields(PART, |reader, name| {
                match name {
                    "v" => version = Some(reader.read(PART, Decoder::u64)?),
                    "purpose" => purpose = Some(reader.read(PART, Decoder::str)?),
                    "key" => fields.key = Some(read_hash(reader)?),
                    "root" => fields.root = Some(read_hash(reader)?),
                    "size" => fields.size = Some(reader.read(PART, Decoder::u32)?),
                    "role" => fields.role = Some(reader.read(PART, Decoder::str)?),
                    "transcript" => fields.transcript = Some(read_hash(reader)?),
                    "release" => fields.release = Some(reader.read(PART, Decoder::u32)?),
                    "state" => fields.state = Some(reader.read(PART, Decoder::u64)?),
                    "claim" => claim = Some(reader.bytes(PART, 0, Self::MAX_CLAIM_LEN)?.to_vec()),
                    "settings" => has_settings = reader.read(PART, Decoder::bool)?,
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
        let name = required("statement purpose", purpose)?;
        if ![HTTPS, HTTPS_BATCH, LINK, SYNC].contains(&name) {
            return refuse(format!("unknown purpose {name:?}"));
        }
        let Some(purpose) = fields.into_purpose(name) else {
            return refuse(format!("its fields do not fit the purpose {name:?}"));
        };
        match unknown {
            Some(name) => refuse(format!("unknown field {name:?}")),
            None => Ok(Some(Self { purpose, claim, has_settings })),
        }
    }

    /// The bytes for `user_data`.
    pub fn encode(&self) -> Vec<u8> {
        let own_fields = match self.purpose {
            Purpose::Https { key } => u64::from(key.is_some()),
            Purpose::HttpsBatch { .. } => 2,
            Purpose::Link => 0,
            Purpose::Sync(_) => 4,
        };
        let map = cbor::encode(|out| {
            out.map(
                2 + own_fields + u64::from(self.claim.is_some()) + u64::from(self.has_settings),
            )?;
            out.str("v")?.u64(VERSION)?;
            out.str("purpose")?.str(self.purpose.name())?;
            match self.purpose {
                Purpose::Https { key: None } | Purpose::Link => {}
                Purpose::Https { key: Some(key) } => out.str("key")?.bytes(&key.0)?.ok()?,
                Purpose::HttpsBatch { root, size } => {
                    out.str("root")?.bytes(&root.0)?.str("size")?.u32(size)?;
                }
                Purpose::Sync(SyncTerms { role, transcript, release, state }) => {
                    let role = if role == SyncRole::Sender { SENDER } else { RECEIVER };
                    out.str("role")?.str(role)?.str("transcript")?.bytes(&transcript.0)?;
                    out.str("release")?.u32(release)?.str("state")?.u64(state)?;
                }
            }
            if self.has_settings {
                out.str("settings")?.bool(true)?;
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
pub(crate) const LINK: &str = "link";
pub(crate) const SYNC: &str = "sync";
const SENDER: &str = "sender";
const RECEIVER: &str = "receiver";

impl Purpose {
    /// The name that the statement gives it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Https { .. } => HTTPS,
            Self::HttpsBatch { .. } => HTTPS_BATCH,
            Self::Link => LINK,
            Self::Sync(_) => SYNC,
        }
    }
}

fn read_hash(reader: &mut Reader<'_>) -> Result<Sha256, Malformed> {
    let mut hash = [0; 32];
    hash.copy_from_slice(reader.bytes(PART, 32, 32)?);
    Ok(Sha256(hash))
}
