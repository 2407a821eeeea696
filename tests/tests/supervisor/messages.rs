//! What the reverse proxy passes on, byte for byte, and what it refuses.

use std::io::{BufRead, Read};
use std::net::TcpListener;
use std::thread;

use test_support::client::Connection;

use crate::testbed::{accept, expect, has_no_client, sending};
use crate::upstream::{HTTP2_OPENING, NO_CONTENT, testbed};

const OURS: &str = "X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: https\r\n";
const DATE: &str = "Date: Sat, 02 Jan 2027 10:00:00 GMT\r\n";
const ODD_TARGETS: [&[u8]; 4] =
    [br#"/?filter={"a":1}"#, b"/<a>`b`?<c>|^\\", b"/caf\xe9?\xff", "/é?é".as_bytes()];

/// Answers the next connection's request, and returns its head.
fn answer(listener: &TcpListener, reply: impl AsRef<[u8]>) -> Vec<u8> {
    let mut program = accept(listener);
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        assert_ne!(program.0.read_until(b'\n', &mut head).unwrap(), 0);
    }
    program.send(reply).unwrap();
    // The supervisor then knows that the connection has ended, before the next request comes.
    program.socket().shutdown(std::net::Shutdown::Write).unwrap();
    head
}

#[test]
#[ignore = "needs namespaces"]
fn names_keep_their_case_and_order_both_ways_but_a_client_cannot_spell_ours() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let fields =
        "X-API-Key: 1\r\nx-lower: 2\r\nX-Api-Key: 3\r\nSOAPAction: \r\nProxy-Authorization: 4\r\n";
    let hops = "x-FORWARDED-for: 10.6.6.6\r\nConnection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 1\r\n";
    let mut client = sending(format!("GET / HTTP/1.1\r\nHOST: a\r\n{hops}{fields}\r\n"));
    let reply =
        format!("HTTP/1.1 200 Fine\r\n{DATE}ETag: 1\r\n{fields}CONTENT-length: 2\r\n\r\nok");
    let head = String::from_utf8(answer(&listener, &reply)).unwrap();
    assert_eq!(head, format!("GET / HTTP/1.1\r\nHOST: a\r\n{fields}{OURS}\r\n"));
    assert_eq!(client.read_until("ok"), reply);
}

#[test]
#[ignore = "needs namespaces and curl"]
fn a_target_reaches_the_program_as_it_was_sent_in_either_version() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    for target in ODD_TARGETS {
        testbed.write("target", target);
        for version in ["1.1", "2"] {
            let curl = format!("curl -sSk --http{version} -w '%{{http_code}}' https://localhost");
            let curl = format!(r#"{curl} --request-target "$(cat target)""#);
            thread::scope(|scope| {
                let status = scope.spawn(|| testbed.shell(&curl));
                let head = answer(&listener, NO_CONTENT);
                let line = [b"GET ", target, b" HTTP/1.1\r\n"].concat();
                assert!(head.starts_with(&line), "{version} {}", head.escape_ascii());
                assert!(!String::from_utf8_lossy(&head).contains("vestibule"));
                assert_eq!(status.join().unwrap(), "204");
            });
        }
    }
}

#[test]
#[ignore = "needs namespaces"]
fn such_a_target_may_be_in_the_table_of_http2s_compression() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let mut client = sending(HTTP2_OPENING);
    // A header of 20,000 bytes, which is kept out of the table.
    let large = [&b"\x84\0\x01c\x7f\xa1\x9b\x01"[..], &[b'd'; 20_000]].concat();
    // After GET and https: a new entry for `:path` and one for a header, or their numbers.
    for (stream, fields, wanted) in [
        (1, &b"\x44\x03/?<\x40\x01a\x01b"[..], "GET /?< HTTP/1.1\r\nHost: localhost\r\na: b\r\n"),
        (3, b"\x44\x02/>", "GET /> HTTP/1.1\r\nHost: localhost\r\nX-"),
        (5, &large, "GET / HTTP/1.1\r\nHost: localhost\r\nc: ddd"),
        (7, b"\xc0\xbf", "GET /?< HTTP/1.1\r\nHost: localhost\r\na: b\r\n"),
        (9, &[b"\xbe", &large[1..]].concat(), "GET /> HTTP/1.1\r\nHost: localhost\r\nc: ddd"),
    ] {
        // The second frame continues the first, and ends the headers.
        let block = [b"\x82\x87", fields].concat();
        let halves = <[_; 2]>::from(block.split_at(block.len() / 2));
        for (half, [kind, flags]) in halves.into_iter().zip([[1, 1], [9, 4]]) {
            let [.., high, low] = half.len().to_be_bytes();
            client.send([&[0, high, low, kind, flags, 0, 0, 0, stream], half].concat());
        }
        let head = String::from_utf8(answer(&listener, "HTTP/1.0 204 A\r\n\r\n")).unwrap();
        assert!(head.starts_with(wanted), "{head:.100}");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn requests_that_nginx_passes_pass() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let many = "A: b\r\n".repeat(999);
    for (sent, wanted) in [
        (
            format!("GET / HTTP/1.1\r\nHost: a\r\n{many}"),
            format!("GET / HTTP/1.1\r\nHost: a\r\n{many}"),
        ),
        (
            "\r\nGET  /  HTTP/1.2\nHost:a\nB(c): d\nE\nF: \x01\x7f\n".into(),
            "GET / HTTP/1.1\r\nHost: a\r\nE: \r\nF: \x01\x7f\r\n".into(),
        ),
        ("GET HTTP://b?c HTTP/1.0\r\nHost: a\r\n".into(), "GET /?c HTTP/1.1\r\nHost: b\r\n".into()),
        (
            "OPTIONS * HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\n".into(),
            "OPTIONS * HTTP/1.1\r\nHost: localhost\r\n".into(),
        ),
    ] {
        let mut client = sending(format!("{sent}\r\n"));
        let head = answer(&listener, "HTTP/1.0 204 A\r\n\r\n");
        assert_eq!(String::from_utf8(head).unwrap(), format!("{wanted}{OURS}\r\n"));
        client.read_until("204 A\r\n");
    }
}

#[test]
#[ignore = "needs namespaces and curl"]
fn replies_that_nginx_passes_pass_in_either_version() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let many = format!("HTTP/1.1 200 OK\r\n{}A: b c\r\n\r\nok", "Set-Cookie: a=b\r\n".repeat(990));
    for reply in [
        &many[..],
        "HTTP/1.1  200\nA: b c\nB[c]: d\nE\n\nok",
        "HTTP/1.1 200 OK\r\nA : b\n c\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok, and more",
        "HTTP/1.0 200 OK\r\nA: b c\r\nTransfer-Encoding: chunked\r\n\r\n2;x\nok\n0\nT : u\n\n",
        "HTTP/1.1 103 Hints\r\nA: x\r\n\r\nHTTP/1.1 200 OK\r\nA: b c\r\nTransfer-Encoding: identity\r\n\r\nok",
    ] {
        for version in ["1.1", "2"] {
            let curl = format!("curl -sSk --http{version} -w ' %header{{a}}' https://localhost");
            thread::scope(|scope| {
                let printed = scope.spawn(|| testbed.shell(&curl));
                answer(&listener, reply);
                let printed = printed.join().unwrap();
                assert!(printed.split_whitespace().eq(["ok", "b", "c"]), "{printed} {reply:.60}");
            });
        }
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_request_that_could_be_read_in_two_ways_or_is_too_large_never_reaches_the_program() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let post = |fields: &str| {
        format!("POST / HTTP/1.1\r\n{fields}\r\n\r\n0\r\n\r\nGET / HTTP/1.1\r\n\r\n")
    };
    for (request, status) in [
        (post("Content-Length: 5\r\nTransfer-Encoding: chunked"), 400),
        (post("Content-Length: 0\r\nContent-Length: 5"), 400),
        (post("Transfer-Encoding : chunked"), 400),
        (post("A: b\rX-Forwarded-For: 10.6.6.6"), 400),
        (post("Host: a\r\nHost: b"), 400),
        (post(&("A: b\r\n".repeat(1000) + "A: b")), 431),
        (post(&format!("A: {}", "b".repeat(1 << 20))), 431),
        ("CONNECT a:1 HTTP/1.1\r\n\r\n".into(), 400),
        ("SSH-2.0-OpenSSH\r\n".into(), 400),
    ] {
        let reply = sending(&request).rest().unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
        assert!(reply.contains("Connection: close") && reply.matches("HTTP/1.1").count() == 1);
    }
    assert!(has_no_client(&listener));
}

#[test]
#[ignore = "needs namespaces"]
fn a_reply_that_cannot_be_framed_gives_502_and_its_cause() {
    let testbed = testbed("8080");
    let (listener, enclave, _proxy) = testbed.serve(8080);
    for (reply, cause) in [
        ("-ERR unknown command\r\n", "first line is not HTTP/1"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", "not one number"),
        ("HTTP/1.1 101 A\r\nUpgrade: websocket\r\n\r\n", "no protocol that it was offered"),
    ] {
        let mut client = sending("GET / HTTP/1.1\r\n\r\n");
        let program = accept(&listener);
        program.send(reply).unwrap();
        assert!(client.read_until("\r\n").starts_with("HTTP/1.1 502 "));
        enclave.process.wait_for_log(cause).unwrap();
    }
}

#[test]
#[ignore = "needs namespaces"]
fn pipelined_requests_get_their_own_replies_whatever_the_framing() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let sized = format!("HTTP/1.1 200 OK\r\n{DATE}Content-Length: 2\r\n");
    let unchanged = format!("HTTP/1.1 304 No\r\n{DATE}Content-Length: 9\r\n\r\n");
    let mut client = sending(
        "HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n\
         GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
    );
    answer(&listener, format!("{sized}\r\n"));
    answer(&listener, &unchanged);
    let mut program = accept(&listener);
    let chunked =
        format!("HTTP/1.1 200 OK\r\n{DATE}Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n");
    for reply in [&format!("{sized}\r\nok"), &chunked] {
        program.read_head().unwrap();
        program.send(reply).unwrap();
    }
    let last = format!("HTTP/1.1 200 OK\r\n{DATE}Connection: close\r\n\r\nok");
    let wanted = format!("{sized}\r\n{unchanged}{sized}Connection: keep-alive\r\n\r\nok{last}");
    assert_eq!(client.rest().unwrap(), wanted);
}

#[test]
#[ignore = "needs namespaces"]
fn a_client_that_expects_it_is_told_to_continue_and_a_reply_gets_a_date() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let mut client =
        sending("PUT / HTTP/1.1\r\nExpect: 100-Continue\r\nContent-Length: 02\r\n\r\n");
    assert_eq!(client.read_until("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
    client.send("ok");
    let mut program: Connection = accept(&listener);
    expect(
        &mut program,
        &format!("PUT / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n{OURS}\r\nok"),
    );
    program.send(NO_CONTENT).unwrap();
    assert!(client.read_until("\r\n\r\n").contains("\r\nDate: "));
    // The program's connection then ends as an idle one does.
    assert_eq!(program.0.read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs namespaces and curl"]
fn a_204_that_claims_a_length_is_whole_without_it() {
    let testbed = testbed("8080");
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    thread::scope(|scope| {
        let curl = "curl -sSk --http2 -w '%{http_code}' https://localhost";
        let status = scope.spawn(|| testbed.shell(curl));
        answer(&listener, "HTTP/1.1 204.1 A\r\nContent-Length: 5\r\n\r\n");
        assert_eq!(status.join().unwrap(), "204");
    });
}
