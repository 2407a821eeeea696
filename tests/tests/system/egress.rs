//! The enclave's connections out, under the rules of both sides.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;

use test_support::client::{Connection, get, pattern};
use test_support::port::ReservedPort;
use test_support::process::{Process, Signal};

use crate::common::{Proxy, vestibule};
use crate::simulation::Simulation;

/// A server that answers `ping` with what `reply` makes of the connection, and then closes.
pub(crate) fn destination(
    reply: impl Fn(&TcpStream) -> Vec<u8> + Send + Clone + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let reply = reply.clone();
            thread::spawn(move || {
                let mut question = Vec::new();
                if socket.read_to_end(&mut question).is_ok() && question == b"ping" {
                    let _ = socket.write_all(&reply(&socket));
                }
            });
        }
    });
    address
}

pub(crate) fn silent_destination() -> SocketAddr {
    destination(|_| {
        loop {
            thread::park();
        }
    })
}

/// What the enclave gets from `destination` for a `ping`, or its error.
pub(crate) fn ask(proxy: &Proxy, destination: impl std::fmt::Display) -> String {
    get(proxy.plain(), &format!("/ask/{destination}")).unwrap().text()
}

fn pong() -> u16 {
    destination(|_| b"pong".into()).port()
}

#[test]
fn a_permitted_destination_is_reached_with_every_byte_and_nothing_else_is() {
    let port = pong();
    let bulk = destination(|_| pattern(20_000_000));
    let reserved = ReservedPort::new().unwrap();
    let closed = reserved.address.port();
    let rules = format!("egress:\n  allow: ['host:{port}', 'host:{closed}', '{bulk}']\n");
    let simulation = Simulation::with_manifest(&rules);
    let _enclave = simulation.egress_app(16);
    let proxy = simulation.ready_proxy(&[]);

    assert_eq!(ask(&proxy, format!("host:{port}")), "pong");
    assert!(get(proxy.plain(), &format!("/ask/{bulk}")).unwrap().body == pattern(20_000_000));
    assert!(ask(&proxy, format!("host:{closed}")).contains("Connection refused"));
    let denial = ask(&proxy, format!("127.0.0.1:{port}"));
    assert!(denial.ends_with("is denied: no egress.allow rule matches"), "{denial}");
    assert_eq!(proxy.decisions("test", "egress", "allowed"), 2);
    assert_eq!(proxy.decisions("test", "egress", "denied"), 0, "it left the enclave");
    proxy.wait_for_metric("egress_open", |open| open == 0);
}

#[test]
fn the_parent_applies_its_own_rules_to_the_address_that_it_would_dial() {
    let port = pong();
    let simulation =
        Simulation::with_manifest("egress:\n  allow: ['**', host, 0.0.0.0/0, 127.0.0.0/8]\n");
    let _enclave = simulation.egress_app(16);
    for (rules, name, outcome) in [
        ("", "host", "no egress.allow rule matches"),
        ("egress: {allow: ['**']}", "localhost", "the parent's own"),
        ("egress: {allow: [localhost, 127.0.0.1]}", "localhost", "pong"),
        ("egress: {allow: [localhost, host]}", "localhost", "pong"),
        ("egress: {allow: ['**', host], deny: [127.0.0.0/8, '::1']}", "localhost", "egress.deny"),
        ("egress: {allow: [0.0.0.0/0]}", "127.0.0.1", "the parent's own"),
        ("egress: {allow: ['**', 0.0.0.0/0, '::/0']}", "localhost", "the parent's own"),
        ("egress: {allow: [0.0.0.0/0], deny: [127.0.0.0/8]}", "0.0.0.0", "egress.deny"),
    ] {
        simulation.rewrite_manifest(rules);
        let answer = ask(&simulation.ready_proxy(&[]), format!("{name}:{port}"));
        assert!(answer.contains(outcome), "{rules}: {answer}");
    }
}

#[test]
fn a_thousand_silent_destinations_hold_up_no_other() {
    let silent = silent_destination();
    let simulation = Simulation::with_manifest("egress:\n  allow: [127.0.0.1]\n");
    let _enclave = simulation.egress_app(16);
    let proxy = simulation.ready_proxy(&[]);
    let waiting: Vec<_> = (1..=1000)
        .map(|count| {
            let client = Connection::open(proxy.plain()).unwrap();
            client.ask(&format!("/ask/{silent}")).unwrap();
            if count % 100 == 0 {
                proxy.wait_for_metric("egress_open", |open| open == count);
            }
            client
        })
        .collect();
    assert_eq!(ask(&proxy, format!("127.0.0.1:{}", pong())), "pong");
    waiting.into_iter().for_each(Connection::abort);
    proxy.wait_for_metric("egress_open", |open| open == 0);
}

#[test]
fn a_request_can_still_call_out_while_either_side_drains() {
    for drains_enclave in [true, false] {
        let simulation = Simulation::with_manifest("egress:\n  allow: [host]\n");
        let mut enclave = simulation.egress_app(16);
        let mut proxy = simulation.ready_proxy(&[]);
        let mut client = Connection::open(proxy.plain()).unwrap();
        client.send(format!("GET /ask/host:{} HTTP/1.1\r\nhost: test\r\n", pong())).unwrap();
        let mut idle = Connection::open(proxy.plain()).unwrap();
        idle.get("/").unwrap();
        proxy.wait_for_metric(r#"enclave_connections_open{cid="16"}"#, |open| open == 2);
        let stopped = if drains_enclave { &mut enclave } else { &mut proxy.process };
        stopped.signal(Signal::TERM).unwrap();
        // The drain has reached the enclave once it closes the idle connection.
        assert_eq!(idle.rest().1, Ok(()));
        client.send("\r\n").unwrap();
        assert_eq!(client.reply().unwrap().text(), "pong");
        drop((client, idle));
        assert!(stopped.wait().unwrap().success());
    }
}

#[test]
fn vsock_proxys_arguments_and_allowlist_work() {
    let simulation = Simulation::new();
    let port = pong().to_string();
    let list = format!(
        "\u{feff}allowlist:\r\n- {{address: localhost, port: {port}, note: x}}\r\n\
         - {{address: , port: {port}}}\r\n- {{address: ' ', port: {port}}}\r\n\
         - {{address: '', port: {port}}}\r\n- {{address: 127.0.0.2, port: }}\r\n-\r\n"
    );
    simulation.write("allowlist.yaml", &list);
    let start = |host: &str, port: &str| {
        let mut command = vestibule("proxy");
        command.args(["vsock-proxy", "-4", "--num_workers", "1", "8000", host, port, "--config"]);
        Process::start(
            command.arg(simulation.file("allowlist.yaml")).arg("--simulate").arg(simulation.dir()),
        )
    };
    for host in ["localhost", "127.0.0.1"] {
        let proxy = start(host, &port).unwrap();
        for index in 1..=5 {
            proxy.wait_for_log(&format!("skipping allowlist[{index}]")).unwrap();
        }
        let connect = || UnixStream::connect(simulation.file("3-8000.sock")).unwrap();
        let _idle = connect();
        let mut socket = connect();
        socket.write_all(b"ping").unwrap();
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(socket).unwrap(), "pong");
    }
    for (host, port) in [("localhost", "1"), ("127.0.0.2", &port), ("", &port)] {
        assert!(start(host, port).unwrap_err().to_string().contains("does not list"));
    }
}
