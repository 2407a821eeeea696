//! The certificates' rules, and the cache of verified chains.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CustomExtension, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};

use crate::support::assert_refused;
use crate::support::forge::{Forge, HOUR, Plan, made, nonce, p384_key};

const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const LEAF: usize = 4;

#[track_caller]
fn assert_chain_refused(alter: impl FnOnce(&mut Vec<Plan>), evidence: &[&str]) {
    assert_refused(Forge::with_chain(alter).draft().verify(), "certificate", evidence);
}

fn extension(oid: &[u64], content: &[u8], critical: bool) -> CustomExtension {
    let mut extension = CustomExtension::from_oid_content(oid, content.to_vec());
    extension.set_criticality(critical);
    extension
}

#[test]
fn a_chain_under_another_root_is_refused() {
    let outcome = Forge::new().draft().verify_with(&Forge::new().verifier());
    assert_refused(outcome, "root", &["not AWS's"]);
}

#[test]
fn a_certificate_from_another_chain_is_refused_at_any_position() {
    let other = Forge::new();
    for position in 1..=LEAF {
        let mut forge = Forge::new();
        forge.chain[position].clone_from(&other.chain[position]);
        let evidence = [&*format!("certificate {position} "), "not signed by"];
        assert_refused(forge.draft().verify(), "certificate", &evidence);
    }
}

#[test]
fn the_bundle_must_be_in_order() {
    let mut forge = Forge::new();
    forge.chain.swap(1, 2);
    assert_refused(forge.draft().verify(), "certificate", &["certificate 1 ", "CN=regional"]);
}

#[test]
fn a_document_signed_by_another_key_is_refused() {
    let forge = Forge { leaf_key: p384_key(), ..Forge::new() };
    assert_refused(forge.draft().verify(), "signature", &[]);
}

#[test]
fn every_issuer_must_be_a_ca_that_may_sign_certificates() {
    for position in 0..LEAF {
        let which = format!("certificate {position} ");
        for not_ca in [IsCa::NoCa, IsCa::ExplicitNoCa] {
            assert_chain_refused(|chain| chain[position].params.is_ca = not_ca, &[&which, "CA"]);
        }
        for usage in [vec![], vec![KeyUsagePurpose::DigitalSignature]] {
            let alter = |chain: &mut Vec<Plan>| chain[position].params.key_usages = usage;
            assert_chain_refused(alter, &[&which, "keyCertSign"]);
        }
    }
}

#[test]
fn a_cas_constraints_must_be_critical_and_stated_once() {
    const CA_TRUE: &[u8] = &[0x30, 0x03, 0x01, 0x01, 0xff];
    let zonal_with = |is_ca, critical| {
        Forge::with_chain(|chain| {
            chain[2].params.is_ca = is_ca;
            chain[2].params.custom_extensions =
                vec![extension(BASIC_CONSTRAINTS, CA_TRUE, critical)];
        })
    };
    zonal_with(IsCa::NoCa, true).draft().verify().unwrap();
    assert_refused(zonal_with(IsCa::NoCa, false).draft().verify(), "certificate", &["critical"]);
    let twice = zonal_with(IsCa::Ca(BasicConstraints::Unconstrained), true);
    assert_refused(twice.draft().verify(), "certificate", &["not valid X.509"]);
}

#[test]
fn path_lengths_are_respected_the_roots_too() {
    for (position, allowed) in [(0, 2), (1, 1), (2, 0)] {
        assert_chain_refused(
            |chain| chain[position].params.is_ca = IsCa::Ca(BasicConstraints::Constrained(allowed)),
            &[&format!("certificate {position} "), &format!("allows {allowed} CAs")],
        );
    }
}

#[test]
fn the_leaf_must_be_for_signing_and_no_ca() {
    assert_chain_refused(|chain| chain[LEAF].params.key_usages.clear(), &["digitalSignature"]);
    assert_chain_refused(|chain| drop(chain.pop()), &["CN=instance", "is a CA"]);
    let path_length_only = extension(BASIC_CONSTRAINTS, &[0x30, 0x03, 0x02, 0x01, 0x00], true);
    assert_chain_refused(
        |chain| {
            chain[LEAF].params.is_ca = IsCa::NoCa;
            chain[LEAF].params.custom_extensions = vec![path_length_only];
        },
        &["has a path length"],
    );
}

#[test]
fn every_key_must_be_p384() {
    for position in 0..=LEAF {
        assert_chain_refused(
            |chain| chain[position].key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap(),
            &[&format!("certificate {position} "), "not P-384"],
        );
    }
}

#[test]
fn the_unsigned_copy_of_the_signature_algorithm_is_checked() {
    const ECDSA_WITH_SHA384: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x03];
    let mut forge = Forge::new();
    let leaf = &mut forge.chain[LEAF];
    let outer = leaf.windows(8).rposition(|oid| oid == ECDSA_WITH_SHA384).unwrap();
    leaf[outer + 7] = 0x02;
    assert_refused(forge.draft().verify(), "certificate", &["ecdsa-with-SHA384"]);
}

#[test]
fn an_unknown_extension_is_refused_only_if_critical() {
    let with = |position: usize, critical| {
        let unknown = extension(&[1, 2, 3, 4], &[0x05, 0x00], critical);
        Forge::with_chain(|chain| chain[position].params.custom_extensions = vec![unknown])
    };
    for position in 0..=LEAF {
        with(position, false).draft().verify().unwrap();
        assert_refused(with(position, true).draft().verify(), "certificate", &["1.2.3.4"]);
    }
}

#[test]
fn validity_includes_both_of_its_ends() {
    let forge = Forge::new();
    let archived = |time| forge.verifier().verify_archived(&forge.draft().at(time).sign(), None);
    let end = made() + 3 * HOUR;
    archived(made()).unwrap();
    archived(end + Duration::from_millis(999)).unwrap();
    assert_refused(archived(made() - Duration::from_millis(1)), "validity", &[]);
    let evidence = ["CN=leaf", "to 2030-01-01T03:00:00Z", "not at 2030-01-01T03:00:01Z"];
    assert_refused(archived(end + Duration::from_secs(1)), "validity", &evidence);
}

#[test]
fn a_chain_that_has_expired_since_the_document_was_made_fails_a_live_check() {
    let forge = Forge::new();
    let end = made() + 3 * HOUR;
    let document = forge.draft().at(end).sign();
    let after =
        |seconds| forge.verifier().verify(&document, &nonce(), end + Duration::from_secs(seconds));
    after(60).unwrap();
    assert_refused(after(61), "validity", &["CN=leaf"]);
}

#[test]
fn a_cached_chain_expires_with_any_of_its_certificates() {
    for position in 0..=LEAF {
        let forge = Forge::with_chain(|chain| {
            let params = &mut chain[position].params;
            params.not_after = params.not_before + HOUR;
        });
        let verifier = forge.verifier();
        forge.draft().verify_with(&verifier).unwrap();
        let later = made() + 2 * HOUR;
        let outcome = verifier.verify(&forge.draft().at(later).sign(), &nonce(), later);
        assert_refused(outcome, "validity", &[&format!("certificate {position} ")]);
        assert_eq!(verifier.work().chains, 1);
    }
}

#[test]
fn a_cached_chain_vouches_for_no_other_signature_or_chain() {
    let forge = Forge::new();
    let verifier = forge.verifier();
    forge.draft().verify_with(&verifier).unwrap();
    forge.draft().verify_with(&verifier).unwrap();
    assert_eq!((verifier.work().chains, verifier.work().documents), (1, 2));

    let mut forge = Forge { leaf_key: p384_key(), ..forge };
    assert_refused(forge.draft().verify_with(&verifier), "signature", &[]);
    let mut other = Forge::new();
    (forge.chain[LEAF], forge.leaf_key) = (other.chain.remove(LEAF), other.leaf_key);
    assert_refused(forge.draft().verify_with(&verifier), "certificate", &["not signed by"]);
}

#[test]
fn a_certificates_name_cannot_act_on_a_terminal() {
    let forge = Forge::with_chain(|chain| {
        chain[LEAF].params.distinguished_name.push(DnType::CommonName, "\x1b[2J\u{9b}\u{202e}\n");
        chain[LEAF].params.key_usages.clear();
    });
    let message = forge.draft().verify().unwrap_err().to_string();
    assert!(message.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{message:?}");
}
