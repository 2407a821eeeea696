//! The `kms` and `kms_proxy` blocks.

use vestibule_manifest::{KeyArn, Kms};

use crate::parse;

const KEY: &str = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab";
const EGRESS: &str = "egress:\n  allow: [kms.*.amazonaws.com, 169.254.169.254, host]\n";

fn load(blocks: &str) -> Result<Kms, String> {
    let manifest = parse(&format!("{blocks}\n{EGRESS}")).map_err(|error| error.to_string())?;
    Ok(manifest.kms().ok_or("KMS is off")?.clone())
}

fn endpoint(kms: &Kms, region: &str) -> Option<String> {
    Some(kms.endpoint(region)?.to_string())
}

#[test]
fn enclavers_block_is_enough() {
    let manifest = parse(&format!("kms_proxy:\n  listen_port: 9999\n{EGRESS}")).unwrap();
    let kms = manifest.kms().unwrap();
    assert_eq!(endpoint(kms, "us-gov-west-1").unwrap(), "kms.us-gov-west-1.amazonaws.com:443");
    assert_eq!(kms.metadata_endpoint.to_string(), "169.254.169.254:80");
    for destination in [&kms.endpoint("eu-west-1").unwrap(), &kms.metadata_endpoint] {
        assert!(manifest.egress().decide(destination).is_allowed());
    }
    assert_eq!((kms.proxy_port, kms.keys.len(), &kms.region), (Some(9999), 0, &None));
}

#[test]
fn either_block_turns_kms_on() {
    assert!(parse(EGRESS).unwrap().kms().is_none());
    assert_eq!(load("kms: {}").unwrap().proxy_port, None);
}

#[test]
fn the_two_blocks_add_up() {
    let kms = load(&format!(
        "kms_proxy: {{listen_port: 1, endpoints: {{us-east-1: 'host:1'}}}}\n\
         kms: {{keys: ['{KEY}'], endpoints: {{eu-west-1: host}}, metadata_endpoint: host}}"
    ))
    .unwrap();
    assert_eq!(endpoint(&kms, "us-east-1").unwrap(), "host:1");
    assert_eq!(endpoint(&kms, "eu-west-1").unwrap(), "host:443");
    assert_eq!(kms.metadata_endpoint.to_string(), "host:80");
    assert_eq!((kms.keys[0].as_str(), kms.region.as_deref()), (KEY, Some("eu-west-1")));
    let kms = load(&format!("kms: {{keys: ['{KEY}'], region: us-east-2}}")).unwrap();
    assert_eq!(kms.region.as_deref(), Some("us-east-2"));
}

#[test]
fn only_a_regions_name_goes_into_a_host_name() {
    let kms = load("kms: {}").unwrap();
    for region in ["", "s3", "s3-us-west-2", "compute-1", "a.b-c-1", "eu-west-1.x", "eu--1", "a-b-"]
    {
        assert_eq!(endpoint(&kms, region), None, "{region}");
    }
}

#[test]
fn only_a_full_key_arn_names_a_key() {
    assert!("arn:aws-cn:kms:cn-north-1:111122223333:key/mrk-12".parse::<KeyArn>().is_ok());
    let changes =
        [("key/", "alias/"), ("key/", "key/a/"), (":kms:", ":s3:"), ("1111", ""), ("eu-", "")];
    for name in changes.map(|(from, to)| KEY.replace(from, to)) {
        assert!(name.parse::<KeyArn>().is_err(), "{name}");
    }
}

#[test]
fn mistakes_are_named() {
    for (blocks, expected) in [
        ("kms: {keys: [alias/app]}", "3: kms.keys[0]: `alias/app`: expected a key's full ARN"),
        ("kms: {keys: []}", "3: kms.keys: list at least one key"),
        ("kms: {region: Ireland}", "3: kms.region: `Ireland`: expected a name like eu-west-1"),
        ("kms: {roots: ca.pem}", "3: kms.roots: expected the certificates, in PEM"),
        ("kms: {metadata_endpoint: 'http://host'}", "3: kms.metadata_endpoint: `http://host`"),
        (
            "kms_proxy:\n  listen_port: 1\n  endpoints:\n    eu: https://kms",
            "6: kms_proxy.endpoints.eu: `https://kms`: expected a host",
        ),
        ("kms: {key: a}", "3: kms.key: unknown key"),
        (
            "kms_proxy: {listen_port: 1, endpoints: {a: host}}\nkms: {endpoints: {a: host}}",
            "4: kms.endpoints.a: kms_proxy.endpoints has this region too",
        ),
    ] {
        let message = load(blocks).unwrap_err();
        assert!(message.starts_with(&format!("app.yaml:{expected}")), "{message}");
    }
}

#[test]
fn the_block_grants_no_egress_and_names_the_rule_to_add() {
    let refusal = |rule| {
        let text = format!("kms: {{keys: ['{KEY}']}}\negress: {{allow: [{rule}]}}");
        parse(&text).unwrap_err().to_string()
    };
    assert!(refusal("169.254.169.254").ends_with("allow `kms.eu-west-1.amazonaws.com:443`"));
    assert!(refusal("kms.*.amazonaws.com").ends_with("allow `169.254.169.254:80`"));
}
