//! Documents that AWS signed.

use std::fs;

use serde_json::Value;
use vestibule_attest::{PcrSet, Policy, Verifier, danger};

use crate::support::{Run, assert_refused, outside_data};

/// Each document, with what it is known to hold.
fn documents() -> Vec<(Vec<u8>, Value)> {
    let expected = fs::read(outside_data("expected.json")).unwrap();
    let expected: Vec<Value> = serde_json::from_slice(&expected).unwrap();
    assert_eq!(expected.len(), fs::read_dir(outside_data("documents")).unwrap().count());
    assert!(!expected.is_empty());
    let read = |name| fs::read(outside_data(&format!("documents/{name}.cbor"))).unwrap();
    let with_bytes =
        |values: &Value| (read(values["name"].as_str().unwrap().to_owned()), values.clone());
    expected.iter().map(with_bytes).collect()
}

fn pcr0(expected: &Value) -> &str {
    expected["pcrs"]["0"].as_str().unwrap()
}

#[test]
#[ignore = "needs AWS-signed documents in VESTIBULE_TEST_DATA"]
fn every_real_document_verifies_with_its_known_values() {
    for (bytes, expected) in documents() {
        let pin = format!("--pcr=0={}", pcr0(&expected));
        let mut args = vec!["verify", "-", "--archived", "--json", &pin];
        if expected["debug"] == true {
            Run::new(&args, &bytes).fails(1, &["debug mode"]);
            args.push("--allow-debug");
        }
        let report = Run::new(&args, &bytes).json();
        assert_eq!(report["aws_root"], true, "{}: {report}", expected["name"]);
        for field in
            ["module_id", "timestamp_ms", "debug", "pcrs", "nonce", "user_data", "public_key"]
        {
            assert_eq!(report[field], expected[field], "{field} of {}", expected["name"]);
        }
        assert_eq!(report["certificates"][4]["not_before"], expected["leaf_not_before"]);
        assert_eq!(report["certificates"][4]["not_after"], expected["leaf_not_after"]);
    }
}

#[test]
#[ignore = "needs AWS-signed documents in VESTIBULE_TEST_DATA"]
fn no_byte_of_a_real_document_can_change() {
    let (bytes, expected) = documents().pop().unwrap();
    let policy = Policy::new([PcrSet::new().with_hex(0, pcr0(&expected)).unwrap()]).unwrap();
    let verifier = Verifier::new(danger::allow_debug(policy));
    verifier.verify_archived(&bytes, None).unwrap();
    for position in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[position] ^= 1 << (position % 8);
        assert!(verifier.verify_archived(&changed, None).is_err(), "byte {position}");
    }
}

#[test]
#[ignore = "needs AWS-signed documents in VESTIBULE_TEST_DATA"]
fn what_aws_signed_for_other_things_than_enclaves_is_refused() {
    let verifier = Verifier::new(Policy::new([PcrSet::new().with(0, &[1; 48]).unwrap()]).unwrap());
    let paths =
        fs::read_dir(outside_data("must-refuse")).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|ext| ext == "cbor")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        // For its form: the PCR above would refuse anything.
        assert_refused(verifier.verify_archived(&fs::read(path).unwrap(), None), "format", &[]);
    }
}
