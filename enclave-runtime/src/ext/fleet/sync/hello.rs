//! The first message of each side. Nothing vouches for it until the documents do.

use tokio::io::{AsyncRead, AsyncReadExt};
use vestibule_attest::{Nonce, Sha256};

use super::error::SyncError;
use crate::ext::fleet::ledger::{Ledger, Lineage};
use crate::ext::fleet::store::random;

/// The protocol's name and version.
const MAGIC: &[u8; 9] = b"VESTSYNC\x01";
const HAS_STATE: u8 = 1;
const URGENT: u8 = 2;

pub(super) struct Hello {
    nonce: [u8; 32],
    pub(super) is_urgent: bool,
    /// The lineage and the digest of what this side has.
    pub(super) state: Option<(Lineage, Sha256)>,
}

impl Hello {
    pub(super) fn new(ledger: Option<&Ledger>, is_urgent: bool) -> Self {
        let state = ledger.map(|ledger| (ledger.lineage, ledger.digest()));
        Self { nonce: random(), is_urgent, state }
    }

    pub(super) fn nonce(&self) -> Nonce {
        Nonce::new(self.nonce.to_vec()).expect("32 bytes make a nonce")
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let flags = u8::from(self.state.is_some()) * HAS_STATE + u8::from(self.is_urgent) * URGENT;
        let (lineage, digest) = self.state.unwrap_or((Lineage([0; 16]), Sha256([0; 32])));
        [&MAGIC[..], &[flags], &self.nonce, &lineage.0, &digest.0].concat()
    }

    /// Only the one encoding of a hello is taken, so that the transcript covers every bit.
    pub(super) async fn read(peer: &mut (impl AsyncRead + Unpin)) -> Result<Self, SyncError> {
        let mut head = [0; 10];
        let mut nonce = [0; 32];
        let mut lineage = [0; 16];
        let mut digest = [0; 32];
        for field in [&mut head[..], &mut nonce, &mut lineage, &mut digest] {
            peer.read_exact(field).await?;
        }
        let [.., flags] = head;
        let state = (flags & HAS_STATE != 0).then_some((Lineage(lineage), Sha256(digest)));
        let hello = Self { nonce, is_urgent: flags & URGENT != 0, state };
        let is_exact = hello.encode() == [&head[..], &nonce, &lineage, &digest].concat();
        is_exact
            .then_some(hello)
            .ok_or(SyncError::Malformed("the peer's hello is not one of this version"))
    }
}
