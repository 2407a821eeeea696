//! What an embedded app asks of its runtime: documents, services for single ports, metrics and an
//! HTTP proxy.

use std::net::TcpListener;

use axum::Router;
use axum::http::Request;
use enclave_runtime::{AttestationError, Builder, DocumentRequest, Manifest};
use test_support::client::{Connection, get};
use vestibule_attest::{Nonce, Statement, Verifier};
use vestibule_test::TestEnclave;

fn manifest(more: &str) -> Manifest {
    let text =
        format!("version: v1\nname: a\ningress: [listen_port: 443, listen_port: 9100]\n{more}");
    Manifest::parse(&text, "test").unwrap()
}

fn saying(text: &'static str) -> Router {
    Router::new().fallback(async move || text)
}

#[tokio::test]
async fn after_the_boot_an_app_gets_documents_and_changes_its_claim() {
    let mut attester = None;
    let start = async |builder: Builder| {
        let runtime = builder.claim("first").boot()?;
        attester = Some(runtime.attester());
        runtime.start(saying("app"))
    };
    let enclave = TestEnclave::start(manifest(""), "", start).await.unwrap();
    let attester = attester.unwrap();
    let url = format!("https://{}", enclave.address(443).unwrap()).parse().unwrap();
    let claim = async || {
        let attested = enclave.connector(443).attest(&url, &Nonce::random()).await.unwrap();
        attested.document.document().statement().unwrap().unwrap().claim.unwrap()
    };
    assert_eq!(claim().await, b"first");
    attester.set_claim("second").unwrap();
    assert!(matches!(attester.set_claim([0; 257]), Err(AttestationError::ClaimTooLong(257))));
    assert_eq!(claim().await, b"second");

    let vouch = |data: &[u8]| {
        attester.document(DocumentRequest { user_data: Some(data.into()), ..Default::default() })
    };
    let document = vouch(b"mine").await.unwrap();
    let verified =
        Verifier::new(enclave.policy().clone()).verify_archived(&document, None).unwrap();
    assert_eq!(verified.document().user_data(), Some(&b"mine"[..]));
    assert!(matches!(vouch(Statement::PREFIX).await, Err(AttestationError::ReservedPrefix)));
}

#[tokio::test]
async fn a_port_with_a_service_of_its_own_serves_nothing_of_the_app() {
    let start =
        async |it: Builder| it.plain(9100).port(9100, saying("status")).start(saying("app"));
    let enclave = TestEnclave::start(manifest(""), "", start).await.unwrap();
    assert_eq!(get(enclave.address(9100).unwrap(), "/").unwrap().text(), "status");
    assert_eq!(enclave.send(443, Request::new("")).await.unwrap().body(), "app");

    let start = async |it: Builder| it.port(80, saying("status")).start(saying("app"));
    let error = TestEnclave::start(manifest(""), "", start).await.unwrap_err().to_string();
    assert!(error.contains("port 80 has a service"), "{error}");
}

#[tokio::test]
async fn the_apps_metrics_reach_the_admin_port_only_if_the_manifest_asks() {
    const FORWARD: &str = "metrics: {forward: true}";
    let scrape = async |more, page: String, query: &str| {
        let start = async |it: Builder| it.metrics(move || page.clone()).start(saying("app"));
        let enclave = TestEnclave::start(manifest(more), "", start).await.unwrap();
        let reply = get(enclave.admin_address(), &format!("/metrics/app{query}")).unwrap();
        (reply.status, reply.text())
    };
    let page = "orders_total 7\n".repeat(100_000);
    assert!(scrape(FORWARD, page.clone(), "?cid=16").await == (200, page.clone()));
    assert_eq!(scrape(FORWARD, page.clone(), "?cid=17").await.0, 503);
    assert!(scrape(FORWARD, page.repeat(3), "").await.1.contains("over 4194304 bytes"));
    for more in ["", "metrics: {forward: false}"] {
        let (status, reason) = scrape(more, page.clone(), "").await;
        assert!(status == 502 && reason.contains("forward: true"), "{status}");
    }

    let start = async |builder: Builder| builder.start(saying("app"));
    let error = TestEnclave::start(manifest(FORWARD), "", start).await.unwrap_err().to_string();
    assert!(error.contains("`.metrics`"), "{error}");
}

#[tokio::test]
async fn the_http_proxy_reaches_only_what_the_manifest_permits() {
    let serve = || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (listener.local_addr().unwrap(), listener)
    };
    let (permitted, listener) = serve();
    let (denied, _never_reached) = serve();
    std::thread::spawn(move || {
        let mut client = Connection::accept(&listener).unwrap();
        client.read_head().unwrap();
        client.send("HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    });
    let mut url = String::new();
    let start = async |builder: Builder| {
        let runtime = builder.boot()?;
        url = runtime.http_proxy()?;
        runtime.start(saying("app"))
    };
    let rules = manifest(&format!("egress: {{allow: ['{permitted}']}}"));
    let _enclave = TestEnclave::start(rules, "", start).await.unwrap();
    let client =
        reqwest::Client::builder().proxy(reqwest::Proxy::all(url).unwrap()).build().unwrap();
    for (server, status) in [(permitted, 200), (denied, 401)] {
        assert_eq!(client.get(format!("http://{server}")).send().await.unwrap().status(), status);
    }
}
