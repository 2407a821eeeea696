//! Exchanges between simulated enclaves, with a parent between them that can do as it likes.

use std::path::Path;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use vestibule_attest::nsm::{self, Measured, Nsm};
use vestibule_attest::server::{Endpoint, Session};
use vestibule_attest::{Nonce, Refusal, Sha256, SyncRole, extended_pcr};

use super::Authenticator;
use super::error::SyncError;
use super::exchange::{Outcome, pull, serve};
use crate::Manifest;
use crate::ext::fleet::store::Store;
use crate::platform::Identity;

const SECRET: &str = "the fleet's secret";
const ROLE: &str = "arn:aws:iam::123456789012:role/fleet";
const SIGNER: [u8; 48] = [0xab; 48];

struct Enclave {
    auth: Authenticator,
    store: Store,
    endpoint: Endpoint,
}

impl Enclave {
    /// `more` goes into the manifest's `sync` block.
    fn boot(dir: &Path, measured: &Measured, more: &str) -> Self {
        Self::boot_named(dir, measured, "test", more)
    }

    fn boot_named(dir: &Path, measured: &Measured, name: &str, more: &str) -> Self {
        let text = format!(
            "{{version: v1, name: {name}, egress: {{allow: [p]}}, sync: {{listen_port: 1, peers: [p], {more}}}}}"
        );
        let manifest = Manifest::parse(&text, "test").unwrap();
        let mut nsm = Nsm::simulate(dir, measured).unwrap();
        let identity = Identity::read(&mut nsm, Some(dir)).unwrap();
        let endpoint = Endpoint::start(nsm, None).unwrap();
        let block = manifest.sync().unwrap();
        let auth = Authenticator::new(manifest.name(), block, &identity, endpoint.clone()).unwrap();
        Self { auth, store: Store::default(), endpoint }
    }

    fn with_secret(self) -> Self {
        self.store.create(|| {});
        self.store.write_app(None, SECRET.into()).unwrap();
        self
    }

    fn has_secret(&self) -> bool {
        self.store.peek_app().value().is_some_and(|value| value == SECRET)
    }
}

fn image(name: &str) -> Measured {
    Measured::new(name.as_bytes(), b"")
}

struct Recording {
    pulled: Result<Outcome, SyncError>,
    given: Result<(), SyncError>,
    up: Vec<u8>,
    down: Vec<u8>,
}

/// Passes bytes on, flips the one at `flip`, and returns what it saw.
async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    flip: Option<usize>,
) -> Vec<u8> {
    let mut seen = Vec::new();
    while let Ok(byte) = from.read_u8().await {
        let _ = to.write_u8(byte ^ u8::from(flip == Some(seen.len()))).await;
        seen.push(byte);
    }
    let _ = to.shutdown().await;
    seen
}

async fn exchange(receiver: &Enclave, sender: &Enclave, flips: [Option<usize>; 2]) -> Recording {
    record(receiver, sender, flips, false).await
}

async fn record(
    receiver: &Enclave,
    sender: &Enclave,
    flips: [Option<usize>; 2],
    is_urgent: bool,
) -> Recording {
    let (near, parent_near) = duplex(1 << 16);
    let (parent_far, far) = duplex(1 << 16);
    let (from_near, to_near) = split(parent_near);
    let (from_far, to_far) = split(parent_far);
    let (pulled, given, up, down) = tokio::join!(
        pull(&receiver.auth, &receiver.store, near, is_urgent),
        serve(&sender.auth, &sender.store, far, || {}),
        carry(from_near, to_far, flips[0]),
        carry(from_far, to_near, flips[1]),
    );
    Recording { pulled, given, up, down }
}

#[tokio::test]
async fn a_peer_of_the_same_image_gets_the_state_and_the_parent_sees_none_of_it() {
    let dir = tempfile::tempdir().unwrap();
    let boot = || Enclave::boot(dir.path(), &image("a"), "");
    let sender = boot().with_secret();
    let receiver = boot();
    let Recording { pulled, down, .. } = exchange(&receiver, &sender, [None; 2]).await;
    assert_eq!(pulled.unwrap(), Outcome::Pulled);
    assert!(receiver.has_secret());
    assert!(!down.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()));
    assert_eq!(exchange(&receiver, &sender, [None; 2]).await.pulled.unwrap(), Outcome::InSync);

    let stranger = boot().with_secret();
    let Recording { pulled, given, down, .. } = exchange(&stranger, &sender, [None; 2]).await;
    assert!(matches!((pulled, given), (Ok(Outcome::Nothing), Err(SyncError::Lineage(_)))));
    assert_eq!(down.len(), 90, "it sent more than its hello");
    // A lineage that only the parent has changed is not reported as a split.
    let given = exchange(&receiver, &sender, [Some(42), Some(58)]).await.given;
    assert!(matches!(given, Err(SyncError::Altered)));
}

#[tokio::test]
async fn another_image_a_debug_enclave_and_another_role_get_nothing_and_give_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let role = format!("role: '{ROLE}'");
    let ours = image("a").with_pcr(3, extended_pcr(ROLE.as_bytes()));
    let debug = (0..3).fold(ours.clone(), |measured, index| measured.with_pcr(index, [0; 48]));
    let other_image = image("b").with_pcr(3, extended_pcr(ROLE.as_bytes()));
    for (theirs, rule) in [(other_image, "pcr"), (debug, "debug"), (image("a"), "role")] {
        let boot = |measured| Enclave::boot(dir.path(), measured, &role);
        let sender = boot(&ours).with_secret();
        let stranger = boot(&theirs);
        let given = exchange(&stranger, &sender, [None; 2]).await.given;
        match given.unwrap_err() {
            SyncError::Refused(refusal) => assert_eq!(refusal.rule(), rule),
            SyncError::OtherRole(_) => assert_eq!("role", rule),
            other => panic!("{other}"),
        }
        assert!(stranger.store.read(|_| ()).is_none());

        let newcomer = boot(&ours);
        exchange(&newcomer, &stranger.with_secret(), [None; 2]).await.pulled.unwrap_err();
        assert!(newcomer.store.read(|_| ()).is_none());
    }
}

#[tokio::test]
async fn a_receiver_refuses_a_stranger_that_would_give_to_it() {
    let dir = tempfile::tempdir().unwrap();
    let admits_us = format!("upgrades: {{signer: {}, version: 0}}", "ab".repeat(48));
    let stranger = Enclave::boot(dir.path(), &image("b"), &admits_us).with_secret();
    let newcomer = Enclave::boot(dir.path(), &image("a").with_pcr(8, SIGNER), "");
    let Recording { pulled, given, .. } = exchange(&newcomer, &stranger, [None; 2]).await;
    assert!(given.is_ok() && matches!(pulled, Err(SyncError::Refused(Refusal::Pcr { .. }))));
    assert!(newcomer.store.read(|_| ()).is_none());
}

#[tokio::test]
async fn a_signers_images_get_the_state_only_toward_equal_or_higher_versions() {
    let dir = tempfile::tempdir().unwrap();
    let boot = |name, signer, version: u32| {
        let upgrades = format!("upgrades: {{signer: {}, version: {version}}}", "ab".repeat(48));
        Enclave::boot(dir.path(), &image(name).with_pcr(8, signer), &upgrades)
    };
    let sender = boot("a", SIGNER, 5).with_secret();
    for (signer, version, gets) in
        [(SIGNER, 6, true), (SIGNER, 5, true), (SIGNER, 4, false), ([1; 48], 6, false)]
    {
        let receiver = boot("b", signer, version);
        let given = exchange(&receiver, &sender, [None; 2]).await.given;
        assert_eq!((given.is_ok(), receiver.has_secret()), (gets, gets), "version {version}");
    }
}

#[tokio::test]
async fn by_default_a_signers_image_under_another_role_or_none_gets_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let upgrades = format!("upgrades: {{signer: {}, version: 1}}", "ab".repeat(48));
    let any = format!("{upgrades}, role: any");
    for role in [Some(ROLE), None] {
        for (block, gets) in [(&upgrades, false), (&any, true)] {
            let sender = Enclave::boot(dir.path(), &image("a").with_pcr(8, SIGNER), block);
            let theirs = image("b").with_pcr(8, SIGNER).with_role(role);
            let receiver = Enclave::boot(dir.path(), &theirs, &any);
            let given = exchange(&receiver, &sender.with_secret(), [None; 2]).await.given;
            assert_eq!(matches!(given, Err(SyncError::OtherRole(_))), !gets, "{given:?}");
            assert_eq!(receiver.has_secret(), gets);
        }
    }
}

#[tokio::test]
async fn the_same_signer_under_another_name_gets_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let upgrades = format!("upgrades: {{signer: {}, version: 1}}", "ab".repeat(48));
    let boot = |program, name| {
        Enclave::boot_named(dir.path(), &image(program).with_pcr(8, SIGNER), name, &upgrades)
    };
    let sender = boot("a", "shop").with_secret();
    let other = boot("b", "blog");
    let Recording { given, down, .. } = exchange(&other, &sender, [None; 2]).await;
    assert!(matches!(given, Err(SyncError::Altered)), "{given:?}");
    assert_eq!(down.len(), 90, "it sent more than its hello");

    let upgrade = boot("b", "shop");
    exchange(&upgrade, &sender, [None; 2]).await.given.unwrap();
    assert!(upgrade.has_secret());
}

#[tokio::test]
async fn a_true_peers_document_of_another_purpose_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, peer] = [(); 2].map(|()| Enclave::boot(dir.path(), &image("a"), ""));
    let nonce = Nonce::random();
    let transcript = Sha256::of(b"this exchange");

    // A parent can get the first two for any nonce, and a supervised program the third.
    let uri = format!("/attestation?nonce={}", hex::encode(nonce.as_bytes())).parse().unwrap();
    let https = peer.endpoint.respond(&http::Method::GET, &uri, &Session::plain()).await;
    let link = peer.endpoint.attest_link(&nonce).await.unwrap();
    let request = nsm::Request {
        nonce: Some(nonce.as_bytes().to_vec()),
        user_data: Some(transcript.0.to_vec()),
        ..nsm::Request::default()
    };
    let apps = peer.endpoint.attest(request).await.unwrap();
    for document in [https.into_body(), link, apps] {
        for role in [SyncRole::Receiver, SyncRole::Sender] {
            let failure = ours.auth.admit(&document, role, transcript, &nonce).err();
            assert!(
                matches!(failure, Some(SyncError::Refused(Refusal::Purpose { .. }))),
                "{failure:?}"
            );
        }
    }

    let sync = peer.auth.attest(SyncRole::Receiver, transcript, 0, &nonce).await.unwrap();
    assert!(ours.auth.admit(&sync, SyncRole::Receiver, transcript, &nonce).is_ok());
    let as_sender = ours.auth.admit(&sync, SyncRole::Sender, transcript, &nonce);
    assert!(matches!(as_sender, Err(SyncError::Altered)));
}

#[tokio::test]
async fn only_another_enclaves_document_shows_that_a_peer_has_a_write() {
    let dir = tempfile::tempdir().unwrap();
    let [writer, peer] = [(); 2].map(|()| Enclave::boot(dir.path(), &image("a"), ""));
    writer.store.create(|| {});
    exchange(&peer, &writer, [None; 2]).await.pulled.unwrap();
    let write = writer.store.write_app(None, SECRET.into()).unwrap();

    // The peer lacks it; the writer asks itself; the parent forges a hello that claims it.
    record(&writer, &peer, [None; 2], true).await.pulled.unwrap();
    let Recording { pulled, down, .. } = record(&writer, &writer, [None; 2], true).await;
    pulled.unwrap();
    let forged = tokio::io::join(&down[..90], Vec::new());
    assert_eq!(pull(&writer.auth, &writer.store, forged, true).await.unwrap(), Outcome::InSync);
    assert!(!writer.store.is_on_peer(write));

    exchange(&peer, &writer, [None; 2]).await.pulled.unwrap();
    assert_eq!(record(&writer, &peer, [None; 2], true).await.pulled.unwrap(), Outcome::InSync);
    assert!(writer.store.is_on_peer(write));
}

#[tokio::test]
async fn a_replay_of_either_side_gets_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let boot = || Enclave::boot(dir.path(), &image("a"), "");
    let sender = boot().with_secret();
    let late = boot();
    let Recording { up, down, .. } = exchange(&boot(), &sender, [None; 2]).await;

    let mut answer = Vec::new();
    let given = serve(&sender.auth, &sender.store, tokio::io::join(&up[..], &mut answer), || {});
    assert!(matches!(given.await, Err(SyncError::Refused(Refusal::Nonce { .. }))));
    assert_eq!(answer.len(), 90, "it sent more than its hello");

    let pulled = pull(&late.auth, &late.store, tokio::io::join(&down[..], Vec::new()), false);
    assert!(matches!(pulled.await, Err(SyncError::Refused(Refusal::Nonce { .. }))));
    assert!(late.store.read(|_| ()).is_none());
}

#[tokio::test]
async fn an_exchange_with_any_field_altered_gives_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let boot = || Enclave::boot(dir.path(), &image("a"), "");
    let sender = boot().with_secret();
    let receiver = boot();
    // The magic, flags, nonce, lineage and digest; the key; what follows it; and a document.
    for offset in [0, 9, 10, 42, 58, 94, 125, 140, 400, 2000] {
        for flips in [[Some(offset), None], [None, Some(offset)]] {
            let _ = exchange(&receiver, &sender, flips).await;
            assert!(receiver.store.read(|_| ()).is_none(), "{flips:?}");
        }
    }
    exchange(&receiver, &sender, [None; 2]).await.pulled.unwrap();
    assert!(receiver.has_secret());
}
