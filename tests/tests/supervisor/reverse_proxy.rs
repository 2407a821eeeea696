//! Ingress behind our TLS and `/attestation`.

use std::process::Command;
use std::thread;

use futures_util::{SinkExt, StreamExt};
use test_support::client::{pattern, sha256};
use test_support::process::{Process, output};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::common::{TEST_BINARY, connect_attested};
use crate::testbed::{BULK, Testbed, accept, expect, local, request_head};

const MANIFEST: &str =
    "ingress: [{listen_port: 443, forward_to: 8080, tls: {self_signed: [localhost]}}]";

#[tokio::test]
#[ignore = "needs namespaces"]
async fn bodies_stream_both_ways_at_once_and_a_cut_one_does_not_end_cleanly() {
    let testbed = Testbed::new(MANIFEST);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    // Each side sends its next piece only when it has the other's last.
    let program = thread::spawn(move || {
        let mut client = accept(&listener);
        assert!(request_head(&mut client).starts_with("get /talk?a=b http/1.1\r\n"));
        client.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").unwrap();
        for _ in 0..3 {
            expect(&mut client, "4\r\nping\r\n");
            client.send("4\r\npong\r\n").unwrap();
        }
        expect(&mut client, "0\r\n\r\n");
    });
    let mut stream = BufReader::new(connect_attested(testbed.dir(), local(443)).await);
    let head = "GET /talk?a=b HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    for _ in 0..3 {
        stream.write_all(b"4\r\nping\r\n").await.unwrap();
        let mut reply = String::new();
        while !reply.ends_with("pong\r\n") {
            assert_ne!(stream.read_line(&mut reply).await.unwrap(), 0, "{reply}");
        }
    }
    stream.write_all(b"0\r\n\r\n").await.unwrap();
    let mut rest = Vec::new();
    assert!(stream.read_to_end(&mut rest).await.is_err() && rest.is_empty(), "{rest:?}");
    program.join().unwrap();
}

#[test]
#[ignore = "needs namespaces and curl"]
fn the_program_learns_the_host_and_the_client_and_no_client_can_forge_them() {
    let testbed = Testbed::new(MANIFEST);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let curl = "curl -sSk --interface 192.0.2.7 -H 'x-forwarded-for: 10.6.6.6' \
                -H 'True-Client-IP: 10.6.6.6' -H 'X_Forwarded_Prefix: /10.6.6.6' \
                -H 'x-real-ip: 10.6.6.6' -H 'forwarded: for=10.6.6.6' -H 'cookie: a=1' -H 'cookie: b=2' \
                -w ' %{http_code} %{http_version}' https://localhost/path";
    for version in ["1.1", "2"] {
        thread::scope(|scope| {
            let reply = scope.spawn(|| testbed.shell(&format!("{curl} --http{version}")));
            let mut client = accept(&listener);
            let head = request_head(&mut client);
            client.send("HTTP/1.0 418 Teapot\r\n\r\nshort").unwrap();
            drop(client);
            let wanted = "get /path http/1.1|host: localhost|cookie: a=1; b=2|\
                          x-forwarded-for: 192.0.2.7|x-forwarded-proto: https";
            assert!(wanted.split('|').all(|line| head.lines().any(|had| had == line)), "{head}");
            assert!(!head.contains("10.6.6.6"), "{head}");
            assert_eq!(reply.join().unwrap(), format!("short 418 {version}"));
        });
    }
    drop(listener);
    assert!(testbed.shell(curl).ends_with(" 502 2"));
}

#[test]
#[ignore = "needs namespaces and curl"]
fn large_bodies_arrive_whole_over_http_1_and_2() {
    let testbed = Testbed::new(MANIFEST);
    let program =
        format!("exec '{TEST_BINARY}' hello-world --simulate own --direct 127.0.0.1:8080");
    let _enclave = testbed.supervise(&program);
    let _proxy = testbed.ready_proxy();
    for version in ["1.1", "2"] {
        let curl = format!("curl -fsSk --http{version} https://localhost");
        testbed.shell(&format!("{curl}/bytes/10000000 -o body"));
        assert!(std::fs::read(testbed.file("body")).unwrap() == pattern(10_000_000));
        for upload in ["--data-binary @body", "-X POST -T - <body"] {
            let hash = testbed.shell(&format!("{curl}/sha256 {upload}"));
            assert_eq!(hash, sha256(&pattern(10_000_000)));
        }
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_websocket_works_on_an_attested_connection() {
    let testbed = Testbed::new(MANIFEST);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let program = thread::spawn(move || {
        let client = accept(&listener);
        let mut socket = tungstenite::accept(client.socket()).unwrap();
        socket.send("the program speaks first".into()).unwrap();
        let message = socket.read().unwrap();
        socket.send(message).unwrap();
        assert!(socket.read().unwrap().is_close());
    });
    let stream = connect_attested(testbed.dir(), local(443)).await;
    let (mut socket, _) = tokio_tungstenite::client_async("wss://test/", stream).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "the program speaks first".into());
    let message = Message::binary(pattern(1 << 20));
    socket.send(message.clone()).await.unwrap();
    assert!(socket.next().await.unwrap().unwrap() == message);
    socket.close(None).await.unwrap();
    program.join().unwrap();
}

#[test]
#[ignore = "needs namespaces, and VESTIBULE_TEST_PYTHON with grpcio"]
fn grpcs_own_client_and_server_work_through_it() {
    let testbed = Testbed::new(MANIFEST);
    let python = std::env::var_os("VESTIBULE_TEST_PYTHON").unwrap_or("python3".into());
    output(Command::new(&python).args(["-c", "import grpc"])).unwrap();
    testbed.write("peers.py", include_str!("grpc_peers.py"));
    let mut server = testbed.vestibule("init");
    let _enclave =
        Process::spawn(server.arg("--").arg(&python).args(["peers.py", "serve"])).unwrap();
    let _proxy = testbed.ready_proxy();
    let report = output(testbed.command(python.to_str().unwrap()).args(["peers.py", "call"]));
    assert_eq!(report.unwrap(), "all calls passed\n");
}

#[test]
#[ignore = "needs namespaces and curl"]
fn a_client_whose_address_is_hidden_does_not_look_local() {
    let testbed =
        Testbed::new(&MANIFEST.replace("forward_to", "hide_client_address: true, forward_to"));
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let _curl = Process::spawn(testbed.command("curl").args(["-k", "https://localhost/"])).unwrap();
    let head = request_head(&mut accept(&listener));
    assert!(head.contains("\r\nx-forwarded-for: 0.0.0.0\r\n"), "{head}");
}

#[test]
#[ignore = "needs namespaces and curl"]
fn a_client_that_the_parent_leads_to_another_port_than_its_names_is_refused() {
    let testbed = Testbed::new(
        "ingress:
          - {listen_port: 443, forward_to: 8080, tls: {self_signed: [a.test]}}
          - {listen_port: 444, forward_to: 8081, tls: {self_signed: [b.test]}}",
    );
    let (_listener, _enclave, _proxy) = testbed.serve(8080);
    let curl = |host| {
        let curl = format!("curl -sSk --connect-to ::127.0.0.1: https://{host}/attestation");
        testbed.shell(&format!("{curl} 2>&1 || true"))
    };
    for host in ["a.test:444", "B.test:443"] {
        assert!(curl(host).contains("unrecognized name"), "{}", curl(host));
    }
    for host in ["a.test:443", "b.test:444", "localhost:443", "127.0.0.1:444"] {
        assert!(curl(host).contains("nonce"), "{}", curl(host));
    }
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn a_connection_to_the_program_is_used_again_unless_it_has_closed_and_ends_cleanly() {
    let testbed = Testbed::new(MANIFEST);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let program = thread::spawn(move || {
        let mut accepted = 0;
        let mut answered = 0;
        while answered < 40 {
            let mut client = accept(&listener);
            accepted += 1;
            // It ends when the supervisor finds it idle, and after every tenth reply.
            loop {
                if let Err(error) = client.read_head() {
                    assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
                    break;
                }
                answered += 1;
                let close = if answered % 10 == 5 { "connection: close\r\n" } else { "" };
                client
                    .send(format!("HTTP/1.1 200 OK\r\n{close}content-length: 3\r\n\r\nok\n"))
                    .unwrap();
                if !close.is_empty() {
                    break;
                }
            }
        }
        accepted
    });
    let mut stream = BufReader::new(connect_attested(testbed.dir(), local(443)).await);
    for _ in 0..40 {
        stream.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
        let mut reply = String::new();
        while !reply.ends_with("ok\n") {
            assert_ne!(stream.read_line(&mut reply).await.unwrap(), 0, "{reply}");
            assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        }
    }
    assert!((5..20).contains(&program.join().unwrap()));
}

#[tokio::test]
#[ignore = "needs namespaces"]
async fn an_upload_goes_on_while_its_client_leaves_an_early_reply_unread() {
    let testbed = Testbed::new(MANIFEST);
    let (listener, _enclave, _proxy) = testbed.serve(8080);
    let program = thread::spawn(move || {
        let mut client = accept(&listener);
        request_head(&mut client);
        let mut writer = client.socket().try_clone().unwrap();
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {BULK}\r\n\r\n");
        thread::spawn(move || {
            std::io::Write::write_all(&mut writer, &[head.as_bytes(), &pattern(BULK)].concat())
        });
        let mut upload = vec![0; BULK];
        std::io::Read::read_exact(&mut client.0, &mut upload).unwrap();
        assert!(upload == pattern(BULK));
    });
    let mut stream = connect_attested(testbed.dir(), local(443)).await;
    let head = format!("POST / HTTP/1.1\r\nhost: test\r\ncontent-length: {BULK}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &pattern(BULK)].concat()).await.unwrap();
    stream.flush().await.unwrap();
    program.join().unwrap();
}
