//! `protocol: tcp` with an embedded handler, through the tunnel: who speaks first, and each way to end.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::io::{BufRead, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;

use axum::Router;
use test_support::client::{Connection, pattern};
use test_support::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vestibule_attest::client::danger;
use vestibule_attest::stream::{Intent, Offer, Path, Protocol};
use vestibule_attest::{Nonce, Verifier};

use super::fixture::{BROWSER_TCP_PORT, BULK, Service, TCP_PORT, Tunnel, expect_outcome, runtime};
use crate::common::policy;
use crate::simulation::Simulation;

/// A tunnel that dials the port, and then one that goes inside a WebSocket.
fn each_carrier() -> impl Iterator<Item = (Service, Tunnel)> {
    let carriers = [(TCP_PORT, &[][..]), (BROWSER_TCP_PORT, &["--websocket"])];
    carriers.into_iter().map(|(port, flags)| {
        let service = Service::start(port);
        let tunnel = service.tunnel(service.address(7000), &[flags, &["--ingress=7000"]].concat());
        (service, tunnel)
    })
}

/// A connection that has had the server's greeting before it sent anything, and has sent `command`.
fn greeted(tunnel: &Tunnel, command: &str) -> Connection {
    let mut connection = tunnel.connect();
    let mut greeting = String::new();
    connection.0.read_line(&mut greeting).unwrap();
    assert_eq!(greeting, "hello, nobody\n");
    connection.send(command).unwrap();
    connection
}

#[test]
fn bulk_passes_both_ways_at_once_and_the_clients_half_close_ends_it() {
    for (_service, tunnel) in each_carrier() {
        let mut connection = greeted(&tunnel, "e");
        let mut sender = connection.socket().try_clone().unwrap();
        thread::spawn(move || {
            std::io::Write::write_all(&mut sender, &pattern(BULK)).unwrap();
            sender.shutdown(Shutdown::Write).unwrap();
        });
        assert!(connection.rest() == (pattern(BULK), Ok(())));
    }
}

#[test]
fn a_stream_that_the_handler_drops_unflushed_ends_cleanly_with_every_byte() {
    for (_service, tunnel) in each_carrier() {
        assert!(greeted(&tunnel, "b").rest() == (pattern(BULK), Ok(())));
    }
}

#[test]
fn a_websocket_that_the_app_drops_ends_cleanly_with_every_byte() {
    let service = Service::start("");
    let tunnel = service.tunnel(service.address(8443), &[]);
    let mut connection = tunnel.connect();
    connection.send(crate::clients::WEBSOCKET_UPGRADE.replace("/echo", "/flood")).unwrap();
    assert_eq!(connection.head().unwrap().status, 101);
    let (frame, ending) = connection.rest();
    assert!(frame.ends_with(&pattern(BULK)) && ending.is_ok(), "{ending:?}");
}

#[test]
fn after_the_servers_half_close_the_handler_tells_an_end_from_a_reset() {
    for (service, tunnel) in each_carrier() {
        let listening = || {
            let mut connection = greeted(&tunnel, "l");
            assert_eq!(connection.rest(), (Vec::new(), Ok(())));
            connection
        };
        let connection = listening();
        connection.send(pattern(BULK)).unwrap();
        drop(connection);
        assert_eq!(service.heard(), (BULK, Ok(())));

        listening().abort();
        assert!(matches!(service.heard(), (0, Err(ConnectionReset | UnexpectedEof))));
    }
}

#[test]
fn a_cut_after_the_servers_half_close_resets_a_client_whose_bytes_are_lost() {
    for (mut service, tunnel) in each_carrier() {
        let mut connection = greeted(&tunnel, "l");
        assert_eq!(connection.rest(), (Vec::new(), Ok(())));
        service.proxy.process.signal(Signal::KILL).unwrap();
        service.proxy.process.wait().unwrap();
        // A WebSocket is still open both ways, so its cut shows even before this.
        let _ = connection.send("lost");
        tunnel.0.wait_for_log("was cut").unwrap();
        assert!(connection.send("more").is_err());
    }
}

#[test]
fn a_handler_that_fails_or_panics_resets_its_client() {
    for (_service, tunnel) in each_carrier() {
        for command in ["?", "p"] {
            assert_eq!(greeted(&tunnel, command).rest().1, Err(ConnectionReset), "{command}");
        }
        tunnel.0.wait_for_log("was cut").unwrap();
    }
}

#[test]
fn the_death_of_the_proxy_or_of_the_tunnel_is_a_reset() {
    for (service, tunnel) in each_carrier() {
        let other = service.tunnel(service.address(7000), &["--ingress=7000"]);
        for (tunnel, victim) in [(&other, &other.0), (&tunnel, &service.proxy.process)] {
            let mut connection = greeted(tunnel, "e!");
            connection.0.read_exact(&mut [0]).unwrap();
            victim.signal(Signal::KILL).unwrap();
            assert_eq!(connection.rest().1, Err(ConnectionReset));
        }
    }
}

#[tokio::test]
async fn output_does_not_end_cleanly_after_the_parent_has_ended_the_input() {
    let service = Service::start(TCP_PORT);
    let socket = tokio::net::TcpStream::connect(service.address(7000)).await.unwrap();
    let offer = Offer::new(Intent::Bytes, 7000);
    let handshake = danger::handshake_offering(socket, "a".try_into().unwrap(), offer.alpn());
    let (mut tls, peer) = handshake.await.unwrap();
    let path = offer.begin(tls.get_ref().1.alpn_protocol(), peer.binding(), Nonce::random());
    let Ok(Path::Stream(handshake)) = path else { panic!("{path:?}") };
    let answer = danger::exchange(&mut tls, handshake).await.unwrap();
    let verifier = Verifier::new(policy(service.simulation.dir()));
    answer.verify(&verifier, std::time::SystemTime::now()).unwrap();

    tls.write_all(b"ehalf").await.unwrap();
    tls.get_mut().0.shutdown().await.unwrap();
    assert!(tls.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn the_library_opens_a_stream_for_any_protocol_and_sends_it_no_http() {
    let service = Service::start(TCP_PORT);
    let connector = service.connector().with_ingress(7000);
    let address = service.address(7000);
    let mut stream = connector.open_stream(&address.to_string()).await.unwrap();
    assert_eq!(stream.ingress().map(|it| (it.port, it.protocol)), Some((7000, Protocol::Tcp)));
    stream.write_all(b"eping").await.unwrap();
    stream.shutdown().await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert_eq!(reply, "hello, nobody\nping");

    let url = format!("https://{address}");
    expect_outcome(&mut service.client(&["request", &url, "--ingress=7000"]), 1, "serves no HTTP");
    expect_outcome(&mut service.client(&["verify", &url, "--ingress=7000"]), 0, "7000 (tcp)");
    assert_eq!(service.served(), 1);
}

#[tokio::test]
async fn a_client_that_does_not_attest_gets_no_session() {
    let service = Service::start(TCP_PORT);
    for offered in [&[][..], &[&b"h2"[..], b"http/1.1"]] {
        let socket = tokio::net::TcpStream::connect(service.address(7000)).await.unwrap();
        let tls = tokio_rustls::TlsConnector::from(Arc::new(danger::trust_anyone()));
        let tls = tls.with_alpn(offered.iter().map(|name| name.to_vec()).collect());
        let error = tls.connect("a".try_into().unwrap(), socket).await.unwrap_err();
        assert!(error.to_string().contains("NoApplicationProtocol"), "{error}");
    }
}

#[test]
fn handlers_and_ports_must_match() {
    let simulation = Simulation::with_manifest(TCP_PORT);
    let error =
        |builder: enclave_runtime::Builder| builder.start(Router::new()).unwrap_err().to_string();
    assert!(error(runtime(&simulation).plain(7000)).contains("not `.plain`"));
    assert!(error(runtime(&simulation).cid(17)).contains("`.tcp(7000, handler)`"));
    let extra =
        runtime(&simulation).cid(18).tcp(7000, async |_| Ok(())).tcp(8443, async |_| Ok(()));
    assert!(error(extra).contains("port 8443 has a handler"));
    let booted = runtime(&simulation).cid(19).boot().unwrap();
    drop(booted.tcp(7000, async |_| Ok(())).start(Router::new()).unwrap());
}
