//! Client certificates: who needs one, who learns it, and who never sees it.

use test_support::process::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vestibule_attest::client::Identity;
use vestibule_attest::stream::ALPN;

use super::authority::{AUTHORITY, authority, issue};
use super::fixture::{Service, app, expect_outcome, runtime};
use super::impostors::{Conduct, Parent, expect_reset};

/// Port 9443 has HTTP and 7000 has bytes. Each requires a certificate, such as `client.pem`.
fn start() -> Service {
    let tls = format!("tls: {{self_signed: [localhost], client_ca: {:?}}}", AUTHORITY.pem());
    let service = Service::start(&format!(
        "  - {{listen_port: 9443, {tls}}}\n  - {{listen_port: 7000, protocol: tcp, {tls}}}\n"
    ));
    service.simulation.write("client.pem", &issue(&AUTHORITY, 2999));
    service
}

const LENDING: [&str; 3] = ["--ingress=9443", "--cert=client.pem", "--share-cert"];

#[tokio::test]
async fn a_handler_and_an_app_learn_the_verified_certificate() {
    let service = start();
    let url = format!("https://{}/", service.address(9443));
    let request = ["request", &url, "--ingress=9443", "--cert=client.pem", "--key=client.pem"];
    expect_outcome(&mut service.client(&request), 0, "HTTP/1.1 from CN=billing");
    expect_outcome(service.client(&request).arg("--http2"), 0, "HTTP/2.0 from CN=billing");

    let pem = format!("\u{feff}{}", issue(&AUTHORITY, 2999).replace('\n', "\r\n"));
    let identity = Identity::from_pem(pem.as_bytes(), pem.as_bytes()).unwrap();
    let connector = service.connector().with_ingress(7000).with_identity(identity);
    let mut stream = connector.open_stream(&service.address(7000).to_string()).await.unwrap();
    stream.write_all(b"e").await.unwrap();
    stream.shutdown().await.unwrap();
    let mut greeting = String::new();
    stream.read_to_string(&mut greeting).await.unwrap();
    assert_eq!(greeting, "hello, CN=billing\n");
}

#[tokio::test]
async fn without_a_good_certificate_a_client_may_attest_and_do_nothing_else() {
    let service = start();
    let url = format!("https://{}/", service.address(9443));
    let client =
        |command: &str, flags: &[&str]| service.client(&[&[command, &url], flags].concat());
    expect_outcome(&mut client("verify", &["--ingress=9443"]), 0, "requires a client certificate");
    expect_outcome(&mut client("request", &["--ingress=9443"]), 1, "give --cert and --key");
    expect_outcome(&mut client("tunnel", &["--ingress=9443", "--listen=unix:t"]), 1, "give --cert");
    expect_outcome(&mut client("request", &["--no-batch", "-i"]), 0, "403 Forbidden");

    service.simulation.write("foreign.pem", &issue(&authority(), 2999));
    service.simulation.write("expired.pem", &issue(&AUTHORITY, 2001));
    for (cert, evidence) in [("--cert=foreign.pem", "`client_ca`"), ("--cert=expired.pem", "dates")]
    {
        expect_outcome(&mut client("request", &["--ingress=9443", cert]), 1, evidence);
        expect_outcome(
            &mut client("tunnel", &["--ingress=9443", "--listen=unix:t", cert]),
            1,
            evidence,
        );
    }
    let mixed = ["--cert=client.pem", "--key=foreign.pem"];
    expect_outcome(&mut client("request", &mixed), 2, "does not belong");

    // A client of its own making, which goes on although it has been told that it may not.
    for (port, next) in [(9443_u16, &b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"[..]), (7000, b"e")] {
        let socket = tokio::net::TcpStream::connect(service.address(port)).await.unwrap();
        let handshake =
            vestibule_attest::client::danger::handshake(socket, "a".try_into().unwrap(), ALPN);
        let (mut tls, _) = handshake.await.unwrap();
        tls.write_all(&[&port.to_be_bytes()[..], &[0, 0, 16], &[7; 16], next].concat())
            .await
            .unwrap();
        let mut answer = Vec::new();
        let _ = tls.read_to_end(&mut answer).await;
        let length = |at: usize| usize::from(u16::from_be_bytes([answer[at], answer[at + 1]]));
        assert_eq!((answer[4], answer.len()), (1, 9 + length(5) + length(7)));
    }
    assert_eq!(service.served(), 0);
}

#[test]
fn a_key_that_is_not_attested_never_sees_the_certificate() {
    let service = start();
    let enclave = service.address(9443);
    let parent = Parent::start(Conduct::Pass(enclave));
    let tunnel = service.tunnel(parent.address, &LENDING);
    assert_eq!(tunnel.connect().get("/").unwrap().text(), "HTTP/1.1 from CN=billing");

    parent.turn_to(&[Conduct::Relay(ALPN, enclave)]);
    expect_reset(&tunnel, "refused (proof)");
    // The parent lets a first connection attest, and takes the second for itself.
    parent.turn_to(&[Conduct::Pass(enclave), Conduct::Relay(ALPN, enclave)]);
    let url = format!("https://{}/", parent.address);
    let _ = service.client(&["request", &url, "--ingress=9443", "--cert=client.pem"]).output();
    assert!(!parent.has_seen_certificate());
}

#[test]
fn a_certificate_reaches_enclaves_with_different_keys_behind_a_round_robin() {
    let service = start();
    let second = runtime(&service.simulation).cid(17).tcp(7000, async |_| Ok(()));
    let _second = second.start(app(Default::default())).unwrap();
    let proxy = service.simulation.ready_proxy(&["--cid=17", "--publish=0:9443"]);
    let addresses = [service.address(9443), proxy.process.tcp("ingress:9443").unwrap()];
    let balancer = Parent::start(Conduct::TurnAway);
    balancer.turn_to(&addresses.map(Conduct::Pass));
    let tunnel = service.tunnel(balancer.address, &LENDING);
    for _ in 0..6 {
        assert_eq!(tunnel.connect().get("/").unwrap().text(), "HTTP/1.1 from CN=billing");
    }
}

#[test]
fn a_tcp_listener_lends_the_certificate_only_when_told_to() {
    let service = start();
    let server = service.address(9443).to_string();
    let tunnel = |listen| {
        service.client(&["tunnel", &server, "--ingress=9443", "--cert=client.pem", listen])
    };
    expect_outcome(&mut tunnel("--listen=127.0.0.1:0"), 2, "--share-cert");
    Process::start(&mut tunnel("--listen=unix:private")).unwrap();
}
