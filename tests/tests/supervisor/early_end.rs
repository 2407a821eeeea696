//! One side of an HTTP exchange ends before the other: a client that leaves, and a refused upload.

use std::io::Write;
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use test_support::client::pattern;

use crate::testbed::{accept, request_head, sending};
use crate::upstream::testbed;

const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";
const EVENT: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nevent\r\n";
const UPLOAD: usize = 5_000_000;

#[test]
#[ignore = "needs namespaces"]
fn the_program_sees_a_client_leave_a_slow_request_or_a_quiet_stream() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    for (has_begun, sends_close_notify) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let mut client = sending(GET);
        let mut program = accept(&listener);
        request_head(&mut program);
        if has_begun {
            program.send(EVENT).unwrap();
            client.read_until("event\r\n");
        }
        client.close(sends_close_notify);
        assert_eq!(program.rest(), (Vec::new(), Ok(())), "{has_begun} {sends_close_notify}");
    }
}

#[test]
#[ignore = "needs namespaces and curl"]
fn the_program_sees_curl_give_up_in_any_version_of_tls_and_http() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    for options in ["--http1.1", "--http1.1 --tls-max 1.2", "--http2"] {
        let mut curl = testbed.command("curl");
        curl.args(options.split(' ')).args(["-sk", "--max-time", "2", "https://localhost/"]);
        let mut curl = curl.spawn().unwrap();
        let mut program = accept(&listener);
        request_head(&mut program);
        assert_eq!(curl.wait().unwrap().code(), Some(28));
        assert_eq!(program.rest(), (Vec::new(), Ok(())), "{options}");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_client_that_only_half_closes_gets_a_slow_reply() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let mut clients = [GET; 2].map(sending);
    clients[0].close_notify();
    clients[1].half_close();
    let programs = [(); 2].map(|()| accept(&listener));
    thread::sleep(Duration::from_secs(2));
    programs.iter().for_each(|it| it.send(format!("{EVENT}0\r\n\r\n")).unwrap());
    for client in &mut clients {
        assert!(client.rest().unwrap().ends_with("event\r\n0\r\n\r\n"));
    }
}

/// Answers every request with 413, reads none of its body, and then ends as the request's path says.
fn refuse_uploads(listener: std::net::TcpListener) {
    let mut kept = Vec::new();
    loop {
        let mut client = accept(&listener);
        let head = request_head(&mut client);
        let length = if head.contains("/unsized") { "" } else { "content-length: 9\r\n" };
        client.send(format!("HTTP/1.1 413 Too Large\r\n{length}\r\ntoo large")).unwrap();
        if head.contains("/shut") {
            client.socket().shutdown(Shutdown::Write).unwrap();
        } else if head.contains("/stay") {
            kept.push(client);
        }
    }
}

#[test]
#[ignore = "needs namespaces and curl"]
fn an_upload_that_the_program_refuses_unread_gets_that_reply_each_time() {
    let testbed = testbed("8080");
    let (listener, _enclave, proxy) = testbed.serve(8080);
    thread::spawn(move || refuse_uploads(listener));
    let body = pattern(UPLOAD);
    testbed.write("body", &body);
    for path in ["close", "unsized", "shut", "stay"] {
        // curl sends the next on the same connection, unless it is told not to.
        for options in ["--http1.1", "--http1.1 -H expect:", "--http2"] {
            let curl = format!("curl -sSk {options} --data-binary @body -w ' %{{http_code}},'");
            let replies = testbed.shell(&format!("{curl} 'https://localhost/{path}?[1-8]'"));
            assert_eq!(replies, "too large 413,".repeat(8), "{path} {options}");
        }
        // This client reads nothing until it has sent it all.
        let head = format!("POST /{path} HTTP/1.1\r\nhost: a\r\ncontent-length: {UPLOAD}\r\n\r\n");
        let mut client = sending(&head);
        client.0.write_all(&body).unwrap();
        let reply = client.read_until("too large");
        assert!(reply.starts_with("HTTP/1.1 413"), "{reply}");
        if !reply.contains("Connection: close") {
            client.send("GET /attestation HTTP/1.1\r\n\r\n");
            client.read_until("nonce");
        }
    }
    assert_eq!(proxy.metric(r#"enclave_bad_gateways_total{cid="16"}"#), 0);
}

#[test]
#[ignore = "needs namespaces"]
fn a_connection_works_again_after_an_early_success_from_a_program_that_then_closes() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let mut client = sending(format!("POST / HTTP/1.1\r\ncontent-length: {UPLOAD}\r\n\r\nx"));
    let mut program = accept(&listener);
    request_head(&mut program);
    program.send("HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert!(!client.read_until("\r\n\r\n").contains("close"));
    drop(program);
    client.send([&pattern(UPLOAD - 1), GET.as_bytes()].concat());
    assert!(request_head(&mut accept(&listener)).starts_with("get / "));
}
