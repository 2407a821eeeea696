use std::sync::Arc;

use super::chain::Chain;
use super::root::AWS_ROOT;
use crate::{Document, Sha256};

/// A document that a [`Verifier`](crate::Verifier) accepted. Nothing else can make one.
///
/// Clones are cheap.
#[derive(Clone, Debug)]
pub struct VerifiedDocument {
    pub(crate) signed: Arc<Signed>,
    pub(crate) assurance: Assurance,
}

/// How much a [`VerifiedDocument`] proves about an enclave that the policy accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assurance {
    /// It made this document at some time. It may be long gone.
    Archived,
    /// It made this document just now, for this nonce. Anyone may have relayed it.
    Fresh,
    /// It made this document just now, and it holds this connection's TLS key.
    Connection,
}

impl VerifiedDocument {
    /// The document's fields.
    pub fn document(&self) -> &Document {
        &self.signed.document
    }

    /// What was proved.
    pub fn assurance(&self) -> Assurance {
        self.assurance
    }

    /// The hash of the root certificate that vouches for it.
    pub fn root(&self) -> Sha256 {
        self.signed.root
    }

    /// Whether that root is AWS's, rather than one that the policy put in its place.
    pub fn is_from_aws(&self) -> bool {
        self.root() == AWS_ROOT
    }
}

/// A document whose signature and chain hold at its own time.
#[derive(Debug)]
pub(crate) struct Signed {
    pub(crate) document: Document,
    pub(crate) chain: Arc<Chain>,
    pub(crate) root: Sha256,
}
