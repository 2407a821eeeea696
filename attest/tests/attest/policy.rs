//! Which enclaves a policy accepts, and how fresh their documents must be.

use std::time::Duration;

use vestibule_attest::{Assurance, Nonce, PcrSet, Policy, PolicyError, Verifier, danger};

use crate::support::assert_refused;
use crate::support::forge::{Forge, HOUR, IMAGE, made, nonce, pcr_set, pcrs};

fn only(index: u8, byte: u8) -> PcrSet {
    PcrSet::new().with(index, &[byte; 48]).unwrap()
}

#[test]
fn an_empty_policy_is_refused() {
    assert_eq!(Policy::new([]), Err(PolicyError::Empty));
    assert_eq!(Policy::new([PcrSet::new()]), Err(PolicyError::Unpinned { set: 0 }));
}

#[test]
fn every_set_must_pin_the_image_or_its_signer() {
    // The last is the PCR8 of every unsigned image.
    for loose in [only(1, 1), only(3, 3), only(4, 4), only(8, 0)] {
        assert_eq!(Policy::new([only(0, 1), loose]), Err(PolicyError::Unpinned { set: 1 }));
    }
}

#[test]
fn a_signer_admits_any_image_that_it_signed_and_no_other() {
    let forge = Forge::new();
    let verifier = Verifier::new(forge.policy([only(8, 8)]));
    let signed_by = |signer| forge.draft().set("pcrs", pcrs(&[(0, &[9; 48]), (8, &[signer; 48])]));
    signed_by(8).verify_with(&verifier).unwrap();
    assert_refused(signed_by(0).verify_with(&verifier), "pcr", &["PCR8 is 0000"]);
    assert_refused(forge.draft().verify_with(&verifier), "pcr", &["PCR8 is absent"]);
}

#[test]
fn a_debug_document_fails_by_default() {
    let forge = Forge::new();
    let debug = forge.draft().image([0; 3]);
    let zeros = Verifier::new(forge.policy([pcr_set([0; 3])]));
    assert_refused(debug.verify_with(&zeros), "debug", &[]);
    assert_refused(zeros.verify_archived(&debug.sign(), None), "debug", &[]);

    let signer = Verifier::new(forge.policy([only(8, 8)]));
    for unmeasured in [pcrs(&[(0, &[0; 48]), (8, &[8; 48])]), pcrs(&[(8, &[8; 48])])] {
        assert_refused(forge.draft().set("pcrs", unmeasured).verify_with(&signer), "debug", &[]);
    }
}

#[test]
fn allowing_debug_does_not_skip_the_pcrs() {
    let forge = Forge::new();
    let allowing = |image| Verifier::new(danger::allow_debug(forge.policy([pcr_set(image)])));
    let debug = forge.draft().image([0; 3]);
    assert!(debug.verify_with(&allowing([0; 3])).unwrap().document().is_debug());
    assert_refused(debug.verify_with(&allowing(IMAGE)), "pcr", &["PCR0"]);
}

#[test]
fn a_wrong_pcr_is_named_with_both_values() {
    let outcome = Forge::new().draft().image([0xa0, 0xa1, 0xff]).verify();
    let evidence = format!("PCR2 is {}, expected {}", "ff".repeat(48), "a2".repeat(48));
    assert_refused(outcome, "pcr", &[&evidence]);
}

#[test]
fn old_and_new_images_both_pass_but_a_mix_of_them_fails() {
    let old = [1, 2, 3];
    let new = [4, 5, 6];
    let forge = Forge::new();
    let verifier = Verifier::new(forge.policy([pcr_set(old), pcr_set(new)]));
    forge.draft().image(old).verify_with(&verifier).unwrap();
    forge.draft().image(new).verify_with(&verifier).unwrap();
    let mixed = forge.draft().image([4, 2, 6]).verify_with(&verifier);
    assert_refused(mixed, "pcr", &["PCR1 is 0202", "expected 0505", "set 2"]);
}

#[test]
fn a_clock_thirty_seconds_slow_passes() {
    // The chain begins at the document's own second: nothing is backdated.
    let forge = Forge::new();
    let now = made() - Duration::from_secs(30);
    forge.verifier().verify(&forge.draft().sign(), &nonce(), now).unwrap();
}

#[test]
fn a_clock_three_days_off_fails_and_is_suspected() {
    let forge = Forge::new();
    let at = |now| forge.verifier().verify(&forge.draft().sign(), &nonce(), now);
    assert_refused(at(made() - 72 * HOUR), "freshness", &["clock", "2030-01-01", "2029-12-29"]);
    assert_refused(at(made() + 72 * HOUR), "freshness", &["clock", "2030-01-01", "2030-01-04"]);
}

#[test]
fn a_document_is_fresh_only_within_the_policys_window() {
    let forge = Forge::new();
    let time = made() + HOUR;
    let document = forge.draft().at(time).sign();
    let usual = forge.policy([pcr_set(IMAGE)]);
    let strict = usual.clone().with_max_age(Duration::from_secs(5)).with_clock_skew(Duration::ZERO);
    for (policy, skew, age) in [(usual, 60, 300), (strict, 0, 5)] {
        let verifier = Verifier::new(policy);
        let at = |now| verifier.verify(&document, &nonce(), now);
        let first = time - Duration::from_secs(skew);
        let last = time + Duration::from_secs(age);
        at(first).unwrap();
        at(last).unwrap();
        assert_refused(at(first - Duration::from_millis(1)), "freshness", &["slow"]);
        assert_refused(at(last + Duration::from_millis(1)), "freshness", &["replayed"]);
    }
}

#[test]
fn a_live_check_needs_the_whole_nonce() {
    let forge = Forge::new();
    assert_refused(forge.draft().without("nonce").verify(), "nonce", &["absent", "expected 4e4e"]);
    for other in [vec![0x4e; 19], vec![0x4e; 21], vec![0x4f; 20]] {
        let outcome =
            forge.verifier().verify(&forge.draft().sign(), &Nonce::new(other).unwrap(), made());
        assert_refused(outcome, "nonce", &["is 4e4e"]);
    }
}

#[test]
fn an_archived_check_skips_only_freshness() {
    let forge = Forge::new();
    let verifier = forge.verifier();
    let document = forge.draft().sign();
    assert_eq!(verifier.verify_archived(&document, None).unwrap().assurance(), Assurance::Archived);
    assert_refused(verifier.verify_archived(&document, Some(b"other")), "nonce", &[]);
    assert_refused(verifier.verify_archived(&forge.draft().image([1; 3]).sign(), None), "pcr", &[]);
}

#[test]
fn each_of_several_policies_keeps_its_own_root_and_settings() {
    let [a, b, stranger] = [(); 3].map(|()| Forge::new());
    let debugging = danger::allow_debug(b.policy([pcr_set([2; 3])]));
    let others = [debugging, a.policy([pcr_set([3; 3]), pcr_set([0; 3])])];
    let verifier = Verifier::any_of(a.policy([pcr_set([1; 3])]), others);
    let verify = |forge: &Forge, image| forge.draft().image(image).verify_with(&verifier);
    for (forge, image) in [(&a, [1; 3]), (&b, [2; 3]), (&a, [3; 3])] {
        verify(forge, image).unwrap();
    }
    assert_refused(verify(&b, [1; 3]), "pcr", &[]);
    assert_refused(verify(&a, [2; 3]), "pcr", &[]);
    assert_refused(verify(&a, [0; 3]), "debug", &[]);
    assert_refused(verify(&a, [3, 3, 9]), "pcr", &["PCR2 is 0909", "expected 0303"]);
    assert_refused(verify(&stranger, [1; 3]), "root", &[]);

    let verified = verify(&b, [2; 3]).unwrap();
    verifier.recheck(&verified).unwrap();
    assert_refused(Verifier::new(a.policy([pcr_set([2; 3])])).recheck(&verified), "root", &[]);
    assert_refused(Verifier::new(b.policy([pcr_set([1; 3])])).recheck(&verified), "pcr", &[]);
}
