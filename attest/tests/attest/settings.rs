//! An enclave that took settings from its parent, and the policies that accept it.

use std::time::SystemTime;

use http::Method;
use vestibule_attest::nsm::{self, Measured, Nsm, Request};
use vestibule_attest::server::{Endpoint, Session};
use vestibule_attest::{Document, Nonce, Verifier, danger, settings_pcr};

use crate::support::forge::{Forge, pcrs};
use crate::support::{assert_refused, assert_says};

#[tokio::test]
async fn each_kind_of_its_documents_needs_a_policy_that_pins_the_settings_or_takes_any() {
    let dir = tempfile::tempdir().unwrap();
    let policy = || std::fs::read_to_string(dir.path().join("policy.yaml")).unwrap();
    let mut nsm = Nsm::simulate(dir.path(), &Measured::new(b"", b"")).unwrap();
    let unpinned = policy();
    nsm.lock_settings(b"staging").unwrap();
    assert!(matches!(nsm.lock_settings(b"production"), Err(nsm::Error::PcrInUse(_))));
    let pin =
        |settings: &[u8]| format!("{unpinned}    PCR16: {}\n", hex::encode(settings_pcr(settings)));

    let endpoint = Endpoint::start(nsm, None).unwrap();
    let nonce = Nonce::random();
    let uri = format!("/attestation?nonce={}", hex::encode(nonce.as_bytes())).parse().unwrap();
    let public = endpoint.respond(&Method::GET, &uri, &Session::plain()).await.into_body();
    assert!(
        Document::parse_unverified(&public).unwrap().statement().unwrap().unwrap().has_settings
    );
    let link = endpoint.attest_link(&nonce).await.unwrap();
    // As nitriding's, and as the app's own, it has no statement.
    let bare = Request { nonce: Some(nonce.as_bytes().into()), ..Request::default() };
    for document in [public, link, endpoint.attest(bare).await.unwrap()] {
        let verifier = |text: &str| Verifier::new(danger::parse_policy(text).unwrap());
        let verify = |text: &str| verifier(text).verify(&document, &nonce, SystemTime::now());
        assert_refused(verify(&unpinned), "settings", &["vestibule-image policy", "settings: any"]);
        assert_refused(verifier(&unpinned).verify_archived(&document, None), "settings", &[]);
        let nitriding =
            verifier(&unpinned).verify_nitriding(&document, &nonce, b"", SystemTime::now());
        assert_refused(nitriding, "settings", &[]);
        assert_refused(verify(&pin(b"production")), "pcr", &["PCR16", "settings"]);
        assert_refused(verify(&(pin(b"production") + "settings: any")), "pcr", &["PCR16"]);

        let set = &unpinned[unpinned.find("  - PCR0").unwrap()..];
        for accepting in [
            policy(),
            pin(b"staging"),
            pin(b"staging").replace("accept:\n", &format!("accept:\n{set}")),
            format!("{unpinned}settings: any"),
            format!("{unpinned}    settings: Any"),
        ] {
            verify(&accepting).unwrap();
        }
    }
    for word in ["none", "false", "", "staging.env"] {
        let error = danger::parse_policy(&format!("{unpinned}settings: {word}")).unwrap_err();
        assert_says(error, &["settings"]);
    }
}

#[test]
fn other_softwares_use_of_pcr16_is_not_taken_for_settings() {
    let forge = Forge::new();
    let plain = forge.draft().verify().unwrap();
    let mut all =
        Vec::from_iter(plain.document().pcrs().iter().map(|(&index, pcr)| (index, &pcr[..])));
    all.push((16, &[7; 48]));
    forge.draft().set("pcrs", pcrs(&all)).verify().unwrap();
}
