//! The published test vectors, which another implementation made.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use vestibule_attest::{
    Assurance, Document, Nonce, Proof, Refusal, TlsBinding, VerifiedDocument, Verifier, danger,
};

use crate::support::assert_refused;

pub(crate) const PLAIN: &[u8] = include_bytes!("../../testdata/plain.cbor");
pub(crate) const BATCH: &[u8] = include_bytes!("../../testdata/batch.cbor");

pub(crate) fn verifier() -> Verifier {
    Verifier::new(danger::parse_policy(include_str!("../../testdata/policy.yaml")).unwrap())
}

/// One leaf of the batch. The first also asked for the plain document.
#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) proof: Proof,
    pub(crate) nonce: Nonce,
    server_key: Vec<u8>,
    exporter: Option<[u8; 32]>,
    pub(crate) now: SystemTime,
}

impl Request {
    pub(crate) fn all() -> [Self; 5] {
        let vectors: Value =
            serde_json::from_str(include_str!("../../testdata/vectors.json")).unwrap();
        let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
        std::array::from_fn(|index| {
            let request = &vectors["batch"]["requests"][index];
            Self {
                proof: Proof::parse(request["proof"].as_str().unwrap().as_bytes()).unwrap(),
                nonce: Nonce::new(bytes(&request["nonce"])).unwrap(),
                server_key: bytes(&vectors["server_key"]),
                exporter: Some(bytes(&request["exporter"]).try_into().unwrap()),
                now: UNIX_EPOCH + Duration::from_millis(vectors["now_ms"].as_u64().unwrap()),
            }
        })
    }

    pub(crate) fn batched(
        &self,
        verifier: &Verifier,
        document: &[u8],
    ) -> Result<VerifiedDocument, Refusal> {
        verifier.verify_batched(document, &self.proof, &self.nonce, &self.tls(), self.now)
    }

    fn plain(&self, document: &[u8]) -> Result<VerifiedDocument, Refusal> {
        verifier().verify_connection(document, &self.nonce, &self.tls(), self.now)
    }

    pub(crate) fn tls(&self) -> TlsBinding {
        TlsBinding::new(&self.server_key, self.exporter)
    }
}

#[test]
fn the_plain_document_binds_its_key_and_no_other() {
    let [request, ..] = Request::all();
    let verified = request.plain(PLAIN).unwrap();
    assert_eq!(verified.assurance(), Assurance::Connection);
    assert_eq!(verified.document().statement().unwrap().unwrap().claim.unwrap(), b"demo");

    let elsewhere = Request { server_key: b"other".to_vec(), ..request };
    let both_keys = ["5cd252fb0ce89324", &elsewhere.tls().key().to_string()];
    assert_refused(elsewhere.plain(PLAIN), "binding", &both_keys);
}

#[test]
fn a_batchs_signature_is_checked_once_and_every_proof_each_time() {
    let verifier = verifier();
    let requests = Request::all();
    for (mine, request) in requests.iter().enumerate() {
        for (theirs, other) in requests.iter().enumerate() {
            let mixed = Request { proof: other.proof.clone(), ..request.clone() };
            assert_eq!(mixed.batched(&verifier, BATCH).is_ok(), mine == theirs);
        }
    }
    assert_eq!(verifier.work().documents, 1);
}

#[test]
fn a_leaf_binds_the_nonce_the_key_and_the_session() {
    let [request, other, ..] = Request::all();
    for changed in [
        Request { nonce: other.nonce, ..request.clone() },
        Request { server_key: b"other".to_vec(), ..request.clone() },
        Request { exporter: other.exporter, ..request.clone() },
        Request { exporter: None, ..request },
    ] {
        assert_refused(changed.batched(&verifier(), BATCH), "proof", &["leaf 0 of 5"]);
    }
}

#[test]
fn a_cached_batch_still_goes_stale() {
    let verifier = verifier();
    let [mut request, ..] = Request::all();
    request.batched(&verifier, BATCH).unwrap();
    request.now += Duration::from_secs(301);
    assert_refused(request.batched(&verifier, BATCH), "freshness", &[]);
}

#[test]
fn a_batch_must_match_the_policy_too() {
    let policy = include_str!("../../testdata/policy.yaml").replace("PCR1", "PCR3");
    let verifier = Verifier::new(danger::parse_policy(&policy).unwrap());
    assert_refused(Request::all()[0].batched(&verifier, BATCH), "pcr", &["PCR3"]);
}

#[test]
fn a_document_for_one_purpose_is_refused_for_the_other() {
    let [request, ..] = Request::all();
    assert_refused(request.batched(&verifier(), PLAIN), "purpose", &["is https,"]);
    assert_refused(request.plain(BATCH), "nonce", &["absent"]);
}

#[test]
fn statements_are_written_as_the_vectors_have_them() {
    for bytes in [PLAIN, BATCH] {
        let document = Document::parse_unverified(bytes).unwrap();
        assert_eq!(document.statement().unwrap().unwrap().encode(), document.user_data().unwrap());
    }
}
