use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use vestibule_attest::nsm::{Measured, Nsm, Request};
use vestibule_attest::{Document, PcrSet, Policy, Verifier, danger};

use crate::support::{assert_refused, assert_says, outside_data};

fn document(dir: &Path, measured: &Measured) -> Vec<u8> {
    Nsm::simulate(dir, measured).unwrap().attest(Request::default()).unwrap()
}

fn app() -> Measured {
    Measured::new(b"app", b"manifest")
}

#[test]
fn a_simulated_root_fails_by_default() {
    let dir = tempfile::tempdir().unwrap();
    let bytes = document(dir.path(), &app());
    let pcr0 = PcrSet::new().with(0, Document::parse_unverified(&bytes).unwrap().pcr(0).unwrap());
    let verifier = Verifier::new(Policy::new([pcr0.unwrap()]).unwrap());
    assert_refused(verifier.verify_archived(&bytes, None), "root", &["641a0321a3e244ef"]);
}

#[test]
fn an_unsigned_document_is_read_only_as_the_enclaves_own() {
    let dir = tempfile::tempdir().unwrap();
    let signed = document(dir.path(), &app());
    // As QEMU writes it: the algorithm is -1.
    let unsigned = [&[0x84, 0x43, 0xa1, 0x01, 0x20], &signed[6..]].concat();
    assert_eq!(Document::parse_own(&unsigned), Document::parse_unverified(&signed));
    let verifier = Verifier::new(danger::policy_from_file(dir.path().join("policy.yaml")).unwrap());
    assert_refused(verifier.verify_archived(&unsigned, None), "format", &["ES384"]);
}

#[test]
fn the_time_is_that_of_a_fresh_document() {
    let dir = tempfile::tempdir().unwrap();
    let mut nsm = Nsm::simulate(dir.path(), &app()).unwrap();
    let before = SystemTime::now();
    let time = nsm.time().unwrap();
    let after = SystemTime::now();
    assert!((before.into()..=after.into()).contains(&time), "{time:?}");
}

#[test]
fn the_policy_file_accepts_the_newest_enclave_only() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().join("not/yet/made");
    let older = [
        Measured::current_exe(b"manifest").unwrap(),
        Measured::new(b"app", b"other"),
        Measured::new(b"appm", b"anifest"),
        app().and(b"argument"),
    ];
    let older = older.map(|measured| document(&dir, &measured));
    let newest = document(&dir, &app());

    let verifier = Verifier::new(danger::policy_from_file(dir.join("policy.yaml")).unwrap());
    verifier.verify_archived(&newest, None).unwrap();
    for document in older {
        assert_refused(verifier.verify_archived(&document, None), "pcr", &["PCR0"]);
    }
}

#[test]
fn simulators_that_start_at_once_share_one_root() {
    let dir = tempfile::tempdir().unwrap();
    let start = Barrier::new(8);
    let documents = thread::scope(|scope| {
        let simulate = || {
            start.wait();
            document(dir.path(), &app())
        };
        [(); 8].map(|()| scope.spawn(simulate)).map(|thread| thread.join().unwrap())
    });

    let verifier = Verifier::new(danger::policy_from_file(dir.path().join("policy.yaml")).unwrap());
    for document in documents {
        verifier.verify_archived(&document, None).unwrap();
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 4);
    let key = fs::metadata(dir.path().join("root.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
}

#[test]
fn its_documents_have_the_real_size_and_lifetimes() {
    let dir = tempfile::tempdir().unwrap();
    let bytes = document(dir.path(), &app());
    // A smaller one would flatter every benchmark. AWS's smallest have about 4,400 bytes.
    assert!((4300..4600).contains(&bytes.len()), "{} bytes", bytes.len());
    let document = Document::parse_unverified(&bytes).unwrap();
    let hours = document.certificates().map(Result::unwrap).map(|certificate| {
        let end = SystemTime::from(certificate.not_after);
        end.duration_since(certificate.not_before.into()).unwrap().as_secs() / 3600
    });
    assert_eq!(hours.collect::<Vec<_>>(), [30 * 365 * 24, 20 * 24, 6 * 24, 24, 3]);
    assert_eq!(document.pcrs().len(), 16);
}

#[test]
fn it_is_never_faster_than_the_device() {
    let dir = tempfile::tempdir().unwrap();
    let mut nsm = Nsm::simulate(dir.path(), &app()).unwrap();
    let start = Instant::now();
    (0..50).for_each(|_| drop(nsm.attest(Request::default()).unwrap()));
    assert!(start.elapsed() >= 50 * Duration::from_micros(1100));
}

#[test]
fn unusable_requests_and_directories_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let mut nsm = Nsm::simulate(dir.path(), &app()).unwrap();
    let long = Request { public_key: Some(vec![0; 1025]), ..Request::default() };
    assert_says(nsm.attest(long).unwrap_err(), &["public_key is 1025 bytes"]);

    let key = dir.path().join("root.key");
    assert_says(Nsm::simulate(&key, &app()).unwrap_err(), &["cannot create", "root.key"]);
    fs::write(&key, "half a file").unwrap();
    assert_says(Nsm::simulate(dir.path(), &app()).unwrap_err(), &["root.key", "delete it"]);
}

#[test]
#[ignore = "needs check.py in VESTIBULE_TEST_DATA, and Python with cbor2 and cryptography"]
fn a_second_implementation_accepts_its_documents() {
    let dir = tempfile::tempdir().unwrap();
    let request =
        Request { nonce: Some(vec![1; 512]), user_data: Some(vec![2; 512]), public_key: None };
    let path = dir.path().join("document.cbor");
    fs::write(&path, Nsm::simulate(dir.path(), &app()).unwrap().attest(request).unwrap()).unwrap();

    let output = Command::new(env::var_os("VESTIBULE_TEST_PYTHON").unwrap_or("python3".into()))
        .args([outside_data("check.py"), "--root".into(), dir.path().join("root.pem"), path])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let reports: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(reports[0]["spec_deviations"], serde_json::json!([]));
    assert_eq!(reports[0]["nonce"], "01".repeat(512));
}

#[test]
fn an_executable_is_measured_as_its_bytes_are() {
    let bytes = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    assert_eq!(Measured::current_exe(b"a").unwrap(), Measured::new(&bytes, b"a"));
}
