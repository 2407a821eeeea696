//! Which client address the app is told.

use std::io::ErrorKind::ConnectionReset;
use std::net::SocketAddr;

use test_support::client::{Connection, get};

use crate::simulation::Simulation;

const VERSION_1: &[u8] = b"PROXY TCP6 2001:db8::7 2001:db8::1 50000 443\r\n";
const VERSION_2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x11\xc0\x00\x02\x07\xc0\x00\x02\x01\xc3\x50\x01\xbb\xea\x00\x02ab";
const HEALTH_CHECK: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\x00\x00\x00";

/// The address that the app sees after `header`, and the true one.
fn seen(address: SocketAddr, header: &[u8]) -> (String, String) {
    let mut connection = Connection::open(address).unwrap();
    let (first, rest) = header.split_at(header.len() / 2);
    connection.send(first).unwrap();
    connection.send([rest, b"GET /whoami HTTP/1.1\r\nhost: test\r\n\r\n"].concat()).unwrap();
    let reply = connection.reply().unwrap().text();
    (
        reply.split(' ').next().unwrap().to_owned(),
        connection.socket().local_addr().unwrap().to_string(),
    )
}

#[test]
fn a_load_balancers_header_names_the_client() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("sample");
    let proxy = simulation.ready_proxy(&["--accept-proxy-from", "127.0.0.0/8"]);
    assert_eq!(seen(proxy.plain(), VERSION_1).0, "[2001:db8::7]:50000");
    assert_eq!(seen(proxy.plain(), VERSION_2).0, "192.0.2.7:50000");
    let (reported, actual) = seen(proxy.plain(), HEALTH_CHECK);
    assert_eq!(reported, actual);

    assert_eq!(get(proxy.plain(), "/whoami").unwrap_err().kind(), ConnectionReset);
    proxy.expect_errors("client", "proxy_header", 1);
}

#[test]
fn nobody_else_can_claim_an_address() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("sample");
    let proxy = simulation.ready_proxy(&["--accept-proxy-from", "127.0.0.2"]);
    let mut connection = Connection::open(proxy.plain()).unwrap();
    connection.send(VERSION_1).unwrap();
    assert_eq!(connection.head().unwrap().status, 400);
}

#[test]
fn a_raw_route_can_send_the_address() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave_with("sample", &["--raw-proxy-protocol"]);
    let proxy = simulation.forwarder(16, &["--send-proxy"]);
    let (reported, actual) = seen(proxy.plain(), b"");
    assert_eq!(reported, actual);
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn ipv6_works() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("sample");
    let proxy = simulation.ready_proxy(&["--bind", "::1"]);
    let (reported, actual) = seen(proxy.plain(), b"");
    assert!(reported == actual && reported.starts_with("[::1]:"), "{reported}");
}

#[test]
fn either_sides_manifest_can_hide_the_address() {
    for hidden_by_the_proxy in [true, false] {
        let simulation = Simulation::new();
        let file = simulation.file("enclaver.yaml");
        let open = std::fs::read_to_string(&file).unwrap();
        let hiding = open.replace("8080\n", "8080\n    hide_client_address: true\n");
        let (first, second) = if hidden_by_the_proxy { (hiding, open) } else { (open, hiding) };
        std::fs::write(&file, first).unwrap();
        let proxy = simulation.proxy(&[]);
        std::fs::write(&file, second).unwrap();
        let _enclave = simulation.enclave("sample");
        proxy.wait_until_ready(true);
        assert_eq!(seen(proxy.plain(), b"").0, "0.0.0.0:0");
    }
}
