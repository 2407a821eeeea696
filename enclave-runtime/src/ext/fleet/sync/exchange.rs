//! One exchange, in which a receiver gets a sender's ledger.
//!
//! ```text
//! receiver ─▶ hello: nonce R                    ◀─ sender: hello: nonce S
//! receiver ─▶ one-time key K, document(nonce S, "receiver", T1 = hash(service, hellos, K))
//! sender   ─▶ ledger sealed to K, document(nonce R, "sender", hash(T1, sealed), its version)
//! ```
//!
//! HPKE does not say who sealed a message, so the sender's document does.
//!
//! Equal hellos end the exchange, unless the receiver has just written. A parent could forge a hello,
//! so then the documents follow, around an empty message: they prove that the sender has the write.

use std::io;
use std::time::Duration;

use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as HPKE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use vestibule_attest::{Document, Sha256, SyncRole};

use super::authenticator::Authenticator;
use super::error::SyncError;
use super::hello::Hello;
use crate::ext::fleet::ledger::{Ledger, OtherLineage};
use crate::ext::fleet::store::Store;

const HELLO_TIME: Duration = Duration::from_secs(2);
const KEY_LEN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The peer has no state, or none of our lineage.
    Nothing,
    /// It has what we have.
    InSync,
    /// It had something else, which we have merged.
    Pulled,
}

/// The receiver's side.
pub(super) async fn pull(
    auth: &Authenticator,
    store: &Store,
    mut peer: impl AsyncRead + AsyncWrite + Unpin,
    is_urgent: bool,
) -> Result<Outcome, SyncError> {
    let ledger = store.read(Ledger::clone);
    let ours = Hello::new(ledger.as_ref(), is_urgent);
    peer.write_all(&ours.encode()).await?;
    let theirs = timeout(HELLO_TIME, Hello::read(&mut peer))
        .await
        .map_err(|_| SyncError::TimedOut(HELLO_TIME))??;
    let is_in_sync = theirs.state == ours.state;
    if theirs.state.is_none() || (is_in_sync && !is_urgent) {
        peer.shutdown().await?;
        return Ok(theirs.state.map_or(Outcome::Nothing, |_| Outcome::InSync));
    }

    let (public_key, secret_key) = HPKE.generate_key_pair()?;
    let asked = request_hash(auth, &ours, &theirs, &public_key.0);
    let version = ledger.as_ref().map_or(0, Ledger::version);
    let document = auth.attest(SyncRole::Receiver, asked, version, &theirs.nonce()).await?;
    write_fields(&mut peer, &[&public_key.0, &document]).await?;
    if same_lineage(&ours, &theirs).is_err() {
        // Our document lets the peer report the split. Its own hello proves nothing to us.
        peer.shutdown().await?;
        return Ok(Outcome::Nothing);
    }

    let encapsulated = match read_field(&mut peer, KEY_LEN).await {
        Ok(field) => field,
        // It gives no proof, but there is nothing to wait for either.
        Err(_) if is_in_sync => return Ok(Outcome::InSync),
        Err(_) => return Err(SyncError::Withheld),
    };
    let sealed = read_field(&mut peer, Ledger::MAX_ENCODED).await?;
    let document = read_field(&mut peer, Document::MAX_LEN).await?;
    let _ = peer.shutdown().await;
    let given = hash(&[&asked.0, &encapsulated, &sealed]);
    let sender = auth.admit(&document, SyncRole::Sender, given, &ours.nonce())?;

    let opened =
        HPKE.open(&EncapsulatedSecret(encapsulated), &asked.0, &[], &sealed, &secret_key)?;
    let ledger = if is_in_sync { ledger } else { Ledger::decode(&opened).ok() };
    let ledger = (ledger.filter(|ledger| ledger.version() == sender.state))
        .ok_or(SyncError::Malformed("the peer's state is not the one that it attested"))?;
    if !sender.is_us {
        store.acknowledge(&ledger);
    }
    store.merge(ledger)?;
    Ok(if is_in_sync { Outcome::InSync } else { Outcome::Pulled })
}

/// The sender's side. It calls `request_round` if the peer says that it has just written.
pub(super) async fn serve(
    auth: &Authenticator,
    store: &Store,
    mut peer: impl AsyncRead + AsyncWrite + Unpin,
    request_round: impl FnOnce(),
) -> Result<(), SyncError> {
    let theirs = Hello::read(&mut peer).await?;
    let ledger = store.read(Ledger::clone);
    let ours = Hello::new(ledger.as_ref(), false);
    peer.write_all(&ours.encode()).await?;
    let is_in_sync = theirs.state == ours.state;
    if let Some(ledger) = ledger.filter(|_| !is_in_sync || theirs.is_urgent) {
        if theirs.is_urgent && !is_in_sync {
            request_round();
        }
        let public_key = read_field(&mut peer, KEY_LEN).await?;
        let document = read_field(&mut peer, Document::MAX_LEN).await?;
        let asked = request_hash(auth, &theirs, &ours, &public_key);
        let receiver = auth.admit(&document, SyncRole::Receiver, asked, &ours.nonce())?;
        same_lineage(&ours, &theirs)?;

        let transfer = (!is_in_sync).then(|| auth.begin_transfer(receiver)).transpose()?;
        let message = if transfer.is_some() { ledger.encode() } else { Vec::new() };
        let (encapsulated, sealed) =
            HPKE.seal(&asked.0, &[], &message, &HpkePublicKey(public_key))?;
        drop(message);
        let given = hash(&[&asked.0, &encapsulated.0, &sealed]);
        let document =
            auth.attest(SyncRole::Sender, given, ledger.version(), &theirs.nonce()).await?;
        write_fields(&mut peer, &[&encapsulated.0, &sealed, &document]).await?;
    }
    peer.shutdown().await?;
    // Leaving before the peer has would count as a reset.
    let _ = peer.read(&mut [0]).await;
    Ok(())
}

fn same_lineage(ours: &Hello, theirs: &Hello) -> Result<(), OtherLineage> {
    match ours.state.zip(theirs.state) {
        Some(((ours, _), (theirs, _))) if ours != theirs => Err(OtherLineage { ours, theirs }),
        _ => Ok(()),
    }
}

fn request_hash(
    auth: &Authenticator,
    receiver: &Hello,
    sender: &Hello,
    public_key: &[u8],
) -> Sha256 {
    hash(&[auth.service.as_bytes(), &receiver.encode(), &sender.encode(), public_key])
}

/// Each part is hashed by itself, so that bytes cannot move from one to the next.
fn hash(parts: &[&[u8]]) -> Sha256 {
    Sha256::of(&parts.iter().flat_map(|part| Sha256::of(part).0).collect::<Vec<_>>())
}

async fn write_fields(peer: &mut (impl AsyncWrite + Unpin), fields: &[&[u8]]) -> io::Result<()> {
    for field in fields {
        peer.write_u32(field.len().try_into().map_err(io::Error::other)?).await?;
        peer.write_all(field).await?;
    }
    Ok(())
}

/// Memory grows with the bytes that arrive, and not with the length that a stranger claims.
async fn read_field(
    peer: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<Vec<u8>, SyncError> {
    let length = peer.read_u32().await?;
    let mut field = Vec::new();
    if length as usize > limit {
        return Err(SyncError::Malformed("the peer sent a field that is too long"));
    }
    match peer.take(length.into()).read_to_end(&mut field).await? == length as usize {
        true => Ok(field),
        false => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
    }
}
