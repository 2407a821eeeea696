//! Signed images and PCR8.

use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384};

use crate::support::Site;
use crate::support::archive::Tar;

pub(crate) const SIGN: &str = "--private-key key --signing-certificate certificate -- /app";

fn give_signer(site: &Site, algorithm: &'static rcgen::SignatureAlgorithm) -> [String; 2] {
    let key = KeyPair::generate_for(algorithm).unwrap();
    let pair = [key.serialize_pem(), CertificateParams::default().self_signed(&key).unwrap().pem()];
    site.write("key", &pair[0]);
    site.write("certificate", &pair[1]);
    pair
}

#[test]
fn signing_adds_pcr8_and_moves_no_other() {
    let site = Site::new();
    give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    let unsigned = site.build("-- /app").passed().stdout;
    let signed = site.build(SIGN).passed().stdout;
    assert!(signed.strip_prefix(&unsigned).unwrap().starts_with("PCR8: "));
    assert_eq!(site.run("measure out.eif").passed().stdout, signed);
    assert!(String::from_utf8(site.read("out.policy.yaml")).unwrap().contains("PCR8"));
}

#[test]
fn a_signed_image_is_the_same_however_the_files_were_saved() {
    let site = Site::new();
    let [key, certificate] = give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    let first = site.image(SIGN);
    // If the key in this file reached the image, the bytes would differ.
    let both = format!("\u{feff}{certificate}\n\n{key}").replace('\n', "\r\n");
    site.write("key", &both);
    site.write("certificate", &both);
    assert!(site.image(SIGN) == first);
}

#[test]
fn a_signature_holds_only_for_its_own_image_and_certificate() {
    let site = Site::new();
    give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    for (section, cause) in [(0, "not over this image's PCR0"), (5, "not the certificate's")] {
        let mut image = site.image(SIGN);
        let last = image.range(section).end - 1;
        image.0[last] ^= 1;
        image.mend_crc();
        site.write("bad.eif", image.0);
        site.run("measure bad.eif").failed(1, cause);
    }
}

#[test]
fn a_pair_that_cannot_sign_is_refused_before_the_build() {
    let site = Site::new();
    let [other_key, _] = give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    give_signer(&site, &PKCS_ECDSA_P256_SHA256);
    site.build(SIGN).failed(2, "P-384");
    give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    site.write("key", other_key);
    site.build(SIGN).failed(2, "not the certificate's");
    site.write("certificate", "no PEM here");
    site.build(SIGN).failed(2, "not X.509");
    assert!(!site.path("out.eif").exists());
}

#[test]
fn the_signing_key_is_kept_out_of_the_image() {
    let site = Site::new();
    let [other_key, _] = give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    let [key, certificate] = give_signer(&site, &PKCS_ECDSA_P384_SHA384);
    site.write("rootfs/key", other_key);
    site.build(SIGN).passed();
    site.write("rootfs/key", &key);
    site.build(&SIGN.replace(" key ", " rootfs/key ")).failed(2, "holds the signing key");

    let site = Site::of_layers([Tar::base().file("copy", format!("{certificate}{key}"))]);
    site.write("key", key);
    site.write("certificate", certificate);
    site.build(SIGN).failed(2, "\"copy\" into the image: it holds the signing key");
}
