use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use vestibule_attest::nsm::{self, Measured, Nsm};
use vestibule_attest::server::{Endpoint, Error, Session, TlsKey};
use vestibule_attest::{Document, Nonce, Purpose, Statement, Timestamp, Verifier};

use crate::support::assert_says;
use crate::support::servers::Enclave;

async fn get(endpoint: Endpoint, query: String) -> Response<Bytes> {
    let uri = format!("/attestation{query}").parse().unwrap();
    endpoint.respond(&Method::GET, &uri, &Session::plain()).await
}

/// Polls `work` once, which puts its request in the queue, and returns a future for its outcome.
fn begin<T: 'static>(work: impl Future<Output = T> + 'static) -> Pin<Box<dyn Future<Output = T>>> {
    let mut work = Box::pin(work);
    match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Box::pin(std::future::ready(outcome)),
        Poll::Pending => work,
    }
}

fn made_at(document: &[u8]) -> Timestamp {
    Document::parse_unverified(document).unwrap().timestamp()
}

#[tokio::test]
async fn a_bad_nonce_gets_a_400_that_says_what_is_wrong() {
    let endpoint = Enclave::new().endpoint;
    let of = |len| format!("?nonce={}", "aB".repeat(len));
    for (query, problem) in [
        (String::new(), "missing"),
        ("?nonce=".to_owned(), "missing"),
        (of(16).replace("nonce", "xnonce"), "missing"),
        (of(16) + "a", "malformed"),
        (of(16) + "zz", "malformed"),
        (of(16) + "&nonce=00", "twice"),
        (of(15), "too short: 15 bytes"),
        (of(513), "too long: 513 bytes"),
        (of(16) + "&batch=2", "batch=1"),
    ] {
        let response = get(endpoint.clone(), query).await;
        assert_eq!(response.status(), 400);
        assert_says(str::from_utf8(response.body()).unwrap(), &[problem]);
    }
    for len in [16, 512] {
        assert_eq!(get(endpoint.clone(), of(len)).await.status(), 200);
    }
}

#[tokio::test]
async fn only_get_is_allowed() {
    let uri = format!("/attestation?nonce={}", Nonce::random()).parse().unwrap();
    let response = Enclave::new().endpoint.respond(&Method::POST, &uri, &Session::plain()).await;
    assert_eq!(response.status(), 405);
    assert_eq!(response.headers()["allow"], "GET");
}

#[tokio::test]
async fn a_caller_chooses_the_nonce_and_nothing_else() {
    let query = format!("?user_data=00&public_key=00&key=00&nonce={}", Nonce::random());
    let response = get(Enclave::new().endpoint, query).await;
    assert_eq!(response.headers()["content-type"], "application/cbor");
    assert_eq!(response.headers()["cache-control"], "no-store");
    let document = Document::parse_unverified(response.body()).unwrap();
    let statement = Statement {
        purpose: Purpose::Https { key: None },
        claim: Some(b"claim".into()),
        has_settings: false,
    };
    assert_eq!(document.statement(), Ok(Some(statement)));
    assert_eq!(document.public_key(), None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn under_concurrency_every_document_carries_its_own_callers_nonce() {
    let enclave = Enclave::new();
    let verifier = Verifier::new(enclave.policy());
    let requests = [(); 200].map(|()| {
        let nonce = Nonce::random();
        (tokio::spawn(get(enclave.endpoint.clone(), format!("?nonce={nonce}"))), nonce)
    });
    for (response, nonce) in requests {
        verifier.verify(response.await.unwrap().body(), &nonce, SystemTime::now()).unwrap();
    }
}

#[tokio::test]
async fn a_flood_gets_503s_and_delays_neither_batches_nor_the_enclave_itself() {
    let endpoint = Enclave::new().endpoint;
    let query = format!("?nonce={}", Nonce::random());
    let flood: Vec<_> = (0..5000).map(|_| begin(get(endpoint.clone(), query.clone()))).collect();
    let batched = begin(get(endpoint.clone(), query + "&batch=1"));
    let signer = endpoint.clone();
    let own = begin(async move { signer.attest(nsm::Request::default()).await });
    let backlog = endpoint.queued();
    let own = own.await.unwrap();
    let batched = batched.await;

    let mut served = Vec::new();
    let mut turned_away = 0;
    for response in flood {
        let response = response.await;
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            assert_eq!(response.headers()["retry-after"], "1");
            turned_away += 1;
        } else {
            served.push(made_at(response.body()));
        }
    }
    assert!(served.len() >= 256 && turned_away > 0, "{turned_away} turned away");
    // Both came last, and still went ahead of all the backlog but each other and one plain request.
    for document in [&own, batched.body()] {
        let signed_at = made_at(document);
        let overtaken = served.iter().filter(|&&time| time >= signed_at).count();
        assert!(overtaken + 3 >= backlog, "it overtook {overtaken} of {backlog}");
    }
}

#[tokio::test]
async fn the_enclaves_own_requests_cannot_pose_as_a_statement() {
    let endpoint = Enclave::new().endpoint;
    let with = |user_data| nsm::Request { user_data: Some(user_data), ..nsm::Request::default() };
    let document = endpoint.attest(with(b"mine".to_vec())).await.unwrap();
    assert_eq!(Document::parse_unverified(&document).unwrap().user_data().unwrap(), b"mine");

    let posing =
        Statement { purpose: Purpose::Https { key: None }, claim: None, has_settings: false }
            .encode();
    assert!(matches!(endpoint.attest(with(posing)).await, Err(Error::ReservedPrefix)));
    assert!(matches!(endpoint.attest(with(vec![0; 1025])).await, Err(Error::Nsm(_))));
}

#[tokio::test]
async fn the_longest_claim_fits_what_strict_verifiers_allow() {
    let dir = tempfile::tempdir().unwrap();
    let start = |len| {
        let nsm = Nsm::simulate(dir.path(), &Measured::new(b"", b"")).unwrap();
        Endpoint::start(nsm, Some(vec![1; len]))
    };
    assert_says(start(257).unwrap_err(), &["257 bytes"]);
    let response = get(start(256).unwrap(), format!("?batch=1&nonce={}", Nonce::random())).await;
    let document = Document::parse_unverified(response.body()).unwrap();
    assert!(document.user_data().unwrap().len() <= 512);
    assert_eq!(document.statement().unwrap().unwrap().claim, Some(vec![1; 256]));
}

#[test]
fn the_tls_certificate_is_backdated() {
    use x509_cert::der::Decode;
    let key = TlsKey::generate(&["example.com".to_owned(), "127.0.0.1".to_owned()]).unwrap();
    let certificate = x509_cert::Certificate::from_der(&key.certified().cert[0]).unwrap();
    let not_before = certificate.tbs_certificate().validity().not_before.to_unix_duration();
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap() - not_before;
    assert_eq!(age.as_secs() / 3600, 24);
}
