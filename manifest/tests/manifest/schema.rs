//! Manifests that load, and what they mean.

use vestibule_manifest::{DEFAULT_PORT, KeySpec, Manifest, Tls};

use crate::parse;

const EVERY_KEY: &str = r#"version: v1
name: "shop"
target: shop:enclave
sources:
  app: shop:latest
  odyn: odyn:1
  sleeve: sleeve:1
signature:
  certificate: cert.pem
  key: key.pem
defaults:
  cpu_count: 2
  memory_mb: 1024
ingress:
  - listen_port: 80 # plain
  - listen_port: 443
    tls:
      key_file: /tls/key.pem
      cert_file: /tls/cert.pem
  - listen_port: 9443
    tls:
      self_signed: [API.example.com, "*.example.com", 10.0.0.1, "::1"]
egress:
  proxy_port: 10001
  allow:
    - 169.254.169.254
    - kms.*.amazonaws.com
  deny:
kms_proxy:
  listen_port: 9999
  endpoints:
    us-east-1: kms-fips.us-east-1.amazonaws.com:443
api:
  listen_port: 9000
"#;

#[test]
fn every_key_loads() {
    let manifest = Manifest::parse(EVERY_KEY, "shop.yaml").unwrap();
    let ingress: Vec<_> =
        manifest.ingress().iter().map(|entry| (entry.listen_port, entry.tls.clone())).collect();
    let files = Tls::Files { key_file: "/tls/key.pem".into(), cert_file: "/tls/cert.pem".into() };
    let names = ["api.example.com", "*.example.com", "10.0.0.1", "::1"].map(String::from);

    assert_eq!(manifest.name(), "shop");
    assert_eq!(
        ingress,
        [
            (80, None),
            (443, Some(files)),
            (9443, Some(Tls::Enclave(KeySpec::self_signed(names.into()))))
        ]
    );
    assert_eq!((manifest.proxy_port(), manifest.api_port()), (Some(10001), Some(9000)));
    assert_eq!(manifest.kms().unwrap().proxy_port, Some(9999));
}

#[test]
fn the_older_spelling_of_sources_loads() {
    parse("sources: {app: a, supervisor: b, wrapper: c}").unwrap();
}

#[test]
fn a_null_block_is_an_absent_block() {
    let manifest = parse("target:\nsources:\ningress:\negress: ~\napi: null\nspire:\n").unwrap();
    assert!(manifest.ingress().is_empty());
    assert_eq!((manifest.proxy_port(), manifest.api_port()), (None, None));
}

#[test]
fn strings_may_look_like_numbers_or_booleans() {
    for name in ["1.10", "007", "no"] {
        let manifest = Manifest::parse(&format!("version: 1\nname: {name}"), "app.yaml").unwrap();
        assert_eq!(manifest.name(), name);
    }
}

#[test]
fn a_file_saved_on_windows_means_the_same_and_keeps_its_bytes() {
    let saved = format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &saved).unwrap();

    let manifest = Manifest::load(&file).unwrap();
    assert_eq!(manifest.ingress(), Manifest::parse(EVERY_KEY, "shop.yaml").unwrap().ingress());
    assert_eq!(manifest.source(), saved.as_bytes());
}

#[test]
fn the_default_has_one_port_and_no_egress() {
    let manifest = Manifest::default();
    let [ingress] = manifest.ingress() else { panic!("{manifest:?}") };
    assert_eq!((ingress.listen_port, &ingress.tls), (DEFAULT_PORT, &None));
    assert!(!manifest.egress().decide(&"example.com:443".parse().unwrap()).is_allowed());
}

#[test]
fn the_sample_manifests_load_and_send_the_parent_no_logs() {
    for file in ["enclaver.yaml", "enclaver.example.yaml", "deploy/kubernetes/enclaver.yaml"] {
        let manifest = Manifest::load(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(manifest.ingress()[0].listen_port, DEFAULT_PORT);
        assert!(!manifest.forwards_logs(), "{file}");
    }
}
