//! No input panics the decoders of an attested stream, each message has one encoding, and only the
//! true proof and document attest, however the bytes are split.
#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use vestibule_attest::stream::{ALPN, Intent, Offer, Path, Step, check_round_trips};
use vestibule_attest::{Nonce, TlsBinding, Verifier, danger};

const DOCUMENT: &[u8] = include_bytes!("../../attest/testdata/batch.cbor");
/// The status, and then the port, the protocol and the flags, which TLS vouches for and no document.
const UNSIGNED: usize = 5;

/// The stream of the test vectors.
struct Session {
    verifier: Verifier,
    nonce: Nonce,
    tls: TlsBinding,
    now: SystemTime,
    answer: Vec<u8>,
}

static SESSION: LazyLock<Session> = LazyLock::new(|| {
    let vectors: Value =
        serde_json::from_str(include_str!("../../attest/testdata/vectors.json")).unwrap();
    let request = &vectors["batch"]["requests"][4];
    let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
    let exporter = bytes(&request["exporter"]).try_into().unwrap();
    let policy = danger::parse_policy(include_str!("../../attest/testdata/policy.yaml")).unwrap();
    Session {
        verifier: Verifier::new(policy),
        nonce: Nonce::new(bytes(&request["nonce"])).unwrap(),
        tls: TlsBinding::new(&bytes(&vectors["server_key"]), Some(exporter)),
        now: UNIX_EPOCH + Duration::from_millis(vectors["now_ms"].as_u64().unwrap()),
        answer: [&bytes(&vectors["stream"]["answer_before_document"]), DOCUMENT].concat(),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, input)) = input.split_first() else { return };
    let size = usize::from(size) + 1;
    check(input, size);
    // No input is near the true answer by chance, so also apply it to that as a difference.
    let mut near = SESSION.answer.clone();
    near.resize(near.len().max(input.len()), 0);
    near.iter_mut().zip(input).for_each(|(byte, change)| *byte ^= change);
    check(&near, size);
});

fn check(input: &[u8], size: usize) {
    check_round_trips(input);
    let used = attested_length(input, size);
    assert_eq!(used, attested_length(input, usize::MAX));
    if let Some(used) = used {
        assert!(input[0] == 0 && input[UNSIGNED..used] == SESSION.answer[UNSIGNED..]);
    } else {
        assert!(!input.starts_with(&SESSION.answer));
    }
}

/// How many bytes the answer had, if it is accepted in pieces of `size`.
fn attested_length(input: &[u8], size: usize) -> Option<usize> {
    let Session { verifier, nonce, tls, now, .. } = &*SESSION;
    let path = Offer::new(Intent::Bytes, 5432).begin(Some(ALPN), *tls, nonce.clone());
    let Ok(Path::Stream(mut handshake)) = path else { unreachable!() };
    let mut rest = input;
    loop {
        let (used, step) = handshake.receive(&rest[..size.min(rest.len())]).ok()?;
        rest = &rest[used..];
        match step {
            Step::Wait(next) => handshake = next,
            Step::Answered(answer) => {
                return answer.verify(verifier, *now).ok().map(|_| input.len() - rest.len());
            }
        }
    }
}
