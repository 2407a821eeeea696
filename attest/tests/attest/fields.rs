//! The envelope's and the payload's rules. Every faulty document here is properly signed.

use vestibule_attest::{Assurance, Statement, TlsBinding};

use crate::support::assert_refused;
use crate::support::forge::{Forge, bytes, cbor, made, nonce, pcrs};

const NULL: u8 = 0xf6;

#[test]
fn a_good_document_verifies() {
    let verified = Forge::new().draft().verify().unwrap();
    assert_eq!(verified.assurance(), Assurance::Fresh);
    assert_eq!(verified.document().module_id(), "i-0-enc0");
    assert!(!verified.is_from_aws());
}

#[test]
fn each_required_field_must_be_present_and_not_null() {
    let forge = Forge::new();
    for field in ["module_id", "digest", "timestamp", "pcrs", "certificate", "cabundle"] {
        assert_refused(forge.draft().without(field).verify(), "format", &[field, "missing"]);
        assert_refused(forge.draft().set(field, vec![NULL]).verify(), "format", &[field]);
    }
}

#[test]
fn values_outside_the_specification_are_refused() {
    let forge = Forge::new();
    for (field, value, evidence) in [
        ("module_id", cbor(""), "empty"),
        ("module_id", bytes(b"i-0"), "expected text"),
        ("digest", cbor("SHA256"), "SHA256"),
        ("timestamp", cbor(0), "out of range"),
        ("timestamp", cbor(u64::MAX), "out of range"),
        ("timestamp", cbor(-1), "expected u64"),
        ("pcrs", pcrs(&[]), "empty"),
        ("pcrs", pcrs(&[(32, &[1; 48])]), "PCR32"),
        ("pcrs", pcrs(&[(0, &[1; 47])]), "PCR0 is not 32, 48 or 64"),
        ("pcrs", pcrs(&[(0, &[1; 48]), (0, &[0xa0; 48])]), "PCR0 appears twice"),
        ("certificate", bytes(&[]), "0 bytes"),
        ("certificate", bytes(&[1; 1025]), "1025 bytes"),
        ("cabundle", vec![0x80], "empty"),
        ("cabundle", vec![0x81, 0x40], "0 bytes"),
        ("user_data", bytes(&[1; 1025]), "1025 bytes"),
        ("public_key", cbor("text"), "expected bytes"),
    ] {
        assert_refused(forge.draft().set(field, value).verify(), "format", &[field, evidence]);
    }
}

#[test]
fn a_repeated_field_is_refused() {
    let forge = Forge::new();
    for (field, value) in forge.draft().fields {
        assert_refused(forge.draft().and(field, value).verify(), "format", &[field, "twice"]);
    }
}

#[test]
fn null_is_absent_and_empty_is_not() {
    let forge = Forge::new();
    let draft = forge.draft().set("user_data", vec![NULL]).set("public_key", bytes(&[]));
    let verified = draft.verify().unwrap();
    assert_eq!(verified.document().user_data(), None);
    assert_eq!(verified.document().public_key(), Some(&[][..]));
}

#[test]
fn what_aws_may_also_write_is_accepted() {
    let forge = Forge::new();
    let mut draft = forge.draft().set("user_data", bytes(&[1; 1024])).and("new", cbor([[1, 2]]));
    draft.fields.reverse();
    let indefinite = [&[0xbf], &draft.payload()[1..], &[0xff]].concat();
    let tagged = [vec![0xd2], draft.sign()].concat();
    for document in [draft.sign(), forge.sign(&indefinite), tagged] {
        forge.verifier().verify(&document, &nonce(), made()).unwrap();
    }
}

#[test]
fn a_nitrotpm_document_is_not_an_enclaves() {
    let forge = Forge::new();
    let draft = forge.draft().without("pcrs").and("nitrotpm_pcrs", pcrs(&[(0, &[0xa0; 48])]));
    assert_refused(draft.verify(), "format", &["NitroTPM"]);
}

#[test]
fn only_the_specified_envelope_is_accepted() {
    let forge = Forge::new();
    let good = forge.draft().sign();
    let signature_at = good.len() - 98;
    for (document, evidence) in [
        ([&good[..], &[0]].concat(), "COSE_Sign1: 1 bytes follow"),
        (forge.sign(&[forge.draft().payload(), vec![0]].concat()), "payload: 1 bytes follow"),
        ([&[0xd1], &good[..]].concat(), "tag"),
        ([&[0x83], &good[1..signature_at]].concat(), "four items"),
        ([&[0x84, 0x43, 0xa1, 0x01, 0x26], &good[6..]].concat(), "ES384"),
        ([&good[..6], &[0xa1, 0x01, 0x26], &good[7..]].concat(), "unprotected"),
        ([&good[..signature_at], &bytes(&[1; 102])].concat(), "signature: 102 bytes"),
    ] {
        assert_refused(forge.verifier().verify(&document, &nonce(), made()), "format", &[evidence]);
    }
}

#[test]
fn a_statement_that_is_not_wholly_understood_binds_nothing() {
    let forge = Forge::new();
    let tls = TlsBinding::new(b"key", None);
    let check = |user_data: &[u8]| {
        let document = forge.draft().set("user_data", bytes(user_data)).sign();
        forge.verifier().verify_connection(&document, &nonce(), &tls, made())
    };
    let statement = |version: u8, purpose: &str, extra: Option<&str>| {
        let mut map = vec![vec![0xa3 + u8::from(extra.is_some())], cbor("v"), cbor(version)];
        map.extend([cbor("purpose"), cbor(purpose), cbor("key"), bytes(&tls.key().0)]);
        map.extend(extra.map(|name| [cbor(name), bytes(&tls.key().0)].concat()));
        [Statement::PREFIX, &map.concat()].concat()
    };

    let good = statement(1, "https", None);
    check(&good).unwrap();
    assert_refused(check(&good[Statement::PREFIX.len()..]), "binding", &["no TLS key"]);
    assert_refused(check(&[&good[..], &[0]].concat()), "format", &["follow"]);
    assert_refused(check(&statement(2, "https", None)), "format", &["version 2"]);
    assert_refused(check(&statement(1, "link", None)), "format", &["purpose \"link\""]);
    assert_refused(check(&statement(1, "https", Some("new"))), "format", &["field \"new\""]);
    assert_refused(check(&statement(1, "https", Some("key"))), "format", &["twice"]);
    assert_refused(check(&statement(1, "https", Some("root"))), "format", &["do not fit"]);
}
