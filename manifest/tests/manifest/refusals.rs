//! Manifests that are refused, and what their authors are told.

use proptest::prelude::*;
use vestibule_manifest::{MAX_SIZE, Manifest};

use crate::parse;

#[track_caller]
fn assert_refused(body: &str, start: &str) {
    let message = parse(body).expect_err("it loaded").to_string();
    assert!(message.starts_with(&format!("app.yaml:{start}")), "{message}");
}

#[test]
fn unknown_keys_are_refused_at_every_level() {
    assert_refused("ingres: []", "3: ingres: unknown key `ingres`; the keys here are version,");
    assert_refused("ingress:\n- listen_port: 1\n  port: 2", "5: ingress[0].port: unknown key");
    assert_refused(
        "ingress:\n- listen_port: 1\n  tls:\n    key: a",
        "6: ingress[0].tls.key: unknown key",
    );
    for block in ["sources", "signature", "defaults", "egress", "kms_proxy", "api"] {
        assert_refused(&format!("{block}:\n  x: 1"), &format!("4: {block}.x: unknown key"));
    }
}

#[test]
fn no_ingress_can_lead_to_a_port_that_lends_the_enclaves_identity_or_egress() {
    for (block, key) in [
        ("api: {listen_port: 10000}", "api.listen_port"),
        ("kms_proxy: {listen_port: 10000}", "kms_proxy.listen_port"),
        ("nitriding: {internal_port: 10000}", "nitriding.internal_port"),
        ("egress: {allow: [a]}", "egress.proxy_port"),
    ] {
        let same = format!("ingress: [{{listen_port: 10000}}]\n{block}");
        assert_refused(&same, &format!("4: {key}: port 10000 is taken by ingress[0]"));
        let forwarded = format!("ingress: [{{listen_port: 1, forward_to: 10000}}]\n{block}");
        assert_refused(&forwarded, &format!("3: ingress[0].forward_to: `10000`: this is {key}"));
    }
}

#[test]
fn sync_and_acme_need_egress_and_a_real_signer() {
    assert_refused("sync: {listen_port: 1, peers: [p]}", "3: sync.peers[0]: `p`: denied");
    for (url, why) in [("https://ca/dir", "denied"), ("http://ca", "expected an https")] {
        let acme = format!("acme: {{directory: '{url}'}}");
        assert_refused(&acme, &format!("3: acme.directory: `{url}`: {why}"));
    }
    let upgrades = format!("upgrades: {{signer: '{}', version: 1}}", "0".repeat(96));
    let unsigned =
        format!("sync: {{listen_port: 1, peers: [p], {upgrades}}}\negress: {{allow: [p]}}");
    assert_refused(&unsigned, "3: sync.upgrades.signer");
    let role = "sync: {listen_port: 1, peers: [p], role: all}\negress: {allow: [p]}";
    assert_refused(role, "3: sync.role: `all`: expected `any`, or a role's ARN");
}

#[test]
fn missing_keys_are_named() {
    assert_refused("ingress:\n- tls:", "4: ingress[0]: the key `listen_port` is missing");
    assert_refused("signature:\n  key: k", "4: signature: the key `certificate` is missing");
    let error = Manifest::parse("version: v1\n", "app.yaml").unwrap_err();
    assert_eq!(error.to_string(), "app.yaml:1: the key `name` is missing");
}

#[test]
fn wrong_types_are_explained() {
    assert_refused("ingress: 8443", "3: ingress: expected a list");
    assert_refused("ingress:\n- 8443", "4: ingress[0]: expected a block");
    assert_refused("egress:\n  allow: [[a]]", "4: egress.allow[0]: expected one value");
    assert_refused("egress:\n  allow:\n  -\n  - a", "5: egress.allow[0]: a value is missing");
    assert_refused("defaults:\n  memory_mb: 4G", "4: defaults.memory_mb: expected a whole number");
}

#[test]
fn the_parsers_errors_are_worded_for_a_files_author() {
    let tls = |setting| format!("ingress: [{{listen_port: 1, tls: {setting}}}]");
    for (body, message) in [
        ("name: again", "duplicate key `name`; keep one"),
        ("logs: {forward: maybe}", "expected true or false"),
        (&tls("true"), "expected `passthrough`, or a block such as {self_signed: [example.com]}"),
        (&tls(".inf"), "as a number that is out of range; put it in quotes"),
        (&tls("{key_type: dsa}"), "`dsa`: expected one of ECDSA, ecdsa, RSA, rsa"),
        (&tls("{key_type: [rsa]}"), "expected one value, not a list or a block"),
        (&tls("{key_type: {rsa: 2048}}"), "expected one value, not a list or a block"),
        ("target: !!binary /w==", "as a tag; remove it, or put the value in quotes"),
        ("target: !!int 5", "as a tag; remove it, or put the value in quotes"),
        ("spire: &a [*a]", "an alias cannot be inside the value that it refers to"),
        ("<<: 1", "`<<` takes a block, or a list of blocks"),
        ("---\nname: b", "a second YAML document begins; remove its `---` line"),
        ("egress:\n\tallow: [a]", "indent with spaces, not tabs"),
        ("egress:\n    allow: [a]\n  deny: [b]", "and that each key has `: ` after it"),
        ("target: 'a", "not valid YAML at column 9: unclosed quote"),
    ] {
        let error = parse(body).expect_err(body).to_string();
        assert!(error.ends_with(message), "{body}: {error}");
    }
}

#[test]
fn a_space_that_is_not_plain_is_named_wherever_the_file_fails() {
    for (body, note) in [
        ("egress:\n_ allow: [a]", "line 4, column 1"),
        ("egress:_{allow: [a]}", "line 3, column 8"),
        ("egress:\n  allow:\n  - a\n  -_b", "line 6, column 4"),
        ("egress:\n  allow:\n  - a_", "line 5, column 6"),
        ("target: a_b\nlogs: {forward: true_}", "line 4, column 21"),
    ] {
        for (space, name) in [
            ("\u{a0}", "a no-break space (U+00A0)"),
            ("\u{200b}", "a zero-width space (U+200B)"),
            ("\u{3000}", "a Unicode space (U+3000)"),
        ] {
            let error = parse(&body.replace('_', space)).expect_err(body).to_string();
            assert!(error.contains(&format!("{note} has {name}")), "{error}");
            assert!(!error.contains(space), "{error}");
        }
    }
    parse("target: a\u{a0}b").unwrap();
    let error = parse("#\u{a0}\nlogs: 1 # a\u{a0}b").unwrap_err().to_string();
    assert!(!error.contains("no-break"), "{error}");
}

#[test]
fn an_unquoted_wildcard_is_told_to_take_quotes() {
    for rule in ["*.example.com", "**", "**.example.com", "*"] {
        let error = parse(&format!("egress:\n  allow:\n    - {rule}\n")).unwrap_err();
        assert_eq!(error.line(), Some(5));
        assert!(error.to_string().contains("in quotes"), "{error}");
    }
}

#[test]
fn a_repeated_key_is_refused() {
    assert_refused("egress:\n  deny: [a]\n  deny: [b]", "5: egress: duplicate");
    assert_refused(
        "sources:\n  app: a\n  odyn: b\n  supervisor: c",
        "6: sources.supervisor: this is the older name of `odyn`",
    );
}

#[test]
fn ports_are_in_range() {
    for port in ["0", "65536", "-1", "http", "80.5", ""] {
        assert_refused(
            &format!("ingress:\n- listen_port: {port}"),
            "4: ingress[0].listen_port: expected a port from 1 to 65535",
        );
    }
    assert_refused(
        "api:\n  listen_port: '80'",
        "4: api.listen_port: expected a port from 1 to 65535, without quotes",
    );
    assert_refused("egress:\n  proxy_port: 0", "4: egress.proxy_port: expected a port");
}

#[test]
fn a_port_has_one_owner() {
    assert_refused("ingress:\n- listen_port: 17010", "4: ingress[0].listen_port: port 17010");
    assert_refused(
        "ingress:\n- listen_port: 80\n- listen_port: 80",
        "5: ingress[1].listen_port: port 80 is taken by ingress[0].listen_port on line 4",
    );
    assert_refused(
        "ingress:\n- listen_port: 80\napi:\n  listen_port: 80",
        "6: api.listen_port: port 80 is taken",
    );
}

#[test]
fn a_tls_block_names_exactly_one_key_and_only_settings_that_go_with_it() {
    for (tls, message) in [
        ("", ": give `self_signed`"),
        ("self_signed: ", ": give `self_signed`"),
        ("key_file: k", ": `key_file` needs a `cert_file`"),
        ("cert_file: c", ": `cert_file` needs a `key_file`"),
        ("self_signed: [a], key_file: k, cert_file: c", ": give either"),
        ("self_signed: [a], acme: [a]", ": give either"),
        ("self_signed: []", ".self_signed: list at least one name"),
        ("self_signed: [a, b c]", ".self_signed[1]: `b c`: a name cannot contain ' '"),
        ("self_signed: [a], session_keys: outside", ": keyless TLS needs a `backend`"),
        ("self_signed: [a], backend: 'a:1'", ": `backend`, `alpn` and"),
        (
            "self_signed: [a], session_keys: outside, backend: a",
            ".backend: `a`: expected HOST:PORT",
        ),
        (
            "key_file: k, cert_file: c, session_keys: outside",
            ": `key_file` and `cert_file` take no",
        ),
        ("acme: [a]", ": this needs a top-level `acme` block"),
    ] {
        let ingress = format!("ingress:\n- listen_port: 1\n  tls: {{{tls}}}");
        assert_refused(&ingress, &format!("5: ingress[0].tls{message}"));
    }
}

#[test]
fn a_mistyped_rule_never_becomes_a_name() {
    for (rule, why) in [
        ("10.0.0.0/33", "not a valid CIDR"),
        ("10.0.0/8", "not a valid CIDR"),
        ("10.0.0.0/", "not a valid CIDR"),
        ("010.0.0.0/8", "not a valid CIDR"),
        ("fd00::/129", "not a valid CIDR"),
        ("10.0.0.256", "not a valid IP address"),
        ("10.0.0.*", "not a valid IP address"),
        ("10.0.0.1-9", "not a valid IP address"),
        ("fd00:::1", "not a valid IP address"),
        ("[example.com]:443", "not a valid IP address"),
        ("https://example.com", "expected a host, not a URL"),
        ("example.com:0", "expected a port"),
        ("example.com:https", "expected a port"),
        ("web*.example.com", "`*` and `**` stand for whole parts"),
        (".example.com", "the name, or a part between its dots, is empty"),
        ("a.com, b.com", "a name cannot contain ','"),
        ("bücher.example", "names are ASCII"),
    ] {
        assert_refused(
            &format!("egress:\n  deny:\n  - ok.example\n  - '{rule}'"),
            &format!("6: egress.deny[1]: `{rule}`: {why}"),
        );
    }
}

#[test]
fn spire_is_refused_by_name() {
    assert_refused("spire:\n  server_addr: a:1", "4: spire: SPIRE is not supported");
}

#[test]
fn an_empty_file_is_called_empty() {
    for text in ["", "# nothing\n"] {
        let error = Manifest::parse(text, "app.yaml").unwrap_err();
        assert!(error.to_string().starts_with("app.yaml: the manifest is empty"), "{error}");
    }
}

#[test]
fn unreadable_files_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.yaml");
    assert!(Manifest::load(&path).unwrap_err().to_string().contains("app.yaml: cannot read"));

    std::fs::write(&path, b"version: v1\nname: caf\xe9\n").unwrap();
    let error = Manifest::load(&path).unwrap_err();
    assert!(error.to_string().contains("app.yaml:2: this is not UTF-8"), "{error}");
}

#[test]
fn endless_input_is_refused_without_reading_it_all() {
    let error = Manifest::load("/dev/zero").unwrap_err();
    assert!(error.to_string().ends_with(&format!("at most {MAX_SIZE} bytes")), "{error}");
}

#[test]
fn deep_nesting_and_alias_bombs_hit_a_limit() {
    let deep = format!("spire: {}{}", "[".repeat(100), "]".repeat(100));
    let mut bomb = String::from("spire:\n- &a0 [x, x, x, x, x, x, x, x]\n");
    for level in 1..10 {
        bomb += &format!("- &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(8));
    }
    for body in [deep, bomb] {
        let error = parse(&body).unwrap_err();
        assert!(error.to_string().contains("limit"), "{error}");
    }
}

#[test]
fn quoted_input_cannot_forge_a_line() {
    assert_refused(r#""a\nb\e": 1"#, r"3: a\nb\u{1b}: unknown key");
}

proptest! {
    #[test]
    fn any_text_loads_or_gets_one_line(
        body in r##"(ingress|egress|allow|tls|listen_port|[-:\[\]{}&*!|>'"#,?a1é]|: |\n| |\t){0,40}"##
    ) {
        if let Err(error) = parse(&body) {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}
