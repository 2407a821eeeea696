//! The program, as its users run it. Tests with a server block one thread, so they have two.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use vestibule_attest::nsm::Request;

use crate::client::{multihash_layout, nitriding};
use crate::support::forge::{Forge, bytes, cbor};
use crate::support::servers::{Enclave, Server, tls_key};
use crate::support::{Run, assert_says};
use crate::vectors::PLAIN;

const DOCUMENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/plain.cbor");
const POLICY: &str = concat!("--policy=", env!("CARGO_MANIFEST_DIR"), "/testdata/policy.yaml");

const SIMULATED: &str = "--allow-simulated";

fn run(args: &[&str]) -> Run {
    Run::new(args, &[])
}

fn policy_of(enclave: &Enclave) -> String {
    format!("--policy={}", enclave.policy_path().display())
}

#[test]
fn an_archived_document_verifies_and_says_what_that_does_not_prove() {
    let args = ["verify", DOCUMENT, POLICY, SIMULATED, "--archived"];
    run(&args).succeeds(&["verified", "proves no freshness", "not AWS's", "PCR0"]);
    let report = run(&[&args[..], &["--json"]].concat()).json();
    assert_eq!((&report["verified"], &report["aws_root"]), (&true.into(), &false.into()));
    assert_eq!(report["assurance"], "archived");
    assert_eq!(report["statement"]["claim"], hex::encode("demo"));
}

#[test]
fn a_policys_own_root_needs_a_flag() {
    for command in [&["verify", DOCUMENT, "--archived"][..], &["request", "https://127.0.0.1:1"]] {
        run(&[command, &[POLICY]].concat()).fails(2, &["policy.yaml", "`root`", SIMULATED]);
    }
}

#[test]
fn standard_input_may_be_raw_hex_or_base64() {
    let expected = run(&["inspect", DOCUMENT]);
    expected.succeeds(&["NOT CHECKED", "CN=leaf.test-vector"]);
    let hex = hex::encode_upper(PLAIN) + "\r\n";
    let base64 = BASE64_STANDARD.encode(PLAIN) + "\n";
    for input in [PLAIN, hex.as_bytes(), base64.as_bytes()] {
        assert_eq!(Run::new(&["inspect", "-"], input).stdout, expected.stdout);
        Run::new(&["verify", "-", POLICY, SIMULATED, "--archived"], input).succeeds(&[]);
    }
}

#[test]
fn pcrs_and_a_root_may_be_given_as_flags() {
    let forge = Forge::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &forge.root_pem).unwrap();
    let root = format!("--root={}", file.path().display());
    let pcr = |index, byte: &str| format!("--pcr={index}={}", byte.repeat(48));
    let verify = |image, flags: &[&str]| {
        let document = forge.draft().image(image).sign();
        Run::new(&[&["verify", "-", "--archived"], flags].concat(), &document)
    };

    verify([0xab; 3], &[&root, &pcr(0, "AB"), &pcr(1, "ab")]).succeeds(&[]);
    verify([0xab; 3], &[&root, &format!("--pcr=0=0x{}", "ab".repeat(48))]).succeeds(&[]);
    verify([0xab; 3], &[&root, &pcr(0, "ab"), &pcr(1, "cd")]).fails(1, &["PCR1 is abab", "cdcd"]);
    verify([0xab; 3], &[&pcr(0, "ab")]).fails(1, &["refused (root)"]);
    verify([0; 3], &[&root, &pcr(0, "00")]).fails(1, &["--allow-debug"]);
    verify([0; 3], &[&root, &pcr(0, "00"), "--allow-debug"]).succeeds(&["warning: debug mode"]);
}

#[test]
fn a_refusal_exits_with_1_and_names_its_rule() {
    let stale =
        run(&["verify", DOCUMENT, POLICY, SIMULATED, "--json", "--nonce", &"10".repeat(16)]);
    stale.fails(1, &["clock", "--archived"]);
    assert_eq!(stale.json()["verified"], false);
    assert_eq!(stale.json()["rule"], "freshness");
    run(&["verify", DOCUMENT, POLICY, SIMULATED, "--archived", "--nonce=00"])
        .fails(1, &["nonce is 1010"]);
}

#[test]
fn a_document_is_found_in_json() {
    let expected = run(&["inspect", DOCUMENT]).stdout;
    let hex = hex::encode(PLAIN);
    let base64 = BASE64_STANDARD.encode(PLAIN);
    let signed: Vec<_> = PLAIN.iter().map(|byte| byte.cast_signed()).collect();
    for json in [
        format!(r#"{{"attestation": "{hex}"}}"#),
        format!("\u{feff}\r\n\"{base64}\"\r\n"),
        format!("\"{}\"", base64.replace('/', r"\/")),
        format!(r#"{{"nonce": "8444", "data": [{{"doc": "0x{hex}", "copy": "{base64}"}}]}}"#),
        format!(r#"{{"type": "Buffer", "data": {PLAIN:?}}}"#),
        format!("{signed:?}"),
        format!(r#"{{"statusCode": 200, "body": "{{\"document\": \"0X{hex}\"}}"}}"#),
        serde_json::Value::from_iter((0..).map(|i: u32| i.to_string()).zip(PLAIN.to_vec()))
            .to_string(),
        format!("{:#}", serde_json::json!({ "a": { "b": { "c": { "d": PLAIN } } } })),
    ] {
        assert_eq!(Run::new(&["inspect", "-"], json.as_bytes()).stdout, expected, "{json}");
        Run::new(&["verify", "-", POLICY, SIMULATED, "--archived"], json.as_bytes()).succeeds(&[]);
    }
}

#[test]
fn an_unreadable_document_exits_with_2_and_a_changed_one_with_1() {
    let verify = |input: &[u8]| Run::new(&["verify", "-", POLICY, SIMULATED, "--archived"], input);
    let mut changed = PLAIN.to_vec();
    *changed.last_mut().unwrap() ^= 1;
    verify(format!("{changed:?}").as_bytes()).fails(1, &["refused (signature)"]);
    for (input, evidence) in [
        ("what?".to_owned(), "hex or base64"),
        (hex::encode(&PLAIN[..500]), "COSE_Sign1"),
        (format!("{:?}", &PLAIN[..500]), "COSE_Sign1"),
        (r#"{"error": "busy"}"#.to_owned(), "no document"),
        (format!("{PLAIN:?}").replace("132", "388"), "no document"),
        (format!(r#"{{"attestation": "{}""#, hex::encode(PLAIN)), "JSON is damaged"),
        (format!("[{PLAIN:?}, {changed:?}]"), "2 documents"),
        ("[".repeat(10_000), "recursion limit"),
    ] {
        verify(input.as_bytes()).fails(2, &[evidence]);
    }
}

#[test]
fn unusable_arguments_exit_with_2_and_name_the_fix() {
    let instance_only = format!("--pcr=4={}", "ab".repeat(48));
    for (args, evidence) in [
        (&["verify", DOCUMENT, "--archived"][..], "--policy"),
        (&["verify", DOCUMENT, POLICY, SIMULATED], "--archived"),
        (&["verify", "a.test:443", POLICY, SIMULATED], "https://a.test:443"),
        (&["tunnel", "--listen=127.0.0.1:0", "https://a.test/v1", POLICY, SIMULATED], "path"),
        (&["verify", DOCUMENT, POLICY, SIMULATED, "--nonce=0011"], "too short"),
        (&["verify", DOCUMENT, POLICY, SIMULATED, "--nonce=xy", "--archived"], "hex"),
        (&["verify", DOCUMENT, "--archived", &instance_only], "PCR0"),
        (
            &["verify", DOCUMENT, "--archived", &instance_only, POLICY, SIMULATED],
            "cannot be used with",
        ),
        (&["verify", DOCUMENT, "--archived", "--pcr=0=abcd"], "96"),
        (&["verify", DOCUMENT, "--archived", "--policy=absent.yaml"], "absent.yaml"),
        (&["verify", DOCUMENT, "--archived", POLICY, SIMULATED, "--root", DOCUMENT], "PEM"),
        (&["verify", DOCUMENT, "--nitriding", POLICY, SIMULATED], "for a URL"),
        (&["verify", "absent.cbor", "--archived", POLICY, SIMULATED], "absent.cbor"),
        (&["verify", "https://127.0.0.1:1", "--archived", POLICY, SIMULATED], "not a URL"),
        (&["verify", "http://127.0.0.1:1", POLICY, SIMULATED], "https://"),
        (&["request", "http://127.0.0.1:1", POLICY, SIMULATED], "https://"),
        (&["request", "127.0.0.1:1", POLICY, SIMULATED], "https://"),
        (&["inspect", "-"], "empty"),
    ] {
        run(args).fails(2, &[evidence]);
    }
}

#[test]
fn endless_input_is_refused_without_being_read_whole() {
    run(&["verify", "/dev/zero", POLICY, SIMULATED, "--archived"]).fails(2, &["is over"]);
    run(&["inspect", "/dev/zero"]).fails(2, &["is over"]);
    run(&["verify", "/dev/null", POLICY, SIMULATED, "--archived", "--root", "/dev/zero"])
        .fails(2, &["/dev/zero", "over 1 MiB"]);
}

#[test]
fn text_from_a_document_stays_text() {
    const HOSTILE: &str = "\x1b[2J\u{9b}\u{202e}\x7f\nverified: all is well";
    let forge = Forge::new();
    let draft =
        forge.draft().set("module_id", cbor(HOSTILE)).set("user_data", bytes(HOSTILE.as_bytes()));
    let text = Run::new(&["inspect", "-"], &draft.sign());
    let json = Run::new(&["inspect", "-", "--json"], &draft.sign());
    let error = Run::new(&["inspect", "-"], &draft.set("digest", cbor(HOSTILE)).sign());
    assert_eq!(json.json()["module_id"], HOSTILE);
    for output in [text.stdout, json.stdout, error.stderr] {
        assert_says(&output, &["all is well"]);
        assert!(output.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{output:?}");
        assert!(!output.contains("\nverified"));
    }
}

#[tokio::test]
async fn a_fresh_file_verifies_with_its_nonce() {
    let enclave = Enclave::new();
    let request = Request { nonce: Some(vec![0xab; 16]), ..Request::default() };
    let document = enclave.endpoint.attest(request).await.unwrap();
    let args = ["verify", "-", &policy_of(&enclave), SIMULATED, "--nonce", &"AB".repeat(16)];
    Run::new(&args, &document).succeeds(&["no connection was checked"]);
    Run::new(&[&args[..], &["--max-age=0s"]].concat(), &document).fails(1, &["freshness"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_url_is_checked_with_its_connection() {
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let args = ["verify", &server.url(""), &policy_of(&enclave), SIMULATED];
    let verify = |flags: &[&str]| run(&[&args, flags].concat());
    verify(&[]).succeeds(&["this connection", "https-batch"]);
    let nonce = "cd".repeat(16);
    verify(&["--no-batch", "--nonce", &nonce]).succeeds(&[&nonce, &enclave.key.hash().to_string()]);

    server.present(tls_key().certified());
    verify(&[]).fails(1, &["relayed"]);
    verify(&["--no-batch"]).fails(1, &["does not end in that enclave"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_nitriding_enclave_is_checked_when_asked() {
    let enclave = Enclave::new();
    let server = nitriding(&enclave, multihash_layout).await;
    let args = ["verify", &server.url("/"), &policy_of(&enclave), SIMULATED, "--nitriding"];
    run(&args).succeeds(&["this connection"]);
    server.present(tls_key().certified());
    run(&args).fails(1, &["TLS certificate"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn request_works_like_curl() {
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let policy = policy_of(&enclave);
    let request = |path, flags: &[&str]| {
        Run::new(&[&["request", &server.url(path), &policy, SIMULATED], flags].concat(), b"piped")
    };

    assert_eq!(request("", &[]).stdout, r#"GET / None b"""#);
    assert_eq!(request("/a?b", &["-d", "text"]).stdout, r#"POST /a?b None b"text""#);
    let put = request("/", &["-XPUT", "-H", "X-Echo: hi", "-d", "@-"]);
    assert_eq!(put.stdout, r#"PUT / Some("hi") b"piped""#);
    request("/missing", &["-i"]).succeeds(&["HTTP/1.1 404 Not Found\n", "content-length"]);

    let failed = request("/missing", &["--fail", "--json"]);
    failed.fails(1, &["404"]);
    assert_eq!(failed.json()["assurance"], "connection");
    assert_eq!(failed.json()["response"]["body"], r#"GET /missing None b"""#);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn request_sends_nothing_to_an_enclave_that_it_refuses() {
    let server = Enclave::new().serve().await;
    let refused = run(&["request", &server.url("/secret"), POLICY, SIMULATED]);
    refused.fails(1, &["refused (root)"]);
    assert_eq!(refused.stdout, "");
    assert_eq!(server.paths(), ["/attestation"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_request_that_gets_no_reply_is_still_reported_as_verified() {
    let enclave = Enclave::new();
    let policy = policy_of(&enclave);
    let server = Server::start(enclave.key.clone(), move |request, session| {
        // The panic ends only this connection.
        assert_ne!(request.uri().path(), "/hang-up");
        enclave.clone().answer(request, session)
    })
    .await;
    let failed = run(&["request", &server.url("/hang-up"), &policy, SIMULATED, "--json"]);
    failed.fails(1, &["no response"]);
    assert_eq!(server.paths(), ["/attestation", "/hang-up"]);
    assert_eq!(failed.json()["verified"], true);
    assert!(failed.json()["error"].is_string() && failed.json()["response"].is_null());
}

#[test]
fn completions_that_cannot_be_written_are_an_error() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vestibule-attest"));
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = command.args(["completions", "bash"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(String::from_utf8_lossy(&output.stderr), &["cannot write the result"]);
}
