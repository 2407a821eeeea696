//! The attested client, against an enclave and against those who would stand in for one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::HandshakeKind;
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;
use vestibule_attest::client::{Challenge, Challenger, Connector, Error, Mode, danger};
use vestibule_attest::server::{PATH, Session, TlsKey};
use vestibule_attest::{Assurance, Nonce, Sha256, VerifiedDocument, Verifier, nsm};

use crate::support::servers::{Enclave, Server, tls_key};
use crate::support::{assert_refused, assert_says};

/// Each mode, with the rule that catches another connection's document, and an old one.
const MODES: [(Mode, &str, &str); 2] =
    [(Mode::Plain, "binding", "nonce"), (Mode::Batched, "proof", "proof")];

fn client(enclave: &Enclave, mode: Mode) -> Client<Connector, Empty<Bytes>> {
    Client::builder(TokioExecutor::new()).build(Connector::new(enclave.policy()).with_mode(mode))
}

/// Tries to send a secret, and returns why the connector would not.
async fn failure(client: &Client<Connector, Empty<Bytes>>, server: &Server) -> String {
    let error = client.get(server.uri("/secret")).await.unwrap_err();
    assert!(!server.paths().contains(&"/secret".to_owned()));
    match std::error::Error::source(&error).unwrap().downcast_ref().unwrap() {
        Error::Refused(refusal) => refusal.rule().to_owned(),
        other => other.to_string(),
    }
}

#[tokio::test]
async fn requests_follow_one_attestation_on_the_same_connection() {
    for (mode, ..) in MODES {
        let enclave = Enclave::new();
        let server = enclave.serve().await;
        let client = client(&enclave, mode);
        for path in ["/first", "/second"] {
            let response = client.get(server.uri(path)).await.unwrap();
            let verified: &VerifiedDocument = response.extensions().get().unwrap();
            assert_eq!(verified.assurance(), Assurance::Connection);
            let body = response.into_body().collect().await.unwrap().to_bytes();
            assert_says(str::from_utf8(&body).unwrap(), &[path]);
        }
        assert_eq!(server.paths(), [PATH, "/first", "/second"]);
        assert_eq!(server.handshakes().len(), 1);
    }
}

#[tokio::test]
async fn a_reconnect_is_never_resumed_and_is_attested_again() {
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let client = client(&enclave, Mode::Batched);
    for _ in 0..2 {
        client.get(server.uri("/close")).await.unwrap();
    }
    assert_eq!(server.paths(), [PATH, "/close", PATH, "/close"]);
    assert_eq!(server.handshakes(), [HandshakeKind::Full; 2]);
}

/// Passes each request on to `server`, over a real connection of its own.
async fn relay(enclave: &Enclave, server: &Server, key: TlsKey) -> Server {
    let upstream = client(enclave, Mode::Plain);
    let base = server.url("");
    Server::start(key, move |request, _| {
        let response = upstream.get(format!("{base}{}", request.uri()).parse().unwrap());
        async move {
            let (head, body) = response.await.unwrap().into_parts();
            Response::from_parts(head, body.collect().await.unwrap().to_bytes())
        }
    })
    .await
}

#[tokio::test]
async fn true_documents_under_another_key_fail_before_any_request_is_sent() {
    let enclave = Enclave::new();
    let relay = relay(&enclave, &enclave.serve().await, tls_key()).await;
    for (mode, rule, _) in MODES {
        assert_eq!(failure(&client(&enclave, mode), &relay).await, rule);
    }
}

#[tokio::test]
async fn a_batched_reply_holds_for_one_session_even_where_the_key_is_shared() {
    let enclave = Enclave::new();
    let relay = relay(&enclave, &enclave.serve().await, enclave.key.clone()).await;
    assert_eq!(failure(&client(&enclave, Mode::Batched), &relay).await, "proof");
}

#[tokio::test]
async fn another_key_fails_after_a_reconnect_too() {
    for (mode, rule, _) in MODES {
        let enclave = Enclave::new();
        let server = enclave.serve().await;
        let client = client(&enclave, mode);
        client.get(server.uri("/close")).await.unwrap();
        server.present(tls_key().certified());
        assert_eq!(failure(&client, &server).await, rule);
    }
}

#[tokio::test]
async fn the_enclaves_certificate_without_its_key_fails_the_handshake() {
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let copied = enclave.key.certified().cert.clone();
    server.present(Arc::new(CertifiedKey::new(copied, tls_key().certified().key.clone())));
    let message = failure(&client(&enclave, Mode::Plain), &server).await;
    assert_says(message, &["handshake", "BadSignature"]);
}

#[tokio::test]
async fn a_replayed_reply_is_refused() {
    for (mode, _, rule) in MODES {
        let enclave = Enclave::new();
        let inner = enclave.clone();
        let recorded = Arc::new(Mutex::new(None));
        let server = Server::start(enclave.key.clone(), move |request, session| {
            let answer = inner.clone().answer(request, session);
            let recorded = Arc::clone(&recorded);
            async move {
                let answer = answer.await;
                recorded.lock().unwrap().get_or_insert(answer).clone()
            }
        })
        .await;
        // On one connection, so that only the nonce differs.
        let verifier = Verifier::new(enclave.policy());
        let mut challenger = Challenger::connect(&server.uri("/")).await.unwrap();
        challenger.fetch(mode, Nonce::random()).await.unwrap().verify(&verifier).unwrap();
        let replayed = challenger.fetch(mode, Nonce::random()).await.unwrap();
        assert_refused(replayed.verify(&verifier), rule, &[]);
        assert_eq!(failure(&client(&enclave, mode), &server).await, rule);
    }
}

#[tokio::test]
async fn any_stream_can_be_attested_and_an_answer_holds_for_its_own_stream_alone() {
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let verifier = Verifier::new(enclave.policy());
    let open = async || {
        let port = server.uri("/").port_u16().unwrap();
        let mut tcp = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let (ours, mut theirs) = tokio::io::duplex(4096);
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut tcp, &mut theirs).await });
        danger::handshake(ours, "localhost".try_into().unwrap(), b"http/1.1").await.unwrap()
    };
    let ((stream, peer), (_other_stream, other_peer)) = (open().await, open().await);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let mut ask = async |challenge: Challenge| {
        let request = http::Request::get(challenge.target()).body(Empty::<Bytes>::new()).unwrap();
        sender.ready().await.unwrap();
        let (mut head, body) = sender.send_request(request).await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        challenge.answered(head.headers.remove(Challenge::PROOF_HEADER), body).verify(&verifier)
    };
    let verified = ask(peer.challenge(Mode::Batched, Nonce::random())).await.unwrap();
    assert_eq!(verified.assurance(), Assurance::Connection);
    assert_refused(ask(other_peer.challenge(Mode::Batched, Nonce::random())).await, "proof", &[]);
}

#[tokio::test]
async fn a_document_from_a_port_without_tls_binds_nothing() {
    let enclave = Enclave::new();
    let inner = enclave.clone();
    let answer = move |request, _| inner.clone().answer(request, Session::plain());
    let server = Server::start(tls_key(), answer).await;
    for (mode, rule, _) in MODES {
        assert_eq!(failure(&client(&enclave, mode), &server).await, rule);
    }
}

#[tokio::test]
async fn a_server_without_a_document_gets_no_request() {
    let enclave = Enclave::new();
    for (status, body, mode, evidence) in [
        (404, b"\x1b[2Jgone".to_vec(), Mode::Batched, "404 Not Found: \"\\u{1b}[2Jgone\""),
        (302, Vec::new(), Mode::Batched, "302"),
        (200, Vec::new(), Mode::Batched, "format"),
        (200, b"hello".to_vec(), Mode::Plain, "format"),
        (200, vec![0; 1 << 20], Mode::Plain, "limit"),
    ] {
        let response = Response::builder().status(status).body(Bytes::from(body)).unwrap();
        let server =
            Server::start(tls_key(), move |_, _| std::future::ready(response.clone())).await;
        assert_says(failure(&client(&enclave, mode), &server).await, &[evidence]);
    }
}

#[tokio::test]
async fn a_silent_server_times_out() {
    const LIMIT: Duration = Duration::from_secs(3600);
    // The clock is paused once the request has arrived, and then skips to the next timer.
    let server = Server::start(tls_key(), |_, _| {
        tokio::time::pause();
        std::future::pending()
    })
    .await;
    let connector = Connector::new(Enclave::new().policy()).with_timeout(LIMIT);
    assert!(matches!(connector.connect(&server.uri("/")).await, Err(Error::Timeout(LIMIT))));
}

#[tokio::test]
async fn only_a_plain_https_uri_is_dialled() {
    let connector = Connector::new(Enclave::new().policy());
    for uri in [
        "http://127.0.0.1:1/",
        "127.0.0.1:1",
        "https://127.0.0.1:99999/",
        "https://me@127.0.0.1:1/",
    ] {
        let outcome = connector.connect(&uri.parse().unwrap()).await;
        assert!(matches!(outcome, Err(Error::Uri { .. })), "{uri}: {outcome:?}");
    }
}

#[tokio::test]
async fn clients_that_ask_at_once_share_documents() {
    const CLIENTS: u64 = 32;
    const ROUNDS: u64 = 20;
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let verifier = Arc::new(Verifier::new(enclave.policy()));
    let mut clients = JoinSet::new();
    for _ in 0..CLIENTS {
        let mut challenger = Challenger::connect(&server.uri("/")).await.unwrap();
        let verifier = Arc::clone(&verifier);
        clients.spawn(async move {
            for _ in 0..ROUNDS {
                let reply = challenger.fetch(Mode::Batched, Nonce::random()).await.unwrap();
                reply.verify(&verifier).unwrap();
            }
        });
    }
    clients.join_all().await;
    assert!(verifier.work().documents < CLIENTS * ROUNDS, "{:?}", verifier.work());
}

/// Answers as nitriding does, with `user_data` made from the hash of its certificate.
pub(crate) async fn nitriding(enclave: &Enclave, user_data: fn(&[u8]) -> Vec<u8>) -> Server {
    let endpoint = enclave.endpoint.clone();
    let user_data = user_data(&Sha256::of(&enclave.key.certified().cert[0]).0);
    Server::start(enclave.key.clone(), move |request, _| {
        let uri = request.uri().to_string();
        let nonce = hex::decode(uri.strip_prefix("/enclave/attestation?nonce=").unwrap()).unwrap();
        assert_eq!(nonce.len(), 20);
        let user_data = Some(user_data.clone());
        let request = nsm::Request { nonce: Some(nonce), user_data, public_key: None };
        let endpoint = endpoint.clone();
        async move {
            let document = endpoint.attest(request).await.unwrap();
            Response::new((BASE64_STANDARD.encode(document) + "\n").into())
        }
    })
    .await
}

pub(crate) fn multihash_layout(certificate: &[u8]) -> Vec<u8> {
    [&[0x12, 0x20], certificate, &[0x12, 0x20], &[0; 32]].concat()
}

#[tokio::test]
async fn nitridings_certificate_hash_is_checked_in_both_layouts() {
    let enclave = Enclave::new();
    let connector = Connector::new(enclave.policy()).with_mode(Mode::Nitriding);
    let text_layout =
        |certificate: &[u8]| [b"sha256:", certificate, b";sha256:", &[0; 32]].concat();
    for layout in [multihash_layout, text_layout] {
        let server = nitriding(&enclave, layout).await;
        connector.connect(&server.uri("/")).await.unwrap();
        server.present(tls_key().certified());
        assert_eq!(failure(&client(&enclave, Mode::Nitriding), &server).await, "binding");
    }
}

#[tokio::test]
async fn nitridings_app_hash_does_not_stand_in_for_the_certificates() {
    let enclave = Enclave::new();
    let swapped =
        |certificate: &[u8]| [&[0x12, 0x20][..], &[0; 32], &[0x12, 0x20], certificate].concat();
    for layout in [swapped, <[u8]>::to_vec] {
        let server = nitriding(&enclave, layout).await;
        assert_eq!(failure(&client(&enclave, Mode::Nitriding), &server).await, "binding");
    }
}
