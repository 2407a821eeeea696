//! The loopback routes of enclaver and nitriding.

use std::io::ErrorKind::ConnectionReset;
use std::time::SystemTime;

use serde_json::json;
use test_support::client::{Reply, connect_until_closed};
use vestibule_attest::client::{Challenger, Mode};
use vestibule_attest::{Nonce, Verifier};

use crate::common::policy;
use crate::testbed::{Enclave, Testbed, accept, local, request_head};

const API: &str = "api: {listen_port: 9000}\n";
const PATH: &str = "/v1/attestation";

fn post(enclave: &Enclave, port: u16, path: &str, body: impl ToString) -> Reply {
    enclave.connect(local(port)).unwrap().post(path, body.to_string().as_bytes()).unwrap()
}

fn status(enclave: &Enclave, port: u16, path: &str) -> u16 {
    enclave.connect(local(port)).unwrap().get(path).unwrap().status
}

fn verifier(testbed: &Testbed) -> Verifier {
    Verifier::new(policy(testbed.dir()))
}

#[test]
#[ignore = "needs namespaces and openssl"]
fn enclavers_api_attests_the_fields_that_it_is_given() {
    let testbed = Testbed::new(API);
    let enclave = testbed.enclave();
    let pem = testbed.shell(
        "openssl genpkey -algorithm rsa | openssl pkey -pubout | tee key.pem
         openssl pkey -pubin -in key.pem -outform der -out key.der",
    );
    let fields =
        json!({"nonce": "QUFB".repeat(6), "user_data": "aGk=", "public_key": pem, "other": 1});
    let reply = post(&enclave, 9000, PATH, fields);
    assert!(reply.head.contains("content-type: application/cbor"), "{reply:?}");
    let nonce = Nonce::new(vec![b'A'; 18]).unwrap();
    let verified = verifier(&testbed).verify(&reply.body, &nonce, SystemTime::now()).unwrap();
    assert_eq!(verified.document().user_data().unwrap(), b"hi");
    assert_eq!(
        verified.document().public_key().unwrap(),
        std::fs::read(testbed.file("key.der")).unwrap()
    );
    assert_eq!(post(&enclave, 9000, PATH, "{}").status, 200);
}

#[test]
#[ignore = "needs namespaces"]
fn enclavers_api_refuses_our_prefix_and_bad_requests() {
    let testbed = Testbed::new(API);
    let enclave = testbed.enclave();
    let ours = testbed.shell(r"printf 'vestibule\0anything' | base64");
    for body in [
        json!({"user_data": ours.trim()}).to_string(),
        json!({"user_data": "QUFB".repeat(2000)}).to_string(),
        json!({"nonce": "not base64"}).to_string(),
        json!({"public_key": "not PEM"}).to_string(),
        String::new(),
    ] {
        assert_eq!(post(&enclave, 9000, PATH, &body).status, 400, "{body}");
    }
    assert_eq!([PATH, "/"].map(|path| status(&enclave, 9000, path)), [405, 404]);
}

#[test]
#[ignore = "needs namespaces and curl"]
fn no_ingress_leads_to_enclavers_api() {
    let testbed = Testbed::new(&format!(
        "{API}ingress: [{{listen_port: 443, tls: {{self_signed: [a.test]}}}}]"
    ));
    let enclave = testbed.enclave();
    let listener = enclave.listen(443);
    // The parent is not bound by the enclave's manifest.
    testbed.write(
        "enclaver.yaml",
        "version: v1\nname: test\ningress: [{listen_port: 443}, {listen_port: 9000}]",
    );
    let _proxy = testbed.ready_proxy();
    assert_eq!(connect_until_closed(local(9000)), Err(ConnectionReset));
    assert!(!testbed.file("16-9000.sock").exists());

    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = accept(&listener);
            assert!(request_head(&mut client).starts_with("post /v1/attestation "));
            client.send("HTTP/1.1 200 OK\r\ncontent-length: 11\r\n\r\nthe program").unwrap();
        });
        let target = format!("--request-target http://127.0.0.1:9000{PATH}");
        let reply =
            testbed.shell(&format!("curl -sSk --http1.1 -X POST {target} https://localhost"));
        assert_eq!(reply, "the program");
    });

    testbed.write(
        "enclaver.yaml",
        format!("version: v1\nname: test\n{API}ingress: [{{listen_port: 1, forward_to: 9000}}]"),
    );
    let mut refused = testbed.supervise("true");
    assert_eq!(refused.wait().unwrap().code(), Some(2));
    assert!(refused.log().contains("clients must not reach"));
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn nitridings_routes_open_the_port_and_attest_the_apps_hash() {
    let testbed = Testbed::new(
        "nitriding: {wait_for_app: true}\ningress: [{listen_port: 443, tls: {self_signed: [a.test]}}]",
    );
    let enclave = testbed.enclave();
    let proxy = testbed.proxy(&[]);
    proxy.wait_for_status();
    assert!(!proxy.is_ready());
    assert_eq!([(); 2].map(|()| status(&enclave, 8080, "/enclave/ready")), [200, 410]);
    proxy.wait_until_ready(true);

    let attested_hash = async || {
        let mut client = Challenger::connect(&"https://127.0.0.1".parse().unwrap()).await.unwrap();
        let nonce = Nonce::new(vec![7; 20]).unwrap();
        let reply = client.fetch(Mode::Nitriding, nonce).await.unwrap();
        reply.verify(&verifier(&testbed)).unwrap().document().user_data().unwrap()[36..].to_vec()
    };
    assert_eq!(attested_hash().await, [0; 32]);
    let hash = format!("{}QUE=\n", "QUFB".repeat(10));
    for (body, status) in [(hash.as_str(), 200), ("QUFB", 400), (&hash.repeat(9), 400)] {
        assert_eq!(post(&enclave, 8080, "/enclave/hash", body).status, status);
    }
    assert_eq!(attested_hash().await, [b'A'; 32]);
    assert_eq!(status(&enclave, 8080, "/enclave/state"), 403);
}
