//! Attested streams: the state machine on the published vectors, and the connector against servers
//! that hold the enclave's own key.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use vestibule_attest::client::{self, Connector};
use vestibule_attest::server::Session;
use vestibule_attest::stream::{
    ALPN, Attested, Error, Handshake, Ingress, Intent, Offer, Path, Protocol, Step,
};
use vestibule_attest::{Nonce, TlsBinding};

use crate::support::assert_says;
use crate::support::servers::{Enclave, config};
use crate::vectors::{self, BATCH, Request};

const PORT: Ingress = Ingress { port: 5432, protocol: Protocol::Tcp, needs_certificate: false };

fn vector(name: &str) -> Vec<u8> {
    let vectors: Value = serde_json::from_str(include_str!("../../testdata/vectors.json")).unwrap();
    hex::decode(vectors["stream"][name].as_str().unwrap()).unwrap()
}

fn answer() -> Vec<u8> {
    [&vector("answer_before_document"), BATCH].concat()
}

fn begin(offer: Offer, request: &Request) -> Handshake {
    match offer.begin(Some(ALPN), request.tls(), request.nonce.clone()) {
        Ok(Path::Stream(handshake)) => handshake,
        other => panic!("{other:?}"),
    }
}

/// Feeds `input` in pieces of `size`, as the last request of the vectors. Returns the unused bytes too.
fn run(offer: Offer, input: &[u8], size: usize) -> Result<(Attested, &[u8]), Error> {
    let [.., request] = Request::all();
    let mut handshake = begin(offer, &request);
    let mut rest = input;
    loop {
        let (used, step) = handshake.receive(&rest[..size.min(rest.len())])?;
        rest = &rest[used..];
        match step {
            Step::Wait(next) => handshake = next,
            Step::Answered(answer) => {
                return Ok((answer.verify(&vectors::verifier(), request.now)?, rest));
            }
        }
    }
}

#[test]
fn the_vectors_attest_in_pieces_of_any_size_and_leave_what_follows() {
    let offer = Offer::new(Intent::Bytes, 5432);
    assert_eq!(begin(offer, &Request::all()[4]).request(), vector("request"));
    let input = [&answer()[..], b"220 ready"].concat();
    for size in [1, 2, 9, 10, 1000, usize::MAX] {
        let (attested, rest) = run(offer, &input, size).unwrap();
        assert_eq!((attested.ingress, rest), (Some(PORT), &b"220 ready"[..]));
    }
}

#[test]
fn every_other_answer_is_an_error_that_says_what_it_was() {
    let offer = Offer::new(Intent::Bytes, 443);
    let error = |offer, input: &[u8]| run(offer, input, usize::MAX).unwrap_err();
    let changed = |at: usize, byte| {
        let mut answer = answer();
        answer[at] = byte;
        answer
    };
    assert_eq!(error(offer, &vector("busy")), Error::Busy);
    assert_says(error(offer, &vector("other_ingress")), &["ingress 5432", "asked for 443"]);
    assert_says(error(offer.with_ingress(443), &answer()), &["ingress 5432", "asked for 443"]);
    assert_eq!(error(Offer::new(Intent::Http2, 443), &answer()), Error::NotHttp { port: 5432 });
    assert_eq!(error(offer, &changed(4, 1)), Error::NeedsCertificate { port: 5432 });
    assert!(run(Offer::new(Intent::Attest, 443), &changed(4, 1), 1000).is_ok());
    for (at, byte, evidence) in [
        (0, 1, "status 1 with a body"),
        (0, 9, "status 9"),
        (3, 2, "protocol 2"),
        (4, 2, "flags"),
        (5, 255, "proof has"),
        (7, 255, "document has"),
        (20, 0, "does not lead from this nonce"),
    ] {
        assert_says(error(offer, &changed(at, byte)), &[evidence]);
    }
    for length in [0, 8, 9, answer().len() - 1] {
        assert_eq!(error(offer, &answer()[..length]), Error::Closed);
    }
}

#[test]
fn a_client_falls_back_only_for_http1_and_only_if_the_server_chose_it() {
    let tls = Request::all()[0].tls();
    let begin = |offer: Offer, chosen, tls| offer.begin(chosen, tls, Nonce::random());
    let http1 = Offer::new(Intent::Http1, 443);
    assert!(matches!(begin(http1, Some(b"http/1.1"), tls), Ok(Path::Fallback)));
    for (offer, chosen, tls) in [
        (http1, None, tls),
        (http1, Some(&b"h2"[..]), tls),
        (http1, Some(ALPN), TlsBinding::new(b"TLS 1.2 has no exporter value", None)),
        (http1.with_ingress(443), Some(b"http/1.1"), tls),
        (Offer::new(Intent::Http2, 443), Some(b"http/1.1"), tls),
        (Offer::new(Intent::Bytes, 443), Some(b"http/1.1"), tls),
    ] {
        assert_eq!(begin(offer, chosen, tls).unwrap_err(), Error::NotOffered, "{offer:?}");
    }
}

/// Serves attested streams under the enclave's own key. Returns the address.
async fn serve<F: Future<Output = ()> + Send + 'static>(
    enclave: &Enclave,
    answer: impl Fn(Enclave, TlsStream<TcpStream>, Session) -> F + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let enclave = enclave.clone();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let acceptor = TlsAcceptor::from(config(enclave.key.certified(), ALPN));
            let tls = acceptor.accept(tcp).await.unwrap();
            let session = Session::tls(&enclave.key, tls.get_ref().1);
            tokio::spawn(answer(enclave.clone(), tls, session));
        }
    });
    address
}

#[tokio::test]
async fn an_answer_for_another_session_under_the_same_key_is_refused() {
    let enclave = Enclave::new();
    let first = Arc::new(Mutex::new(None));
    let address = serve(&enclave, move |enclave, mut tls, session| {
        let session = first.lock().unwrap().get_or_insert(session).clone();
        async move { drop(enclave.endpoint.accept_stream(&mut tls, &session, PORT, |_| true).await) }
    })
    .await;
    let connector = Connector::new(enclave.policy());
    connector.open_stream(&address).await.unwrap();
    let outcome = connector.open_stream(&address).await;
    assert!(matches!(outcome, Err(client::Error::Refused(refusal)) if refusal.rule() == "proof"));
}

#[tokio::test]
async fn a_busy_enclave_is_waited_out_within_the_time_out() {
    let enclave = Enclave::new();
    let busy_for = Arc::new(AtomicUsize::new(3));
    let remaining = busy_for.clone();
    let address = serve(&enclave, move |enclave, mut tls, session| {
        let is_busy = remaining.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok();
        async move {
            if is_busy {
                tls.read_exact(&mut [0; 25]).await.unwrap();
                tls.write_all(&vector("busy")).await.unwrap();
                tls.shutdown().await.unwrap();
            } else {
                enclave.endpoint.accept_stream(&mut tls, &session, PORT, |_| true).await.unwrap();
            }
        }
    })
    .await;
    let connector = Connector::new(enclave.policy());
    connector.open_stream(&address).await.unwrap();
    assert_eq!(busy_for.swap(usize::MAX, SeqCst), 0);
    let error =
        connector.with_timeout(Duration::from_secs(2)).open_stream(&address).await.unwrap_err();
    assert!(error.is_busy() || matches!(error, client::Error::Timeout(_)), "{error}");
}

#[tokio::test]
async fn after_a_fallback_nothing_but_http1_is_sent() {
    let enclave = Enclave::new();
    let server = enclave.serve().await;
    let connector = Connector::new(enclave.policy());
    for first in [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], b"\0\0\0\x08\x04\xd2\x16\x2f"] {
        let mut stream = connector.connect(&server.uri("/")).await.unwrap();
        assert_says(stream.write_all(first).await.unwrap_err(), &["only HTTP/1.1"]);
    }
}
