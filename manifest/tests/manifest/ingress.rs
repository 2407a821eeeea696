//! Which ports may stand beside each other, and what each must say of TLS.

use vestibule_manifest::{Protocol, Tls};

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

const AUTHORITY: &str = "-----BEGIN CERTIFICATE-----\nAAAA\nBBBB\n-----END CERTIFICATE-----\n";

#[test]
fn bytes_need_attested_tls_and_a_target_that_can_signal_a_reset() {
    let port = |more: &str| parse(&format!("ingress: [{{listen_port: 1, {more}}}]"));
    for tcp in ["protocol: tcp", "protocol: TCP, tls: {self_signed: [a]}, forward_to: 2"] {
        assert_eq!(port(tcp).unwrap().ingress()[0].protocol, Protocol::Tcp);
    }
    for (more, evidence) in [
        ("protocol: udp", "expected one of"),
        ("protocol: tcp, tls: passthrough", "attested TLS"),
        ("protocol: tcp, tls: {key_file: k, cert_file: c}", "attested TLS"),
        (
            "protocol: tcp, tls: {self_signed: [a], session_keys: outside, backend: 'b:1'}",
            "attested TLS",
        ),
        ("protocol: tcp, forward_to: 'unix:/a'", "cannot signal a reset"),
    ] {
        let error = port(more).unwrap_err().to_string();
        assert!(
            error.starts_with("app.yaml:3: ingress[0].") && error.contains(evidence),
            "{error}"
        );
    }
}

#[test]
fn a_client_ca_is_certificates_in_any_style_and_never_a_key_or_a_path() {
    let port = |more: &str, pem: &str| {
        parse(&format!("ingress: [{{listen_port: 1, tls: {{{more}, client_ca: {pem:?}}}}}]"))
    };
    let read = |pem: &str| {
        port("self_signed: [a]", pem).unwrap().ingress()[0].client_ca().unwrap().to_owned()
    };
    let expected = AUTHORITY.replace("A\nB", "AB");
    for pem in [
        AUTHORITY.replace('\n', " "),
        AUTHORITY.replace('\n', "\r\n"),
        format!("subject=a\n{AUTHORITY}"),
    ] {
        assert_eq!(read(&pem), expected);
    }
    assert_eq!(read(&AUTHORITY.repeat(2)), expected.repeat(2));
    for (more, pem, evidence) in [
        ("self_signed: [a]", "ca.pem", "themselves"),
        ("self_signed: [a]", "", "themselves"),
        ("self_signed: [a]", &AUTHORITY[..35], "damaged"),
        ("self_signed: [a]", &AUTHORITY.replace("BBBB", "..."), "damaged"),
        ("self_signed: [a]", &format!("{AUTHORITY}-----BEGIN PRIVATE KEY-----"), "private key"),
        ("self_signed: [a], session_keys: outside, backend: 'b:1'", AUTHORITY, "keyless"),
        ("key_file: k, cert_file: c", AUTHORITY, "no other key"),
    ] {
        let error = port(more, pem).unwrap_err().to_string();
        assert!(error.contains(evidence), "{error}");
    }
    // A key with no value must not leave the port open.
    let blank = "ingress:\n- listen_port: 1\n  tls:\n    self_signed: [a]\n    client_ca:\n";
    assert!(parse(blank).unwrap_err().to_string().contains("client_ca"));
}

#[test]
fn ports_that_share_a_target_agree_on_protocol_and_authority() {
    let certified = |pem: &str| format!("tls: {{self_signed: [a], client_ca: {pem:?}}}");
    let pair = |other: &str| {
        let first = certified(AUTHORITY);
        parse(&format!(
            "ingress: [{{listen_port: 1, {first}}}, {{listen_port: 2, forward_to: 1, {other}}}]"
        ))
    };
    pair(&certified(&AUTHORITY.replace('\n', " "))).unwrap();
    for (other, setting) in [
        ("tls: {self_signed: [a]}".to_owned(), "`client_ca`"),
        (certified(&AUTHORITY.replace("BBBB", "CCCC")), "`client_ca`"),
        (certified(AUTHORITY) + ", protocol: tcp", "`protocol`"),
    ] {
        let error = pair(&other).unwrap_err().to_string();
        assert!(error.contains("ingress[1]") && error.contains(setting), "{error}");
    }
}

#[test]
fn origins_are_kept_as_a_browser_writes_them() {
    let port = |origin: &str| {
        parse(&format!(
            "ingress:\n- listen_port: 1\n  tls: {{self_signed: [a]}}\n  browser_origins: ['{origin}']"
        ))
    };
    for (written, sent) in [
        ("HTTPS://App.Example.com:443/", "https://app.example.com"),
        ("http://localhost:80", "http://localhost"),
        ("http://127.0.0.1:443", "http://127.0.0.1:443"),
        ("http://[0::1]:5173", "http://[::1]:5173"),
        ("https://[::1]", "https://[::1]"),
        ("chrome-extension://abcdef", "chrome-extension://abcdef"),
    ] {
        assert_eq!(port(written).unwrap().ingress()[0].browser_origins, [sent]);
    }
    for (written, evidence) in [
        ("*", "no wildcards"),
        ("https://*.example.com", "no wildcards"),
        ("null", "scheme and host"),
        ("app.example.com", "scheme and host"),
        ("wss://app.example.com", "scheme and host"),
        ("https://app.example.com/login", "no path"),
        ("https://app.example.com:70000", "port"),
        ("https://user@app.example.com", "'@'"),
        ("https://", "empty"),
    ] {
        let error = port(written).unwrap_err().to_string();
        assert!(error.starts_with("app.yaml:6: ingress[0].browser_origins[0]: "), "{error}");
        assert!(error.contains(evidence), "{error}");
    }
}

#[test]
fn origins_need_attested_tls() {
    let keyless = "tls: {self_signed: [a], session_keys: outside, backend: 'b:1'},";
    for tls in ["", "tls: passthrough,", "tls: {key_file: k, cert_file: c},", keyless] {
        let port =
            |origins| format!("ingress: [{{listen_port: 1, {tls} browser_origins: {origins}}}]");
        let error = parse(&port("['https://a']")).unwrap_err().to_string();
        assert!(error.contains("needs attested TLS"), "{error}");
        assert!(parse(&port("[]")).unwrap().ingress()[0].browser_origins.is_empty());
    }
}
