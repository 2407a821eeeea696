//! No input panics a decoder, and nothing verifies but what the test vectors' key signed.
#![no_main]

use std::sync::LazyLock;

use vestibule_attest::{Document, Statement, Verifier, danger, encoding};

static VERIFIER: LazyLock<Verifier> = LazyLock::new(|| {
    Verifier::new(danger::parse_policy(include_str!("../../attest/testdata/policy.yaml")).unwrap())
});
const GENUINE: [&[u8]; 2] = [
    include_bytes!("../../attest/testdata/plain.cbor"),
    include_bytes!("../../attest/testdata/batch.cbor"),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = encoding::decode(input).unwrap_or_else(|_| input.to_vec());

    if let Ok(document) = Document::parse_unverified(&bytes) {
        // The verifier stops at the first bad certificate; this reaches them all.
        document.certificates().for_each(drop);
        if let Ok(Some(statement)) = document.statement() {
            assert_eq!(Statement::parse(&statement.encode()), Ok(Some(statement)));
        }
    }
    // Inside a document, a change to the statement's length would break the lengths around it.
    drop(Statement::parse(&[Statement::PREFIX, input].concat()));

    match VERIFIER.verify_archived(&bytes, None) {
        Ok(_) => assert!(GENUINE.iter().any(|genuine| contains(&bytes, payload(genuine)))),
        Err(refusal) => assert!(!refusal.to_string().contains(char::is_control)),
    }
});

/// What lies between the vectors' 10 bytes of headers and 98 of signature.
fn payload(genuine: &[u8]) -> &[u8] {
    &genuine[10..genuine.len() - 98]
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
