//! `vestibule-attest tunnel` as a program: its start, its sockets and its signals.

use std::fs;
use std::io::ErrorKind::ConnectionReset;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use test_support::process::{Process, Signal, wait_for};

use super::fixture::{Service, expect_outcome, outcome};
use super::impostors::{Conduct, Parent, expect_reset};
use crate::common::vestibule;
use crate::simulation::Simulation;

#[test]
fn it_prints_what_it_verified_and_does_not_start_for_a_server_that_it_refuses() {
    let service = Service::start("");
    let server = service.address(8443).to_string();
    let report = service.simulation.file("report");
    let mut command = service.client(&["tunnel", "--listen=127.0.0.1:0", &server]);
    let mut tunnel = command.stdout(fs::File::create(&report).unwrap()).spawn().unwrap();
    let read = || fs::read_to_string(&report).ok().filter(|text| text.ends_with("\nready\n"));
    let printed = wait_for("the tunnel", read);
    tunnel.kill().and_then(|()| tunnel.wait()).unwrap();
    let printed = printed.unwrap();
    for part in ["verified: this connection", "not AWS's", "8443 (http)", "PCR0", "tunnel tcp:127"]
    {
        assert!(printed.contains(part), "{printed}");
    }

    let other = Service::start("");
    expect_outcome(
        &mut other.client(&["tunnel", "--listen=127.0.0.1:0", &server]),
        1,
        "refused (root)",
    );
    assert_eq!(service.served(), 0);
}

#[test]
fn it_listens_beyond_loopback_only_when_told_to() {
    let service = Service::start("");
    // The check at start fails, so nothing is ever served on the wider address.
    let tunnel = |flags: &[&str]| service.client(&[&["tunnel", "127.0.0.1:1"], flags].concat());
    for address in ["--listen=0.0.0.0:0", "--listen=[::]:0", "--listen=192.0.2.1:80"] {
        expect_outcome(&mut tunnel(&[address]), 2, "--allow-remote");
    }
    expect_outcome(&mut tunnel(&["--listen=0.0.0.0:0", "--allow-remote"]), 1, "cannot connect");
    expect_outcome(&mut tunnel(&["--listen=8080"]), 2, "IP:PORT");
}

#[test]
fn its_unix_socket_is_private_and_replaces_only_a_dead_one() {
    let service = Service::start("");
    let path = service.simulation.file("socket");
    let command =
        || service.client(&["tunnel", "--listen=unix:socket", &service.address(8443).to_string()]);
    service.simulation.write("socket", "precious");
    expect_outcome(&mut command(), 2, "cannot listen on unix:socket");
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    fs::remove_file(&path).unwrap();

    drop(Process::start(&mut command()).unwrap());
    let mut tunnel = Process::start(&mut command()).unwrap();
    expect_outcome(&mut command(), 2, "in use");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let mut client = UnixStream::connect(&path).unwrap();
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("from nobody"), "{reply}");

    tunnel.signal(Signal::TERM).unwrap();
    assert!(tunnel.wait().unwrap().success() && !path.exists());
}

#[test]
fn a_reload_resets_exactly_the_connections_that_no_policy_accepts() {
    let [old, new] = ["# old\n", "# new\n"].map(Service::start);
    let policy_of =
        |service: &Service| fs::read_to_string(service.simulation.file("policy.yaml")).unwrap();
    old.simulation.write("next.yaml", &policy_of(&new));
    let balancer = Parent::start(Conduct::Pass(old.address(8443)));
    let tunnel = old.tunnel(balancer.address, &["--policy=next.yaml"]);
    let [mut to_old, mut to_new] = [&old, &new].map(|service| {
        balancer.turn_to(&[Conduct::Pass(service.address(8443))]);
        let mut connection = tunnel.connect();
        assert_eq!(connection.get("/").unwrap().status, 200);
        connection
    });

    old.simulation.write("policy.yaml", "accept: [");
    tunnel.0.signal(Signal::HUP).unwrap();
    tunnel.0.wait_for_log("the old policies stay in force").unwrap();
    assert_eq!(to_old.get("/").unwrap().status, 200);

    old.simulation.write("policy.yaml", &policy_of(&new));
    tunnel.0.signal(Signal::HUP).unwrap();
    assert_eq!(to_old.rest().1, Err(ConnectionReset));
    tunnel.0.wait_for_log("refused (root): the new policies refuse an open connection").unwrap();
    assert_eq!(to_new.get("/").unwrap().status, 200);
    balancer.turn_to(&[Conduct::Pass(old.address(8443))]);
    expect_reset(&tunnel, "refused (root)");
}

#[test]
fn it_waits_out_an_enclave_that_turns_clients_away() {
    let service = Service::start("");
    let enclave = Conduct::Pass(service.address(8443));
    let parent = Parent::start(enclave);
    let tunnel = service.tunnel(parent.address, &[]);
    parent.turn_to(&[Conduct::TurnAway, Conduct::TurnAway, Conduct::TurnAway, enclave]);
    assert_eq!(tunnel.connect().get("/").unwrap().status, 200);
}

#[test]
fn with_no_enclave_ready_a_client_names_the_likely_cause() {
    let simulation = Simulation::new();
    let proxy = simulation.proxy(&[]);
    let mut request = vestibule("attest");
    request.args(["request", &format!("https://{}", proxy.tls()), "--timeout=60s"]);
    let (status, text) = outcome(request.arg(format!("--pcr=0={}", "ab".repeat(48))));
    assert!(status == 1 && text.contains("no enclave that is ready"), "{text}");
}
