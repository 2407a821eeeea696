//! Which ports may stand beside each other, and what each must say of TLS.

use vestibule_manifest::Tls;

use crate::parse;

const ACME: &str = "egress: {allow: [ca]}\nacme: {directory: 'https://ca/'}";

#[test]
fn a_supervised_port_has_to_say_that_it_passes_bytes() {
    let text = "ingress:\n- {listen_port: 1, tls: {self_signed: [a]}}\n- listen_port: 2\n";
    let error = parse(text).unwrap().check_supervised().unwrap_err().to_string();
    assert!(error.starts_with("app.yaml:5: ingress[1]: port 2 says nothing of TLS"), "{error}");
    assert!(error.contains("`tls: passthrough`"), "{error}");

    for word in ["passthrough", "Passthrough", "'passthrough'"] {
        let manifest = parse(&format!("{text}  tls: {word}")).unwrap();
        manifest.check_supervised().unwrap();
        assert_eq!(manifest.ingress()[1].tls, Some(Tls::Passthrough));
    }
    for wrong in ["none", "false", "7", "[passthrough]"] {
        let error = parse(&format!("{text}  tls: {wrong}")).unwrap_err().to_string();
        assert!(error.starts_with("app.yaml:6: ingress[1].tls: "), "{error}");
        assert!(error.contains("`passthrough`, or a block"), "{error}");
    }
}

#[test]
fn bytes_inside_tls_need_a_target_that_can_signal_a_reset() {
    let port = "listen_port: 1, tls: {key_file: k, cert_file: c}";
    let to = |target| parse(&format!("ingress: [{{{port}, forward_to: {target}}}]"));
    let error = to("'unix:/run/a.sock'").unwrap_err().to_string();
    assert!(error.starts_with("app.yaml:3: ingress[0].forward_to: "), "{error}");
    assert!(error.contains("`forward_to: 8080`"), "{error}");
    to("8080").unwrap();
}

#[test]
fn an_attested_port_shares_its_target_only_with_attested_ports() {
    let pair = |other: &str, target: &str| {
        let attested = format!("listen_port: 443, forward_to: {target}, tls: {{self_signed: [a]}}");
        parse(&format!("ingress:\n- {{listen_port: 80, {other}}}\n- {{{attested}}}"))
    };
    for (other, target) in [
        ("", "80"),
        ("tls: passthrough, forward_to: 3000", "3000"),
        ("tls: {key_file: k, cert_file: c}", "80"),
        ("tls: passthrough, forward_to: 'unix:./run//a.sock'", "'unix:run/a.sock'"),
        ("tls: passthrough, forward_to: 'unix:run/b/../a.sock'", "'unix:/run/a.sock'"),
    ] {
        let error = pair(other, target).unwrap_err().to_string();
        assert!(
            error.starts_with("app.yaml:5: ingress[1]: this attested port and port 80"),
            "{error}"
        );
        assert!(error.ends_with("give each a `forward_to` of its own"), "{error}");
        pair(other, "3001").unwrap();
    }
    pair("tls: {self_signed: [b]}", "80").unwrap();
}

#[test]
fn an_attested_port_shares_no_acme_name_with_a_keyless_one() {
    let pair = |attested: &str, keyless: &str| {
        parse(&format!(
            "ingress:\n- {{listen_port: 1, tls: {{{attested}}}}}\n\
             - {{listen_port: 2, tls: {{{keyless}, session_keys: outside, backend: 'b:1'}}}}\n{ACME}"
        ))
    };
    for (attested, keyless) in [
        ("acme: [x.test, a.test]", "acme: [A.test.]"),
        ("acme: [a.test]", "self_signed: ['*.test']"),
        ("self_signed: ['*.test']", "acme: [a.test]"),
    ] {
        let error = pair(attested, keyless).unwrap_err().to_string();
        assert!(error.starts_with("app.yaml:4: ingress[0]: "), "{error}");
        assert!(error.contains("the ACME name a.test with port 2"), "{error}");
    }
    pair("acme: [a.test]", "acme: [b.test]").unwrap();
    pair("self_signed: [a.test]", "self_signed: [a.test]").unwrap();
}
