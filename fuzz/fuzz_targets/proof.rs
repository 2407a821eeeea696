//! No input panics the proof's decoder or checker, and only the true proof passes.
#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use vestibule_attest::{Nonce, Proof, TlsBinding, Verifier, danger};

const DOCUMENT: &[u8] = include_bytes!("../../attest/testdata/batch.cbor");

/// The last request of the test vectors, whose leaf has no sibling on two levels.
struct Request {
    verifier: Verifier,
    nonce: Nonce,
    tls: TlsBinding,
    now: SystemTime,
    proof: String,
}

static REQUEST: LazyLock<Request> = LazyLock::new(|| {
    let vectors: Value =
        serde_json::from_str(include_str!("../../attest/testdata/vectors.json")).unwrap();
    let request = &vectors["batch"]["requests"][4];
    let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
    let exporter = bytes(&request["exporter"]).try_into().unwrap();
    let policy = danger::parse_policy(include_str!("../../attest/testdata/policy.yaml")).unwrap();
    Request {
        verifier: Verifier::new(policy),
        nonce: Nonce::new(bytes(&request["nonce"])).unwrap(),
        tls: TlsBinding::new(&bytes(&vectors["server_key"]), Some(exporter)),
        now: UNIX_EPOCH + Duration::from_millis(vectors["now_ms"].as_u64().unwrap()),
        proof: request["proof"].as_str().unwrap().to_owned(),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
    // Few inputs are base64 by chance.
    check(BASE64_STANDARD.encode(input).as_bytes());
    // And none is near the true proof by chance, so also apply the input to it as a difference.
    let mut near = BASE64_STANDARD.decode(&REQUEST.proof).unwrap();
    near.resize(near.len().max(input.len()), 0);
    near.iter_mut().zip(input).for_each(|(byte, change)| *byte ^= change);
    check(BASE64_STANDARD.encode(near).as_bytes());
});

fn check(header: &[u8]) {
    let Request { verifier, nonce, tls, now, proof: genuine } = &*REQUEST;
    let accepted = Proof::parse(header).is_ok_and(|proof| {
        assert_eq!(proof.to_string().as_bytes(), header);
        verifier.verify_batched(DOCUMENT, &proof, nonce, tls, *now).is_ok()
    });
    assert_eq!(accepted, header == genuine.as_bytes());
}
