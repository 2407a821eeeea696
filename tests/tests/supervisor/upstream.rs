//! The supervisor's connections to the program: their reuse, and how they end.

use std::io::{BufRead, Read, Write};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;

use hyper::Request;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use test_support::client::pattern;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use vestibule_attest::client::danger::trust_anyone;

use crate::common::connect_attested;
use crate::testbed::{Testbed, accept, local};

pub(crate) const NO_CONTENT: &str = "HTTP/1.1 204 No Content\r\n\r\n";
/// The preface, and empty settings.
pub(crate) const HTTP2_OPENING: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub(crate) fn testbed(forward_to: &str) -> Testbed {
    Testbed::new(&format!(
        "ingress: [{{listen_port: 443, forward_to: {forward_to}, tls: {{self_signed: [localhost]}}}}]"
    ))
}

pub(crate) async fn connect_http2() -> SendRequest<String> {
    let socket = TcpStream::connect(local(443)).await.unwrap();
    let tls = tokio_rustls::TlsConnector::from(Arc::new(trust_anyone()));
    let socket = tls.connect("localhost".try_into().unwrap(), socket).await.unwrap();
    let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends `count` requests at once.
async fn burst(count: usize) {
    let mut sender = connect_http2().await;
    let request = || Request::get("https://localhost/").body(String::new()).unwrap();
    let replies: JoinSet<_> = (0..count).map(|_| sender.send_request(request())).collect();
    for reply in replies.join_all().await {
        assert_eq!(reply.unwrap().status(), 204);
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn an_upload_arrives_whole_though_the_program_answers_before_it_reads() {
    let testbed = testbed("'unix:app.sock'");
    let listener = UnixListener::bind(testbed.file("app.sock")).unwrap();
    let _running = testbed.start();
    // Some of these fill the socket, and leave their last bytes in the supervisor.
    for length in (200_000..600_000).step_by(25_000) {
        let mut stream = connect_attested(testbed.dir(), local(443)).await;
        let head = format!("POST / HTTP/1.1\r\nhost: test\r\ncontent-length: {length}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), &pattern(length)].concat()).await.unwrap();
        stream.flush().await.unwrap();
        let mut program = std::io::BufReader::new(listener.accept().unwrap().0);
        program
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .for_each(drop);
        thread::sleep(std::time::Duration::from_millis(50));
        program.get_mut().write_all(NO_CONTENT.as_bytes()).unwrap();
        stream.read_u8().await.unwrap();
        let mut upload = vec![0; length];
        program.read_exact(&mut upload).unwrap();
        assert!(upload == pattern(length));
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn requests_whose_connections_are_never_accepted_take_one_that_is_free() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    // The few that fit in the backlog count as connected, so they are served too.
    rustix::net::listen(&listener, 0).unwrap();
    let serve = |mut client: test_support::client::Connection| {
        while client.read_head().is_ok() && client.send(NO_CONTENT).is_ok() {}
    };
    thread::spawn(move || {
        loop {
            let client = accept(&listener);
            thread::spawn(move || serve(client));
            // At this rate, most would give up connecting.
            thread::sleep(std::time::Duration::from_millis(500));
        }
    });
    burst(100).await;
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn any_number_of_idle_connections_end_cleanly() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let program = thread::spawn(move || {
        let mut clients: Vec<_> = (0..400).map(|_| accept(&listener)).collect();
        // An early reply would free its connection for a request that still waits for its own.
        clients.iter_mut().for_each(|client| drop(client.read_head().unwrap()));
        clients.iter().for_each(|client| client.send(NO_CONTENT).unwrap());
        clients.iter_mut().for_each(|client| assert_eq!(client.rest(), (Vec::new(), Ok(()))));
    });
    tokio::join!(burst(100), burst(100), burst(100), burst(100));
    program.join().unwrap();
}
