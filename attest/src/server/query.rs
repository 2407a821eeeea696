use crate::format::protocol::{BATCH_PARAMETER, BATCH_VERSION, NONCE_PARAMETER};
use crate::{Nonce, NonceError};

/// All that an outside caller may choose.
pub(super) struct Query {
    pub(super) nonce: Nonce,
    pub(super) batched: bool,
}

impl Query {
    pub(super) fn parse(query: &str) -> Result<Self, BadQuery> {
        let mut nonce = None;
        let mut batch = None;
        for pair in query.split('&') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (name, slot) = match name {
                NONCE_PARAMETER => (NONCE_PARAMETER, &mut nonce),
                BATCH_PARAMETER => (BATCH_PARAMETER, &mut batch),
                _ => continue,
            };
            if slot.replace(value).is_some() {
                return Err(BadQuery::Repeated(name));
            }
        }
        let nonce = nonce.filter(|nonce| !nonce.is_empty()).ok_or(BadQuery::NoNonce)?.parse()?;
        match batch {
            None | Some(BATCH_VERSION) => Ok(Self { nonce, batched: batch.is_some() }),
            Some(_) => Err(BadQuery::BatchVersion),
        }
    }
}

/// No message repeats the caller's text.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadQuery {
    #[error(
        "the nonce is missing: add ?nonce=HEX, with {} to {} random bytes",
        Nonce::MIN_LEN,
        Nonce::MAX_LEN
    )]
    NoNonce,
    #[error(transparent)]
    Nonce(#[from] NonceError),
    #[error("the query is malformed: {0} is given twice")]
    Repeated(&'static str),
    #[error("unknown batch format: this enclave serves batch={BATCH_VERSION}")]
    BatchVersion,
}
