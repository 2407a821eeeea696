//! Egress for a program that ignores the proxy variables.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};

use test_support::TIMEOUT;
use test_support::client::{Connection, pattern};
use test_support::process::wait_until;

use crate::testbed::{
    Enclave, Testbed, accept, answer_bulk, check_bulk, expect, has_no_client, remote_server,
};

const MANIFEST: &str = "egress: {allow: [a.test, 'b.test:80', '*.lost.test', host, 192.0.2.32/27], deny: [192.0.2.33]}";

/// What the C library makes of a name, inside.
fn look_up(enclave: &Enclave, name: &str) -> Option<IpAddr> {
    let found = enclave.shell(&format!("getent ahosts {name} || true"));
    Some(found.split_whitespace().next()?.parse().unwrap())
}

pub(crate) fn address(enclave: &Enclave, name: &str, port: u16) -> SocketAddr {
    (look_up(enclave, name).unwrap(), port).into()
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn permitted_names_and_addresses_work_on_any_port() {
    let testbed = Testbed::new(MANIFEST);
    let (enclave, _proxy) = testbed.start();
    // The program's own servers, and the supervisor's, are in nobody's way.
    let _own = enclave.inside(|| remote_server(5432));
    for (host, real) in
        [("A.test.", "192.0.2.10"), ("host", "127.0.0.1"), ("192.0.2.40", "192.0.2.40")]
    {
        for port in [1, 53, 5432, 10_000, 65_535] {
            let server = remote_server(port);
            let target = address(&enclave, host, port);
            let mut program = enclave.connect(target).unwrap();
            let mut client = accept(&server);
            assert_eq!(client.socket().local_addr().unwrap().to_string(), format!("{real}:{port}"));
            assert_eq!(program.socket().peer_addr().unwrap(), target);
            client.send("hello").unwrap();
            expect(&mut program, "hello");
            program.send("and you").unwrap();
            expect(&mut client, "and you");
        }
    }
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_denied_name_is_never_looked_up_by_the_parent() {
    let testbed = Testbed::new(MANIFEST);
    let resolver = UdpSocket::bind("127.0.0.1:53").unwrap();
    resolver.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (enclave, proxy) = testbed.start();
    assert_eq!(look_up(&enclave, "denied.test"), None);
    assert_eq!(look_up(&enclave, "secret.example"), None);

    // A permitted name is asked about when it is dialled, and it is the first.
    let target = address(&enclave, "www.lost.test", 80);
    let mut question = [0; 512];
    std::thread::scope(|scope| {
        let dial = scope.spawn(|| enclave.connect(target));
        resolver.recv(&mut question).unwrap();
        drop(resolver);
        assert!(question[12..].starts_with(b"\x03www\x04lost\x04test\0"));
        drop(proxy);
        assert_eq!(dial.join().unwrap().unwrap_err().kind(), ConnectionRefused);
    });
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_connection_that_cannot_be_made_is_refused_and_so_is_udp() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(81);
    let (enclave, _proxy) = testbed.start();
    for (host, port) in [
        ("b.test", 81),
        ("192.0.2.10", 81),
        ("192.0.2.33", 81),
        ("198.18.200.1", 81),
        ("a.test", 82),
        ("www.lost.test", 81),
    ] {
        let target = address(&enclave, host, port);
        let error = enclave.inside(|| TcpStream::connect_timeout(&target, TIMEOUT)).unwrap_err();
        assert_eq!(error.kind(), ConnectionRefused, "{host}:{port}");
    }
    assert!(has_no_client(&server));
    // Each was refused for its own cause, and none by a time-out.
    for cause in ["b.test:81 is denied", "33:81 is denied", "82: \"Connection refused", "lookup"] {
        enclave.process.wait_for_log(cause).unwrap();
    }

    let socket = enclave.inside(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.connect("192.0.2.40:443").unwrap();
    socket.send(b"QUIC").unwrap();
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ConnectionRefused);
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn bulk_half_closes_and_resets_pass_both_ways() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(80);
    let (enclave, _proxy) = testbed.start();
    let target = address(&enclave, "a.test", 80);
    let pair = || (enclave.connect(target).unwrap(), accept(&server));
    for is_reversed in [false, true] {
        let ends = || Some(pair()).map(|(a, b)| if is_reversed { (b, a) } else { (a, b) }).unwrap();
        let (near, far) = ends();
        check_bulk(near, move || answer_bulk(far.socket()));
        let (near, mut far) = ends();
        near.send("last words").unwrap();
        expect(&mut far, "last words");
        near.abort();
        assert_eq!(far.rest().1, Err(ConnectionReset));
    }
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn what_the_program_wrote_just_before_it_ended_still_arrives() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(80);
    let mut proxy = testbed.proxy(&["--exit-with-program"]);
    testbed.write("report", pattern(8 << 20));
    let mut enclave = testbed.supervise("exec bash -c 'cat report >/dev/tcp/a.test/80'");
    assert!(accept(&server).rest() == (pattern(8 << 20), Ok(())));
    assert!(enclave.wait().unwrap().success() && proxy.process.wait().unwrap().success());
}

#[test]
#[ignore = "needs namespaces and /dev/net/tun"]
fn a_thousand_idle_connections_hold_up_nothing_and_leave_nothing_behind() {
    let testbed = Testbed::new(MANIFEST);
    let server = remote_server(80);
    let (enclave, _proxy) = testbed.start();
    let target = address(&enclave, "a.test", 80);
    let before = enclave.process.descriptors().unwrap();
    let open = |_| (Connection::open(target).unwrap(), accept(&server));
    let pairs: Vec<_> = enclave.inside(|| (0..=1000).map(open).collect());
    for (index, (mut program, mut client)) in pairs.into_iter().enumerate().rev() {
        program.send(format!("from {index}.")).unwrap();
        expect(&mut client, &format!("from {index}."));
        drop(client);
        assert_eq!(program.rest(), (Vec::new(), Ok(())));
    }
    // The port's listener stays, and a link may have come since.
    let is_back = || enclave.process.descriptors().unwrap() < before + 8;
    wait_until("descriptors to be closed", is_back).unwrap();
}
