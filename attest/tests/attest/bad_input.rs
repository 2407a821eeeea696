//! No change to a signed byte passes, and no input panics or allocates by a length that it claims.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use vestibule_attest::{Document, Policy, Proof, Statement, Verifier, encoding};

use crate::support::forge::Forge;
use crate::support::{assert_refused, assert_says};
use crate::vectors::{self, BATCH, PLAIN, Request};

/// It has accepted the genuine documents, so its cache is under test too.
static WARM: LazyLock<Verifier> = LazyLock::new(|| {
    let verifier = vectors::verifier();
    verifier.verify_archived(PLAIN, None).unwrap();
    Request::all()[0].batched(&verifier, BATCH).unwrap();
    verifier
});

#[test]
fn no_byte_of_a_document_can_change() {
    let [request, ..] = Request::all();
    for position in 0..BATCH.len() {
        let mut changed = BATCH.to_vec();
        changed[position] ^= 1 << (position % 8);
        assert!(request.batched(&WARM, &changed).is_err(), "byte {position}");
    }
}

#[test]
fn a_document_cut_anywhere_is_refused() {
    for len in 0..PLAIN.len() {
        assert_refused(WARM.verify_archived(&PLAIN[..len], None), "format", &["cut short"]);
    }
}

/// Reserving room for any of these would abort the test.
#[test]
fn claimed_lengths_allocate_nothing() {
    let forge = Forge::new();
    let verifier = forge.verifier();
    for kind in [0x5b, 0x7b, 0x9b, 0xbb] {
        for len in [u64::MAX, 1 << 46] {
            let claim = [&[kind], &len.to_be_bytes()[..]].concat();
            for field in ["module_id", "pcrs", "certificate", "cabundle", "nonce", "unknown"] {
                assert_refused(forge.draft().set(field, claim.clone()).verify(), "format", &[]);
            }
            for document in [claim.clone(), [&PLAIN[..7], &claim].concat(), forge.sign(&claim)] {
                assert_refused(verifier.verify_archived(&document, None), "format", &[]);
            }
            assert!(Statement::parse(&[Statement::PREFIX, &claim].concat()).is_err());
        }
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let forge = Forge::new();
    for opener in [0x81, 0x9f, 0xbf, 0xc1] {
        assert_refused(forge.draft().and("unknown", vec![opener; 12_000]).verify(), "format", &[]);
    }
    assert!(Policy::parse(&format!("other: {}", "[".repeat(100_000))).is_err());
}

#[test]
fn oversized_input_is_refused_for_its_size() {
    let huge = vec![b'A'; 1 << 20];
    assert_refused(WARM.verify_archived(&huge, None), "format", &["over 16640 bytes"]);
    assert_refused(Request::all()[0].batched(&WARM, &huge), "format", &["over 16640 bytes"]);
    assert_says(encoding::decode(&huge).unwrap_err(), &["over"]);
    assert_says(Proof::parse(&huge).unwrap_err(), &["longer"]);
}

/// Replaces up to `removed` bytes at `at` with `inserted`.
fn splice(bytes: &mut Vec<u8>, (at, removed, inserted): (Index, usize, Vec<u8>)) {
    let start = at.index(bytes.len() + 1);
    bytes.splice(start..bytes.len().min(start + removed), inserted);
}

fn edits() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
    vec((any::<Index>(), 0..3_usize, vec(any::<u8>(), 0..3)), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_edited_payload_is_refused(edits in edits()) {
        // The envelope is rebuilt around it, so that the edit gets past the length check.
        let (head, rest) = PLAIN.split_at(8);
        let (genuine, signature) = rest[2..].split_at(rest.len() - 2 - 98);
        let mut payload = genuine.to_vec();
        edits.into_iter().for_each(|edit| splice(&mut payload, edit));
        let len = u16::try_from(payload.len()).unwrap().to_be_bytes();
        let document = [head, &len, &payload, signature].concat();

        prop_assert_eq!(WARM.verify_archived(&document, None).is_ok(), payload == genuine);
        if let Ok(document) = Document::parse_unverified(&document) {
            document.certificates().for_each(drop);
            drop(document.statement());
        }
    }

    #[test]
    fn an_edited_proof_is_refused(leaf in 0..5_usize, edits in edits()) {
        let mut request = Request::all()[leaf].clone();
        let genuine = BASE64_STANDARD.decode(request.proof.to_string()).unwrap();
        let mut bytes = genuine.clone();
        edits.into_iter().for_each(|edit| splice(&mut bytes, edit));
        let accepted = Proof::parse(BASE64_STANDARD.encode(&bytes).as_bytes()).is_ok_and(|proof| {
            request.proof = proof;
            request.batched(&WARM, BATCH).is_ok()
        });
        prop_assert_eq!(accepted, bytes == genuine);
    }

    #[test]
    fn arbitrary_bytes_are_refused_by_every_reader(bytes in vec(any::<u8>(), 0..200)) {
        prop_assert!(WARM.verify_archived(&[&PLAIN[..7], &bytes].concat(), None).is_err());
        prop_assert!(Statement::parse(&[Statement::PREFIX, &bytes].concat()).is_err());
        prop_assert!(Policy::parse(&String::from_utf8_lossy(&bytes)).is_err());
        drop((Proof::parse(&bytes), encoding::decode(&bytes)));
    }

    #[test]
    fn every_spelling_of_a_document_gives_its_bytes(
        first in prop_oneof![Just(0x84_u8), Just(0xd2)],
        rest in vec(any::<u8>(), 1..200),
        width in 1..100_usize,
        line_end in "\n|\r\n| \n\n",
        start in "|\u{feff}|\n",
    ) {
        let raw = [vec![first], rest].concat();
        prop_assert_eq!(&encoding::decode(&raw)?, &raw);
        for text in [
            hex::encode(&raw),
            format!("0x{}", hex::encode_upper(&raw)),
            BASE64_STANDARD.encode(&raw),
            BASE64_URL_SAFE_NO_PAD.encode(&raw),
        ] {
            let mut saved = start.clone().into_bytes();
            text.as_bytes().chunks(width).for_each(|line| saved.extend([line, line_end.as_bytes()].concat()));
            prop_assert_eq!(&encoding::decode(&saved)?, &raw);
        }
    }
}
