//! What the supervisor keeps of its memory, and what it reports.

use hyper::Request;
use test_support::process::wait_until;
use tokio::task::JoinSet;

use crate::testbed::{Testbed, accept, request_head};
use crate::upstream::{connect_http2, testbed};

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
    const CONNECTIONS: usize = 50;
    const STREAMS: usize = 100;
    let testbed = testbed("8080");
    let (listener, enclave, _proxy) = testbed.serve(8080);
    let before = enclave.process.memory().unwrap();
    let accept_all = move || Vec::from_iter((0..CONNECTIONS * STREAMS).map(|_| accept(&listener)));
    let program = tokio::task::spawn_blocking(accept_all);
    let mut requests = JoinSet::new();
    let mut idle = Vec::new();
    for _ in 0..CONNECTIONS {
        let mut sender = connect_http2().await;
        for _ in 0..STREAMS {
            let request = Request::get("https://localhost/").body(String::new()).unwrap();
            requests.spawn(sender.send_request(request));
        }
        idle.push(sender);
    }
    let clients = program.await.unwrap();
    let burst = enclave.process.memory().unwrap() - before;
    for mut client in clients {
        request_head(&mut client);
        client.send("HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    }
    for reply in requests.join_all().await {
        assert_eq!(reply.unwrap().status(), 204);
    }
    assert!(burst > 32 << 20, "the burst took only {burst} bytes");
    let is_back = || enclave.process.memory().unwrap() < before + burst / 3;
    wait_until("the memory to be given back", is_back).unwrap();
}
