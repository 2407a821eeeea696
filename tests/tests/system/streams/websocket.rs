//! Attested streams inside a WebSocket: who may open one, and what holds inside it.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use test_support::client::{Connection, get};
use test_support::nginx::Nginx;
use test_support::port::ReservedPort;
use test_support::process::{Process, output, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::{self, Message};
use vestibule_attest::client::{Connector, danger};
use vestibule_attest::websocket::{ByteStream, PATH};

use super::authority::{AUTHORITY, issue};
use super::fixture::{BROWSER_TCP_PORT, Service, expect_outcome};
use crate::clients::WEBSOCKET_UPGRADE;
use crate::common::{Proxy, policy};
use crate::simulation::Simulation;

const PORT: &str = "  - {listen_port: 9443, tls: {self_signed: [localhost]}, \
    browser_origins: ['HTTPS://App.test:443/', 'http://localhost:5173']}\n";

fn upgrade(origin: &str) -> String {
    let request = WEBSOCKET_UPGRADE.replace("/echo", PATH);
    request.replacen("\r\n", &format!("\r\n{origin}"), 1)
}

fn request(service: &Service, server: SocketAddr, flags: &[&str]) -> Command {
    service.client(&[&["request", &format!("https://{server}/"), "--ingress=9443"], flags].concat())
}

#[test]
fn it_carries_either_http_with_outer_tls_or_without_and_direct_streams_still_work() {
    let service = Service::start(PORT);
    let port = service.address(9443);
    for carrier in ["--websocket", &format!("--websocket=ws://{port}"), "--fail"] {
        expect_outcome(&mut request(&service, port, &[carrier]), 0, "HTTP/1.1 from nobody");
        expect_outcome(&mut request(&service, port, &[carrier, "--http2"]), 0, "HTTP/2.0 from");
    }
    let wrong = request(&service, port, &["--websocket=https://localhost"]);
    expect_outcome(&mut { wrong }, 2, "wss:// or ws://");
}

#[test]
fn it_is_off_unless_the_ingress_lists_origins_and_the_inner_session_names_its_port() {
    let service = Service::start(&format!("{PORT}{BROWSER_TCP_PORT}"));
    let mut unlisted = request(&service, service.address(8443), &["--websocket"]);
    expect_outcome(&mut unlisted, 1, "must list `browser_origins`");
    let mut misled = request(&service, service.address(7000), &["--websocket"]);
    expect_outcome(&mut misled, 1, "refused (ingress)");
    assert_eq!(service.served(), 0);
}

#[test]
fn only_a_listed_origin_or_none_is_upgraded() {
    let service = Service::start(PORT);
    let status = |origin: &str| {
        let mut connection = Connection::open(service.address(9443)).unwrap();
        connection.send(upgrade(origin)).unwrap();
        connection.head().unwrap().status
    };
    for listed in ["", "origin: https://app.test\r\n", "Origin: http://localhost:5173\r\n"] {
        assert_eq!(status(listed), 101, "{listed}");
    }
    for other in ["null", "", "http://app.test", "https://app.test:8443", "https://app.test.evil"] {
        assert_eq!(status(&format!("origin: {other}\r\n")), 403, "{other}");
    }
    assert_eq!(status("origin: https://app.test\r\norigin: https://evil.test\r\n"), 403);
}

#[tokio::test]
async fn no_request_reaches_the_app_without_tls_nor_a_tcp_ports_handler_without_a_stream() {
    let service = Service::start(&format!("{PORT}{BROWSER_TCP_PORT}"));
    for path in ["/", "/attestation?nonce=00112233445566778899aabbccddeeff", PATH] {
        assert_eq!(get(service.address(9443), path).unwrap().status, 400, "{path}");
    }
    let socket = tokio::net::TcpStream::connect(service.address(7000)).await.unwrap();
    let handshake = danger::handshake(socket, "localhost".try_into().unwrap(), b"http/1.1");
    let (mut tls, _) = handshake.await.unwrap();
    tls.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
    let mut reply = String::new();
    tls.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
    assert_eq!(service.served(), 0);
}

#[tokio::test]
async fn the_inner_session_must_be_an_attested_stream_and_cannot_nest() {
    let service = Service::start(PORT);
    let port = service.address(9443);
    let socket = tokio::net::TcpStream::connect(port).await.unwrap();
    let opened = tokio_tungstenite::client_async(format!("ws://{port}{PATH}"), socket).await;
    let name = "localhost".try_into().unwrap();
    let plain_https = danger::handshake(ByteStream::new(opened.unwrap().0), name, b"http/1.1");
    assert!(plain_https.await.unwrap_err().to_string().contains("does not offer"));

    let connector = service.connector().with_ingress(9443).with_websocket();
    let mut stream = connector.open_stream(&port.to_string()).await.unwrap();
    stream.write_all(upgrade("").as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_ne!(&status, b"HTTP/1.1 101");
}

#[test]
fn a_ping_is_answered_and_text_or_a_long_message_ends_the_connection() {
    let service = Service::start(PORT);
    let port = service.address(9443);
    for bad in [Message::text("hello"), Message::binary(vec![22; 32 * 1024 + 1])] {
        let socket = std::net::TcpStream::connect(port).unwrap();
        let (mut socket, _) = tungstenite::client(format!("ws://{port}{PATH}"), socket).unwrap();
        socket.send(Message::Ping("a".into())).unwrap();
        assert_eq!(socket.read().unwrap(), Message::Pong("a".into()));
        let ending = socket.send(bad).and_then(|()| socket.read());
        assert!(ending.is_err(), "{ending:?}");
    }
}

#[test]
fn the_inner_session_needs_the_certificate_and_the_outer_one_is_not_asked() {
    let ca = format!("[localhost], client_ca: {:?}", AUTHORITY.pem());
    let service = Service::start(&PORT.replacen("[localhost]", &ca, 1));
    service.simulation.write("client.pem", &issue(&AUTHORITY, 2999));
    let port = service.address(9443);
    expect_outcome(&mut request(&service, port, &["--websocket"]), 1, "give --cert");
    let url = format!("https://{port}/");
    let mut outer = service.client(&["request", &url, "--no-batch", "--cert=client.pem", "-i"]);
    expect_outcome(&mut outer, 0, "403 Forbidden");
    assert_eq!(service.served(), 0);
    let mut presenting = request(&service, port, &["--websocket", "--cert=client.pem"]);
    expect_outcome(&mut presenting, 0, "from CN=billing");
}

/// The sample app, whose limits are low if it is `strict`.
struct Sample {
    connector: Connector,
    port: SocketAddr,
    enclave: Process,
    proxy: Proxy,
    _simulation: Simulation,
}

impl Sample {
    fn start(app: &str) -> Self {
        let simulation = Simulation::with_manifest(PORT);
        let enclave = simulation.enclave(app);
        let proxy = simulation.ready_proxy(&["--publish=0:9443"]);
        let connector =
            Connector::new(policy(simulation.dir())).with_ingress(9443).with_websocket();
        let port = proxy.process.tcp("ingress:9443").unwrap();
        Self { connector, port, enclave, proxy, _simulation: simulation }
    }

    async fn send(&self, text: &str) -> vestibule_attest::client::AttestedStream {
        let mut stream = self.connector.open_stream(&self.port.to_string()).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        stream
    }

    fn wait_for_sleepers(&self, count: usize) {
        let sleepers = || get(self.proxy.plain(), "/sleepers").map(|reply| reply.text());
        wait_until("sleepers", || sleepers().is_ok_and(|text| text == count.to_string())).unwrap();
    }
}

const SLEEP: &str = "GET /sleep/600000 HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test]
async fn the_inner_session_has_the_time_outs_of_any_other_and_counts_once() {
    let sample = Sample::start("strict");
    // Both limits are shorter than that of an idle WebSocket.
    for (text, is_clean) in
        [("GET / HTT", false), ("GET /whoami HTTP/1.1\r\nhost: a\r\n\r\n", true)]
    {
        let mut stream = sample.send(text).await;
        let mut rest = Vec::new();
        let ending = tokio::time::timeout(Duration::from_secs(5), stream.read_to_end(&mut rest));
        assert_eq!(ending.await.unwrap().is_ok(), is_clean, "{text}");
    }
    // The limit is 20.
    let mut streams = Vec::new();
    for _ in 0..15 {
        streams.push(sample.send(SLEEP).await);
    }
    sample.wait_for_sleepers(15);
}

#[test]
fn the_wait_for_the_first_byte_is_part_of_the_handshakes_second() {
    let sample = Sample::start("strict");
    // The server answers this record with an alert, if it still listens.
    let (first, rest) = [22, 3, 1, 0, 4, 1, 0, 0, 0].split_at(1);
    for (pause, is_answered) in [(0, true), (850, false)] {
        let mut connection = Connection::open(sample.port).unwrap();
        for bytes in [first, rest] {
            std::thread::sleep(Duration::from_millis(pause));
            let _ = connection.send(bytes);
        }
        assert_eq!(connection.rest().0.first() == Some(&21), is_answered, "{pause} ms");
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_request_and_a_drain_finishes_one() {
    let mut sample = Sample::start("sample");
    let stream = sample.send(SLEEP).await;
    sample.wait_for_sleepers(1);
    drop(stream);
    sample.wait_for_sleepers(0);

    let mut stream = sample.send(&SLEEP.replace("600000", "1500")).await;
    sample.wait_for_sleepers(1);
    sample.enclave.signal(test_support::process::Signal::TERM).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with("awake") && reply.contains("connection: close"), "{reply}");
    assert!(sample.enclave.wait().unwrap().success());
}

#[test]
#[ignore = "needs nginx and openssl"]
fn the_tunnel_crosses_an_nginx_that_ends_tls() {
    let service = Service::start(PORT);
    let folder = service.simulation.dir();
    let certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=balancer -keyout lb.key -out lb.pem";
    output(Command::new("openssl").args(certify.split(' ')).current_dir(folder)).unwrap();
    for scheme in ["http", "https"] {
        let listen = ReservedPort::new().unwrap();
        let server = format!(
            "listen {} ssl; ssl_certificate lb.pem; ssl_certificate_key lb.key;
            location / {{
                proxy_pass {scheme}://{}; proxy_http_version 1.1;
                proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
            }}",
            listen.address,
            service.address(9443)
        );
        let nginx =
            Nginx { server: &server, ..Nginx::default() }.configure(folder, scheme).unwrap();
        let _nginx = Process::spawn(Command::new(&nginx[0]).args(&nginx[1..])).unwrap();
        wait_until("nginx", || Connection::open(listen.address).is_ok()).unwrap();

        expect_outcome(&mut request(&service, listen.address, &[]), 1, "error");
        let tunnel = service.tunnel(listen.address, &["--ingress=9443", "--websocket"]);
        assert_eq!(tunnel.connect().get("/").unwrap().text(), "HTTP/1.1 from nobody");
    }
}
