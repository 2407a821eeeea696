//! UDP through transparent egress.

use std::io::ErrorKind::ConnectionRefused;
use std::net::{SocketAddr, UdpSocket};

use test_support::TIMEOUT;
use test_support::client::pattern;
use test_support::process::{Signal, wait_until};

use crate::testbed::{Enclave, Testbed, has_no_client, remote_server};
use crate::transparent::address;

const MANIFEST: &str = "egress:
  allow: ['udp:a.test:8125', b.test, 'udp:192.0.2.32/27', 'udp:denied.test']
  deny: [192.0.2.33, 192.0.2.20]";

fn bind(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

fn connect(enclave: &Enclave, host: &str, port: u16) -> UdpSocket {
    let socket = enclave.inside(|| bind("0.0.0.0:0"));
    socket.connect(address(enclave, host, port)).unwrap();
    socket
}

fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut payload = vec![0; 1 << 16];
    let (length, sender) = socket.recv_from(&mut payload).unwrap();
    payload.truncate(length);
    (payload, sender)
}

#[track_caller]
fn expect_refusal(socket: &UdpSocket) {
    socket.send(b"refused").unwrap();
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ConnectionRefused);
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn datagrams_keep_their_bounds_and_order_both_ways_and_each_socket_gets_its_own() {
    let testbed = Testbed::new(MANIFEST);
    let (enclave, _proxy) = testbed.start();
    for (host, real) in [("a.test", "192.0.2.10:8125"), ("192.0.2.40", "192.0.2.40:8125")] {
        let server = bind(real);
        let programs = [(); 2].map(|()| connect(&enclave, host, 8125));
        for program in &programs {
            let payloads = [1, 0, 1400, 65_507, 2].map(pattern);
            payloads.iter().for_each(|payload| _ = program.send(payload).unwrap());
            for payload in &payloads {
                let (received, sender) = receive(&server);
                assert!(received == *payload, "{} bytes", received.len());
                // Only the destination is heard.
                bind("192.0.2.41:0").send_to(b"a stranger", sender).unwrap();
                server.send_to(payload, sender).unwrap();
            }
            assert!(payloads.iter().all(|payload| receive(program).0 == *payload));
        }
    }
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn only_a_udp_rule_permits_udp_and_it_permits_nothing_else() {
    let testbed = Testbed::new(MANIFEST);
    let server = bind("0.0.0.0:8125");
    let tcp_server = remote_server(8125);
    let (enclave, _proxy) = testbed.start();
    for (host, port) in
        [("b.test", 8125), ("a.test", 8126), ("192.0.2.33", 8125), ("denied.test", 8125)]
    {
        expect_refusal(&connect(&enclave, host, port));
    }
    enclave.process.wait_for_log("udp:b.test:8125 is denied").unwrap();
    enclave.process.wait_for_log("the parent refuses udp:denied.test:8125").unwrap();
    assert!(
        enclave.connect(address(&enclave, "a.test", 8125)).is_err() && has_no_client(&tcp_server)
    );
    connect(&enclave, "a.test", 8125).send(b"the first").unwrap();
    assert_eq!(receive(&server).0, b"the first");
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_closed_port_refuses_and_a_flow_outlives_its_server_and_its_proxy() {
    let testbed = Testbed::new(MANIFEST);
    let (enclave, proxy) = testbed.start();
    let program = connect(&enclave, "a.test", 8125);
    expect_refusal(&program);
    expect_refusal(&program);
    let server = bind("192.0.2.10:8125");
    program.send(b"up").unwrap();
    assert_eq!(receive(&server).0, b"up");

    drop(proxy);
    let _proxy = testbed.ready_proxy();
    program.send(b"again").unwrap();
    assert_eq!(receive(&server).0, b"again");
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_socket_for_each_datagram_loses_none_and_the_flows_stay_bounded() {
    let testbed = Testbed::new(MANIFEST);
    let server = bind("192.0.2.10:8125");
    let (enclave, proxy) = testbed.start();
    let target = address(&enclave, "a.test", 8125);
    let before = proxy.process.descriptors().unwrap();
    enclave.inside(|| {
        for port in 20_000..23_000_u16 {
            bind(&format!("0.0.0.0:{port}")).send_to(&port.to_be_bytes(), target).unwrap();
            assert_eq!(receive(&server).0, port.to_be_bytes());
        }
    });
    let is_bounded = || proxy.process.descriptors().unwrap() < before + 1024 + 8;
    wait_until("the oldest flows to end", is_bounded).unwrap();
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn under_pressure_datagrams_are_dropped_and_take_no_memory() {
    let testbed = Testbed::new(MANIFEST);
    let server = bind("192.0.2.10:8125");
    let (enclave, proxy) = testbed.start();
    let program = connect(&enclave, "a.test", 8125);
    program.send(b"open").unwrap();
    receive(&server);
    let before = enclave.process.memory().unwrap();
    proxy.process.freeze().unwrap();
    let payload = pattern(60_000);
    (0..4000).for_each(|_| _ = program.send(&payload).unwrap());
    // Its answer comes from the same device, and so after all of those have been read.
    address(&enclave, "a.test", 1);
    let taken = enclave.process.memory().unwrap().saturating_sub(before);
    assert!(taken < 40 << 20, "{taken} bytes");
    proxy.process.signal(Signal::CONT).unwrap();
    assert!(receive(&server).0 == payload);
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_programs_last_datagram_still_arrives() {
    let testbed = Testbed::new(MANIFEST);
    let server = bind("192.0.2.10:8125");
    let _proxy = testbed.proxy(&[]);
    let _enclave = testbed.supervise("exec bash -c 'echo done >/dev/udp/a.test/8125'");
    assert_eq!(receive(&server).0, b"done\n");
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_gateways_rules_and_source_address_apply_and_a_reload_revokes() {
    let testbed = Testbed::new(MANIFEST);
    let server = bind("192.0.2.10:8125");
    let enclave = testbed.enclave();
    let list = |rule: &str| {
        let rest = format!("source_address: 192.0.2.77, egress: {{allow: ['{rule}']}}");
        testbed
            .write("gateway.yaml", format!("programs: [{{name: a, policy: policy.yaml, {rest}}}]"));
    };
    list("udp:a.test");
    let proxy = testbed.proxy(&["--gateway=gateway.yaml"]);
    proxy.wait_until_ready(true);
    let program = connect(&enclave, "a.test", 8125);
    program.send(b"permitted").unwrap();
    assert_eq!(receive(&server).1.ip().to_string(), "192.0.2.77");
    let _other = bind("192.0.2.40:8125");
    expect_refusal(&connect(&enclave, "192.0.2.40", 8125));

    list("a.test");
    proxy.process.signal(Signal::HUP).unwrap();
    wait_until("the flow to be revoked", || proxy.decisions("a", "egress", "revoked") == 1)
        .unwrap();
    program.set_nonblocking(true).unwrap();
    let is_refused = || program.send(b"denied").is_err_and(|it| it.kind() == ConnectionRefused);
    wait_until("the flow to be refused", is_refused).unwrap();
    server.set_nonblocking(true).unwrap();
    assert!(server.recv(&mut [0]).is_err());
}
