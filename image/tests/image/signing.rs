//! Signed images and PCR8.

use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384};

use crate::support::Fixture;
use crate::support::archive::Tar;

pub(crate) const SIGN: &str = "--private-key key --signing-certificate certificate -- /app";

fn give_signer(fixture: &Fixture, algorithm: &'static rcgen::SignatureAlgorithm) -> [String; 2] {
    let key = KeyPair::generate_for(algorithm).unwrap();
    let pair = [key.serialize_pem(), CertificateParams::default().self_signed(&key).unwrap().pem()];
    fixture.write("key", &pair[0]);
    fixture.write("certificate", &pair[1]);
    pair
}

/// A certificate that is valid from the first day of one year to the first day of another.
fn give_signer_for(fixture: &Fixture, from: i32, until: i32) {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap();
    let mut params = CertificateParams::default();
    params.not_before = rcgen::date_time_ymd(from, 1, 1);
    params.not_after = rcgen::date_time_ymd(until, 1, 1);
    fixture.write("key", key.serialize_pem());
    fixture.write("certificate", params.self_signed(&key).unwrap().pem());
}

fn overwrite(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[start..start + old.len()].copy_from_slice(new);
}

#[test]
fn a_certificate_outside_its_dates_is_refused_before_the_build() {
    let fixture = Fixture::new();
    give_signer_for(&fixture, 2000, 2001);
    fixture.build(SIGN).failed(2, "expired at 2001-01-01T00:00:00Z");
    give_signer_for(&fixture, 3000, 3001);
    fixture.build(SIGN).failed(2, "not valid before 3000-01-01T00:00:00Z");
    assert!(!fixture.path("out.eif").exists() && !fixture.path("out.policy.yaml").exists());
}

#[test]
fn build_and_measure_say_when_the_certificate_expires() {
    let fixture = Fixture::new();
    give_signer_for(&fixture, 2000, 3000);
    for run in [
        fixture.build(SIGN),
        fixture.run("measure out.eif"),
        fixture.run("measure -q --json out.eif"),
    ] {
        let run = run.passed();
        assert!(run.stderr.contains("until 3000-01-01T00:00:00Z"), "{run:#?}");
        assert!(!run.stderr.contains("warning") && !run.stdout.contains("3000-"), "{run:#?}");
    }
}

#[test]
fn an_image_whose_certificate_has_expired_is_measured_with_a_warning() {
    let fixture = Fixture::new();
    give_signer_for(&fixture, 2000, 3000);
    let mut image = fixture.image(SIGN);
    // Nothing checks the certificate's own signature, so its date can be rewritten in place.
    let pem = fixture.read("certificate");
    let (label, mut der) = pem_rfc7468::decode_vec(&pem).unwrap();
    let as_stored = |der: &[u8]| {
        let pem = pem_rfc7468::encode_string(label, pem_rfc7468::LineEnding::LF, der).unwrap();
        minicbor::to_vec(pem.into_bytes()).unwrap()
    };
    let valid = as_stored(&der);
    overwrite(&mut der, b"30000101000000Z", b"20010101000000Z");
    overwrite(&mut image.0, &valid, &as_stored(&der));
    image.mend_crc();
    fixture.write("old.eif", image.0);

    let run = fixture.run("measure old.eif").passed();
    assert!(run.stdout.contains("PCR8: "), "{run:#?}");
    assert!(run.stderr.contains("warning: the signing certificate expired at 2001-"), "{run:#?}");
}

#[test]
#[ignore = "needs openssl"]
fn the_documented_certificate_lasts_for_decades() {
    let manual = include_str!("../../../docs/guides/images.md");
    let commands: Vec<_> = manual.lines().filter(|line| line.starts_with("openssl ")).collect();
    let fixture = Fixture::new();
    fixture.shell(&commands.join("\n"));
    fixture.image("--private-key key.pem --signing-certificate certificate.pem -- /app");
    let measurements = vestibule_image::measure(&fixture.path("out.eif"), &mut |_| {}).unwrap();
    let fifty_years = Duration::from_secs(50 * 365 * 24 * 60 * 60);
    measurements.validity.unwrap().check(SystemTime::now() + fifty_years).unwrap();
}

#[test]
fn signing_adds_pcr8_and_moves_no_other() {
    let fixture = Fixture::new();
    give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    let unsigned = fixture.build("-- /app").passed().stdout;
    let signed = fixture.build(SIGN).passed().stdout;
    assert!(signed.strip_prefix(&unsigned).unwrap().starts_with("PCR8: "));
    assert_eq!(fixture.run("measure out.eif").passed().stdout, signed);
    assert!(String::from_utf8(fixture.read("out.policy.yaml")).unwrap().contains("PCR8"));
}

#[test]
fn a_signed_image_is_the_same_however_the_files_were_saved() {
    let fixture = Fixture::new();
    let [key, certificate] = give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    let first = fixture.image(SIGN);
    // If the key in this file reached the image, the bytes would differ.
    let both = format!("\u{feff}{certificate}\n\n{key}").replace('\n', "\r\n");
    fixture.write("key", &both);
    fixture.write("certificate", &both);
    assert!(fixture.image(SIGN) == first);
}

#[test]
fn a_signature_holds_only_for_its_own_image_and_certificate() {
    let fixture = Fixture::new();
    give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    for (section, cause) in [(0, "not over this image's PCR0"), (5, "not the certificate's")] {
        let mut image = fixture.image(SIGN);
        let last = image.range(section).end - 1;
        image.0[last] ^= 1;
        image.mend_crc();
        fixture.write("bad.eif", image.0);
        fixture.run("measure bad.eif").failed(1, cause);
    }
}

#[test]
fn a_pair_that_cannot_sign_is_refused_before_the_build() {
    let fixture = Fixture::new();
    let [other_key, _] = give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    give_signer(&fixture, &PKCS_ECDSA_P256_SHA256);
    fixture.build(SIGN).failed(2, "P-384");
    give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    fixture.write("key", other_key);
    fixture.build(SIGN).failed(2, "not the certificate's");
    fixture.write("certificate", "no PEM here");
    fixture.build(SIGN).failed(2, "not X.509");
    assert!(!fixture.path("out.eif").exists());
}

#[test]
fn the_signing_key_is_kept_out_of_the_image() {
    let fixture = Fixture::new();
    let [other_key, _] = give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    let [key, certificate] = give_signer(&fixture, &PKCS_ECDSA_P384_SHA384);
    fixture.write("rootfs/key", other_key);
    fixture.build(SIGN).passed();
    fixture.write("rootfs/key", &key);
    fixture.build(&SIGN.replace(" key ", " rootfs/key ")).failed(2, "holds the signing key");

    let fixture = Fixture::of_layers([Tar::base().file("copy", format!("{certificate}{key}"))]);
    fixture.write("key", key);
    fixture.write("certificate", certificate);
    fixture.build(SIGN).failed(2, "\"copy\" into the image: it holds the signing key");
}
