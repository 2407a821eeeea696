//! What an embedded app sees and can do.

use std::io::ErrorKind::ConnectionReset;

use test_support::client::{Connection, get};
use test_support::process::wait_until;

use crate::clients::{attested_get, check_websocket_echo, open_websocket};
use crate::common::TlsClient;
use crate::simulation::Simulation;

#[test]
fn the_app_learns_who_the_client_is() {
    let (simulation, enclave, links) = Simulation::start("sample");
    let raw = simulation.forwarder(16, &[]);
    for (address, port) in [(links.plain(), "Some(8080)"), (enclave.tcp("direct").unwrap(), "None")]
    {
        let mut connection = Connection::open(address).unwrap();
        let us = connection.socket().local_addr().unwrap();
        assert_eq!(connection.get("/whoami").unwrap().text(), format!("{us} {port} false"));
    }
    assert_eq!(get(raw.plain(), "/whoami").unwrap().text(), "0.0.0.0:0 Some(8080) false");
    assert!(attested_get(simulation.dir(), links.tls(), "/whoami").ends_with("Some(8443) true"));
}

#[test]
fn a_websocket_works_over_attested_tls() {
    let (simulation, _enclave, proxy) = Simulation::start("sample");
    check_websocket_echo(simulation.dir(), proxy.tls());
}

#[test]
fn an_upgraded_connection_that_the_app_drops_ends_cleanly() {
    let (_simulation, _enclave, proxy) = Simulation::start("sample");
    let mut connection = open_websocket(proxy.plain());
    connection.send([0x88, 0x80, 0, 0, 0, 0]).unwrap();
    assert_eq!(connection.rest(), (vec![0x88, 0], Ok(())));
}

#[test]
fn a_reply_that_fails_half_way_never_looks_complete() {
    let (_simulation, _enclave, proxy) = Simulation::start("sample");
    let mut connection = Connection::open(proxy.plain()).unwrap();
    // HTTP/1.0 has no framing, so only the way that the connection ends can tell.
    connection.send("GET /broken HTTP/1.0\r\n\r\n").unwrap();
    connection.head().unwrap();
    assert_eq!(connection.rest(), (b"the first half".to_vec(), Err(ConnectionReset)));
}

#[test]
fn a_panic_costs_one_connection() {
    let (_simulation, _enclave, proxy) = Simulation::start("sample");
    let mut bystanders: Vec<_> = (0..8).map(|_| Connection::open(proxy.plain()).unwrap()).collect();
    assert_eq!(get(proxy.plain(), "/panic").unwrap_err().kind(), ConnectionReset);
    for bystander in &mut bystanders {
        assert_eq!(bystander.get("/whoami").unwrap().status, 200);
    }
}

#[test]
fn a_client_that_resets_cancels_its_request() {
    let (_simulation, _enclave, proxy) = Simulation::start("sample");
    let sleepers = |count| get(proxy.plain(), "/sleepers").unwrap().text() == count;
    // With an unread body, or after a half-close, the proxy is not reading when the reset comes.
    for (body, half_closes) in [(0, false), (60_000, false), (0, true)] {
        let connection = Connection::open(proxy.plain()).unwrap();
        connection
            .send(format!("GET /sleep/1000000 HTTP/1.1\r\ncontent-length: {body}\r\n\r\n"))
            .unwrap();
        connection.send(vec![0; body]).unwrap();
        if half_closes {
            connection.socket().shutdown(std::net::Shutdown::Write).unwrap();
        }
        wait_until("the request to arrive", || sleepers("1")).unwrap();
        connection.abort();
        wait_until("the request to be cancelled", || sleepers("0")).unwrap();
    }
}

#[test]
fn a_client_that_closes_cancels_its_request_on_every_path() {
    let (simulation, enclave, links) = Simulation::start("sample");
    let raw = simulation.forwarder(16, &[]);
    let sleepers = |count| get(links.plain(), "/sleepers").unwrap().text() == count;
    let request = "GET /sleep/1000000 HTTP/1.1\r\n\r\n";
    let plain = [links.plain(), raw.plain(), enclave.tcp("direct").unwrap()].map(|address| {
        let connection = Connection::open(address).unwrap();
        connection.send(request).unwrap();
        connection
    });
    let raw_tls = simulation.forwarder_to("16:8443", &[]);
    let tls =
        [links.tls(), raw_tls.plain()].map(|it| [it; 2].map(|it| TlsClient::sending(it, request)));
    wait_until("the requests to arrive", || sleepers("7")).unwrap();
    drop(plain);
    for [first, second] in tls {
        first.close(false);
        second.close(true);
    }
    wait_until("the requests to be cancelled", || sleepers("0")).unwrap();
}

#[test]
fn a_tls_client_that_only_half_closes_gets_a_slow_reply() {
    let (_simulation, _enclave, proxy) = Simulation::start("sample");
    let mut client = TlsClient::sending(proxy.tls(), "GET /sleep/2000 HTTP/1.1\r\n\r\n");
    client.half_close();
    assert!(client.rest().unwrap().ends_with("awake"));
}
