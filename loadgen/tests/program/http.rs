//! `http`: every request is accounted for, whatever the server does.

use std::net::TcpListener;

use serde_json::json;

use crate::program::{Finished, run, run_with};
use crate::servers::{Action, Enclave, OK, SERVER_ERROR, Scripted};

fn http(url: &str, args: &str) -> Finished {
    run(&format!("http {url} --json out.json {args}"))
}

#[test]
fn the_server_gets_exactly_the_requests_asked_for_in_any_framing() {
    let server = Scripted::start(|number| match number % 4 {
        0 => Action::Reply(OK),
        1 => Action::Reply(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        ),
        2 => Action::ReplyAndClose("HTTP/1.1 200 OK\r\n\r\nok"),
        _ => Action::ReplyAndClose("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok"),
    });
    let json =
        http(&server.url, "-n 203 -c 5 --threads 2 --expect-body ok").succeeded().json("out.json");
    assert_eq!(server.requests(), 203);
    assert_eq!(json["requests"], 203);
    assert_eq!(json["errors"], 0);
    assert_eq!(json["environment"]["kind"], "unstated");
}

#[test]
fn a_timed_run_counts_the_requests_in_flight_at_its_end() {
    let server = Scripted::start(|_| Action::Reply(OK));
    let json = http(&server.url, "-d 300ms -c 3").succeeded().json("out.json");
    assert_eq!(json["requests"], server.requests());
}

#[test]
fn a_run_of_all_500s_fails_and_has_no_rate() {
    let server = Scripted::start(|_| Action::Reply(SERVER_ERROR));
    let run = http(&server.url, "-n 50 -c 2").failed(1, "50 of 50 requests failed: status 500");
    let json = run.json("out.json");
    assert_eq!((&json["requests_per_second"], &json["latency_us"]), (&json!(0.0), &json!(null)));
}

#[test]
fn each_failure_is_counted_by_its_reason_and_never_retried() {
    let server = Scripted::start(|number| match number {
        1 => Action::ReplyAndClose(""),
        3 => Action::ReplyAndClose(&OK[..OK.len() - 1]),
        5 => Action::Reply("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nno"),
        7 => Action::Reply("HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"),
        _ => Action::Reply(OK),
    });
    let run = http(&server.url, "-n 12 -c 1 --expect-body ok").failed(1, "4 of 12");
    let reasons = json!({
        "connection closed before the reply was complete": 2,
        "wrong body": 1,
        "status 503": 1,
    });
    assert_eq!(run.json("out.json")["errors_by_reason"], reasons);
    assert_eq!(server.requests(), 12);
}

#[test]
fn the_method_headers_and_body_arrive_as_given() {
    let server = Scripted::with_delay(0);
    let more = ["-H", "Host: example.com", "-H", "Content-Type: text/plain", "-b", "-a b"];
    run_with(&format!("http {}x?y -n 1 -m put", server.url), &more).succeeded();
    let received = &server.received()[0];
    let head =
        ["PUT /x?y HTTP/1.1", "Host: example.com", "Content-Length: 4", "content-type: text/plain"];
    assert_eq!(received.head, head);
    assert_eq!(received.body, b"-a b");
}

#[test]
fn the_reply_to_a_head_has_no_body_and_any_status_can_be_expected() {
    let server = Scripted::start(|_| Action::Reply("HTTP/1.1 404 No\r\nContent-Length: 9\r\n\r\n"));
    http(&server.url, "-n 3 -c 1 -m HEAD --expect-status 404").succeeded();
    assert_eq!((server.requests(), server.connections()), (3, 1));
    http(&server.url, "-n 1 -m HEAD --expect-status 200").failed(1, "status 404");
}

#[test]
fn without_keep_alive_each_request_has_its_own_connection() {
    for flag in ["--no-keep-alive", "-H Connection:Close"] {
        let server = Scripted::with_delay(0);
        http(&server.url, &format!("-n 20 -c 3 {flag}")).succeeded();
        assert_eq!((server.requests(), server.connections()), (20, 20));
    }
}

#[test]
fn a_warm_up_uses_the_same_connections_and_is_not_counted() {
    let server = Scripted::with_delay(0);
    let json = http(&server.url, "-n 5 -c 1 --warm-up 500ms").succeeded().json("out.json");
    assert_eq!((&json["requests"], server.connections()), (&json!(5), 1));
    assert!(server.requests() > 5);
}

#[test]
fn http2_carries_bodies_both_ways_plain_and_attested() {
    let enclave = Enclave::start();
    let plain = format!("--connect {}", enclave.socket(8080));
    let attested = format!("{} {}", enclave.route(), enclave.policy());
    let upload = format!("-m POST -b {} --expect-body 100000", "x".repeat(100_000));
    for (scheme, route) in [("http", &plain), ("https", &attested)] {
        for (path, request) in [("bytes/300000", ""), ("discard", &upload)] {
            let args = format!("--http2 -n 12 -c 2 --streams 3 {route} {request}");
            let json =
                http(&format!("{scheme}://localhost/{path}"), &args).succeeded().json("out.json");
            assert_eq!(json["successes"], 12);
            assert_eq!(json["attested"], scheme == "https");
        }
    }
}

#[test]
fn http2_is_never_replaced_by_http1() {
    let enclave = Enclave::start();
    let impostor = enclave.behind_impostor_without_alpn();
    http(&impostor.url, "--http2 --insecure -n 1").failed(1, "does not offer HTTP/2");
    http(&Scripted::with_delay(0).url, "--http2 -n 1").failed(1, "HTTP/2");
}

#[test]
fn a_man_in_the_middle_of_any_http2_connection_gets_no_request() {
    let enclave = Enclave::start();
    // The first check, a client's first connection, and one that is opened on the clock.
    for (honest, args) in [(0, ""), (1, ""), (2, "--no-keep-alive")] {
        let impostor = enclave.behind_stream_impostor(honest);
        let args = format!("--http2 -n 2 -c 1 {args} {}", enclave.policy());
        http(&format!("{}hello-world", impostor.url), &args).failed(1, "proof");
        assert_eq!(*impostor.paths.lock().unwrap(), [""]);
    }
}

#[test]
fn a_silent_server_ends_the_run_and_the_rest_count_as_errors() {
    let server = Scripted::start(|_| Action::Ignore);
    for pace in ["", "--rate 100"] {
        let run = http(&server.url, &format!("-n 1000000 -c 2 --timeout 500ms {pace}"));
        let json = run.failed(1, "the server had stopped answering").json("out.json");
        assert_eq!(json["errors"], 1_000_000);
    }
}

#[test]
fn an_unreachable_server_is_reported_once() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let connect = format!("--connect unix:{}/absent.sock", folder.path().display());
    http("http://localhost/", &connect).failed(1, "cannot connect to unix:");
}

#[test]
fn a_handshake_that_never_ends_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    http(&url, "--insecure --timeout 200ms").failed(1, "timed out");
}

#[test]
fn tls_is_attested_with_a_policy_and_not_without() {
    let enclave = Enclave::start();
    for (trust, attested) in [(enclave.policy(), true), ("--insecure".into(), false)] {
        let args = format!("-n 20 -c 3 {} {trust}", enclave.route());
        let json = http("https://localhost/bytes/100000", &args).succeeded().json("out.json");
        assert_eq!((&json["successes"], &json["attested"]), (&json!(20), &json!(attested)));
        assert_eq!(json["environment"]["kind"], "simulated");
    }
}

#[test]
fn another_enclaves_policy_is_refused() {
    let enclave = Enclave::start();
    let other = Enclave::start();
    let args = format!("-n 1 {} {}", enclave.route(), other.policy());
    http("https://localhost/hello-world", &args).failed(1, "root");
}

#[test]
fn a_man_in_the_middle_of_any_connection_gets_no_request() {
    let enclave = Enclave::start();
    for honest in 0..3 {
        let impostor = enclave.behind_impostor(honest);
        let args = format!("-n 10 -c 2 {}", enclave.policy());
        http(&format!("{}secret", impostor.url), &args).failed(1, "proof");
        let paths = impostor.paths.lock().unwrap();
        assert!(matches!(&paths[..], [only] if only.starts_with("/attestation?")), "{paths:?}");
    }
}
