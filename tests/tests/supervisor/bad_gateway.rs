//! When a client gets 502 and when it must not: closing connections, reloads and either loopback.

use std::io::Read;
use std::net::{Ipv6Addr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use test_support::client::Connection;
use test_support::nginx::Nginx;
use test_support::process::{Process, output};
use vestibule_attest::client::Connector;

use crate::common::policy;
use crate::testbed::{Testbed, accept, has_no_client, local, request_head, sending};
use crate::upstream::{NO_CONTENT, connect_http2, testbed};

const COUNT: &str = r#"enclave_bad_gateways_total{cid="16"}"#;

/// The status of each request, all sent on one connection, and so through one worker's pool.
async fn statuses(requests: &[(&str, &str)], pause: Duration) -> Vec<u16> {
    let mut sender = connect_http2().await;
    let mut statuses = Vec::new();
    for &(method, body) in requests {
        let request = hyper::Request::builder().method(method).uri("https://localhost/a?b");
        let request = request.header("x-kept", "yes").body(body.to_owned()).unwrap();
        statuses.push(sender.send_request(request).await.unwrap().status().as_u16());
        tokio::time::sleep(pause).await;
    }
    statuses
}

/// Answers a connection's first request, and returns it with the head of its second.
fn answer_one(listener: &TcpListener) -> (Connection, String) {
    let mut client = accept(listener);
    request_head(&mut client);
    client.send(NO_CONTENT).unwrap();
    let head = request_head(&mut client);
    (client, head)
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_safe_request_is_sent_once_more_when_a_reused_connection_dies() {
    for end in [drop, Connection::abort] {
        let testbed = testbed("8080");
        let (listener, _enclave, proxy) = testbed.serve(8080);
        let program = thread::spawn(move || {
            let (client, head) = answer_one(&listener);
            end(client);
            let mut client = accept(&listener);
            assert_eq!(request_head(&mut client), head);
            client.send(NO_CONTENT).unwrap();
            // The third request dies here, and again on a new connection.
            request_head(&mut client);
            end(client);
            let mut client = accept(&listener);
            request_head(&mut client);
            end(client);
            listener
        });
        assert_eq!(statuses(&[("GET", ""); 3], Duration::ZERO).await, [204, 204, 502]);
        assert!(has_no_client(&program.join().unwrap()));
        proxy.wait_for_metric(COUNT, |count| count == 1);
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn no_other_request_is_sent_twice() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let (heard, heads) = std::sync::mpsc::channel();
    thread::spawn(move || {
        loop {
            let mut client = accept(&listener);
            while let Ok(head) = client.read_head() {
                if !head.starts_with("PATCH") {
                    heard.send(head).unwrap();
                    break;
                }
                client.send(NO_CONTENT).unwrap();
            }
        }
    });
    for request in [("POST", ""), ("DELETE", ""), ("PUT", "body"), ("GET", "body")] {
        assert_eq!(statuses(&[("PATCH", ""), request], Duration::ZERO).await, [204, 502]);
        assert_eq!(heads.try_iter().count(), 1, "{request:?}");
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_request_that_cannot_be_repeated_takes_no_connection_that_has_been_idle() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let program = thread::spawn(move || {
        for _ in 0..3 {
            let mut client = accept(&listener);
            request_head(&mut client);
            client.send(NO_CONTENT).unwrap();
            assert_eq!(client.rest(), (Vec::new(), Ok(())));
        }
    });
    assert_eq!(statuses(&[("POST", ""); 3], Duration::from_millis(49)).await, [204; 3]);
    program.join().unwrap();
}

#[test]
#[ignore = "needs namespaces, nginx and wrk"]
fn no_get_fails_while_nginx_reloads() {
    let testbed = testbed("8080");
    let nginx = Nginx { server: "listen 8080; return 200 ok;", master_process: true, http: "" };
    let _enclave = testbed
        .supervise(&format!("exec {}", nginx.configure(testbed.dir(), "nginx").unwrap().join(" ")));
    let _proxy = testbed.ready_proxy();
    let master = testbed.wait_for_file("nginx.pid");
    let report = thread::scope(|scope| {
        let mut wrk = testbed.command("wrk");
        wrk.args(["-t1", "-c50", "-d3s", "--timeout=30s", "https://localhost/"]);
        let report = scope.spawn(move || output(&mut wrk).unwrap());
        testbed.shell(&format!("for _ in $(seq 8); do sleep 0.3; kill -HUP {master}; done"));
        report.join().unwrap()
    });
    assert!(report.contains("requests in") && !report.contains(" 0 requests in"), "{report}");
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn each_502_is_counted_and_a_few_a_second_are_logged_with_their_cause() {
    let testbed = testbed("8080");
    let (listener, enclave, proxy) = testbed.serve(8080);
    drop(listener);
    let start = Instant::now();
    assert_eq!(statuses(&[("GET", ""); 300], Duration::ZERO).await, [502; 300]);
    let most = 5 * (start.elapsed().as_secs() + 2);
    proxy.wait_for_metric(COUNT, |count| count == 300);
    let cause = "port=443 cause=cannot connect to tcp:127.0.0.1:8080: Connection refused";
    enclave.process.wait_for_log(cause).unwrap();
    let log = enclave.process.log();
    assert!(log.matches("answering with 502").count() as u64 <= most, "{log}");
}

#[tokio::test]
#[ignore = "needs namespaces and curl"]
async fn a_program_on_the_ipv6_loopback_gets_every_kind_of_client() {
    let testbed = Testbed::new(
        "metrics: {forward: true, port: 9100}\ningress:
          - {listen_port: 443, forward_to: 8080, tls: {self_signed: [localhost]}}
          - {listen_port: 444, forward_to: 8081, tls: passthrough}
          - {listen_port: 445, forward_to: 8082, protocol: tcp, tls: {self_signed: [localhost]}}",
    );
    let enclave = testbed.enclave();
    let listen = |port| enclave.inside(|| TcpListener::bind((Ipv6Addr::LOCALHOST, port)).unwrap());
    let [http, bytes, tcp, metrics] = [8080, 8081, 8082, 9100].map(listen);
    let proxy = testbed.ready_proxy();
    let curl = || Process::spawn(testbed.command("curl").args(["-k", "https://localhost/"]));

    let _client = curl().unwrap();
    assert!(request_head(&mut accept(&http)).starts_with("get / "));

    Connection::open(local(444)).unwrap().send("x").unwrap();
    accept(&bytes).0.read_exact(&mut [0]).unwrap();

    let connector = Connector::new(policy(testbed.dir()));
    let _stream = connector.open_stream("localhost:445").await.unwrap();
    accept(&tcp);

    thread::spawn(move || {
        let mut client = accept(&metrics);
        request_head(&mut client);
        client.send("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nup 1").unwrap();
    });
    assert_eq!(proxy.admin("/metrics/app").text(), "up 1");

    // A program may come back on the other address.
    drop(http);
    let http = enclave.listen(8080);
    let _client = curl().unwrap();
    assert!(request_head(&mut accept(&http)).starts_with("get / "));
}

#[test]
#[ignore = "needs namespaces"]
fn what_a_program_leaves_unread_or_sends_unasked_never_reaches_another_client() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let upload = "POST / HTTP/1.1\r\ncontent-length: 23\r\n\r\nGET /mine HTTP/1.1\r\nX: ";
    for (request, reply) in [
        (upload, "HTTP/1.1 413 A\r\ncontent-length: 0\r\n\r\n"),
        (upload, NO_CONTENT),
        ("HEAD / HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n"),
        ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 304 A\r\ncontent-length: 5\r\n\r\n"),
    ] {
        // Some of these share the first client's worker.
        let mut others = [""; 4].map(sending);
        let mut first = sending(request);
        let mut tainted = accept(&listener);
        request_head(&mut tainted);
        tainted.send(reply).unwrap();
        first.read_until("\r\n\r\n");
        others.iter_mut().for_each(|it| it.send("POST /other HTTP/1.1\r\n\r\n"));
        others.iter_mut().for_each(|it| it.send("GET /other HTTP/1.1\r\n\r\n"));
        for _ in 0..2 * others.len() {
            let mut fresh = accept(&listener);
            assert!(request_head(&mut fresh).contains(" /other "));
            fresh.send("HTTP/1.0 204 A\r\n\r\n").unwrap();
        }
        assert!(!String::from_utf8(tainted.rest().0).unwrap().contains("/other"));
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_program_that_serves_one_connection_at_a_time_is_not_held_by_a_busy_clients() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    thread::spawn(move || {
        loop {
            let mut client = accept(&listener);
            while client.read_head().is_ok() && client.send(NO_CONTENT).is_ok() {}
        }
    });
    // This one's connection to the program is never idle for long enough to expire.
    let mut busy = sending("");
    let mut ask = || {
        busy.send("GET / HTTP/1.1\r\n\r\n");
        busy.read_until("\r\n\r\n");
    };
    ask();
    let other = thread::spawn(|| sending("DELETE / HTTP/1.1\r\n\r\n").read_until("\r\n\r\n"));
    while !other.is_finished() {
        ask();
        thread::sleep(Duration::from_millis(100));
    }
    assert!(other.join().unwrap().starts_with("HTTP/1.1 204"));
}
