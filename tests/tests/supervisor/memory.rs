//! What the supervisor keeps of its memory, and what it reports.

use hyper::Request;
use hyper::client::conn::http2::handshake;
use hyper_util::rt::{TokioExecutor, TokioIo};
use test_support::process::wait_until;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use vestibule_attest::client::danger::trust_anyone;

use crate::testbed::{Testbed, accept, local, request_head};

#[test]
#[ignore = "needs namespaces"]
fn the_memory_gauge_counts_the_program_and_what_it_has_started() {
    let testbed = Testbed::new("egress: {allow: [a.test]}");
    // tail keeps the whole of a line that has yet to end.
    let _enclave = testbed.supervise("(head -c 200000000 /dev/zero; sleep 600) | tail");
    let proxy = testbed.proxy(&[]);
    proxy.wait_for_metric(r#"enclave_memory_used_bytes{cid="16"}"#, |used| used > 200_000_000);
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn memory_is_given_back_after_a_burst_of_slow_requests() {
    const CONNECTIONS: usize = 24;
    const STREAMS: usize = 100;
    let testbed = Testbed::new(
        "ingress: [{listen_port: 443, forward_to: 8080, tls: {self_signed: [localhost]}}]",
    );
    let (listener, enclave, _proxy) = testbed.serve(8080);
    let before = enclave.process.memory().unwrap();
    let program = std::thread::spawn(move || {
        let clients: Vec<_> = (0..CONNECTIONS * STREAMS).map(|_| accept(&listener)).collect();
        for mut client in clients {
            request_head(&mut client);
            client.send("HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        }
    });
    let tls = tokio_rustls::TlsConnector::from(std::sync::Arc::new(trust_anyone()));
    let mut requests = JoinSet::new();
    let mut idle = Vec::new();
    for _ in 0..CONNECTIONS {
        let socket = TcpStream::connect(local(443)).await.unwrap();
        let socket = tls.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        let (mut sender, connection) =
            handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        for _ in 0..STREAMS {
            let request = Request::get("https://localhost/").body(String::new()).unwrap();
            requests.spawn(sender.send_request(request));
        }
        idle.push(sender);
    }
    requests
        .join_all()
        .await
        .into_iter()
        .for_each(|reply| assert_eq!(reply.unwrap().status(), 204));
    program.join().unwrap();
    let burst = enclave.process.memory().unwrap() - before;
    assert!(burst > 32 << 20, "the burst took only {burst} bytes");
    let is_back = || enclave.process.memory().unwrap() < before + burst / 3;
    wait_until("the memory to be given back", is_back).unwrap();
}
