//! What enclaver's own manifests keep, and which those are.

use crate::parse;

const REQUIRED: &str = "target: app:enclave\nsources: {app: app:latest}\n";

#[test]
fn only_a_manifest_that_enclaver_could_load_may_leave_a_supervised_port_without_tls() {
    let is_kept = |top: &str, entry: &str| {
        let text = format!("{top}\ningress: [{{listen_port: 80}}, {{listen_port: 81, {entry}}}]");
        parse(&text).unwrap().check_supervised().is_ok()
    };
    let enclavers =
        "egress: {allow: [a, '::/0']}\nkms_proxy: {listen_port: 1}\napi: {listen_port: 2}";
    assert!(is_kept(&format!("{REQUIRED}{enclavers}"), "tls: {key_file: k, cert_file: c}"));

    for top in ["", "target: a", "sources: {app: a}"] {
        assert!(!is_kept(top, ""), "{top}");
    }
    for added in [
        "logs: {forward: false}",
        "nitriding: {}",
        "egress: {allow: ['a:1']}",
        "egress: {allow: [a], deny: ['a:1']}",
        "egress: {allow: ['udp:a']}",
        "egress: {transparent: true}",
        "egress: {allow: [a]}\nsync: {listen_port: 1, peers: [a]}",
        "egress: {allow: [a]}\nacme: {directory: 'https://a/'}",
        "egress: {allow: [a]}\nkms: {metadata_endpoint: a}",
    ] {
        assert!(!is_kept(&format!("{REQUIRED}{added}"), ""), "{added}");
    }
    for added in [
        "forward_to: 1",
        "hide_client_address: true",
        "tls: passthrough",
        "tls: {self_signed: [a]}",
    ] {
        assert!(!is_kept(REQUIRED, added), "{added}");
    }
}

#[test]
fn its_kms_proxy_gets_credentials_under_a_wide_rule_and_nothing_else_that_is_local() {
    let kms = "kms_proxy: {listen_port: 9999}";
    let permitted = |text: &str| {
        let manifest = parse(text).unwrap();
        ["169.254.169.254:80", "169.254.169.254:81", "169.254.169.253:80", "127.0.0.1:80"]
            .map(|destination| manifest.egress().decide(&destination.parse().unwrap()).is_allowed())
    };
    let wide = "egress: {allow: [0.0.0.0/0, '**']}";
    assert_eq!(permitted(&format!("{REQUIRED}{wide}\n{kms}")), [true, false, false, false]);
    for others in [
        wide.to_owned(),
        format!("egress: {{allow: ['**']}}\n{kms}"),
        format!("egress: {{allow: [0.0.0.0/0], deny: [169.254.0.0/16]}}\n{kms}"),
    ] {
        assert_eq!(permitted(&format!("{REQUIRED}{others}")), [false; 4], "{others}");
    }

    for block in [kms, "kms: {}"] {
        let ours = parse(&format!("{wide}\n{block}")).unwrap_err().to_string();
        assert!(ours.ends_with("add `169.254.169.254` to egress.allow"), "{ours}");
        assert!(permitted(&format!("egress: {{allow: [0.0.0.0/0, 169.254.169.254]}}\n{block}"))[0]);
    }
}
