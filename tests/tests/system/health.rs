//! Readiness, failures, and several enclaves behind one proxy.

use std::io::ErrorKind::ConnectionReset;
use std::os::unix::net::UnixDatagram;

use test_support::TIMEOUT;
use test_support::client::{Connection, get};
use test_support::process::{Signal, wait_until};

use crate::clients::served;
use crate::common::Proxy;
use crate::simulation::Simulation;

#[test]
fn readiness_follows_what_the_app_sets() {
    let (_simulation, enclave, proxy) = Simulation::start("sample");
    let mut open = Connection::open(proxy.plain()).unwrap();
    open.get("/ready/false").unwrap();
    proxy.wait_until_ready(false);
    assert_eq!(open.get("/whoami").unwrap().status, 200);
    get(enclave.tcp("direct").unwrap(), "/ready/true").unwrap();
    proxy.wait_until_ready(true);
}

#[test]
fn a_frozen_enclave_fails_readiness_and_resets_its_clients_until_it_thaws() {
    let simulation = Simulation::new();
    let enclave = simulation.enclave("hello-world");
    let proxy = Proxy::start_ready(&mut simulation.default_proxy_command());
    let has_round_trip = || proxy.admin("/metrics").text().contains("link_round_trip_seconds{");
    wait_until("the enclave to answer a ping", has_round_trip).unwrap();
    let mut waiting = served(&proxy, "/hello-world");
    enclave.freeze().unwrap();
    // So much that the link's writes block too.
    assert!(waiting.post("/sha256", &vec![0; 64 << 20]).is_err());
    proxy.wait_until_ready(false);
    proxy.wait_for_metric(r#"errors_total{side="link",cause="silent"}"#, |links| links > 0);
    assert_eq!(get(proxy.plain(), "/hello-world").unwrap_err().kind(), ConnectionReset);
    enclave.signal(Signal::CONT).unwrap();
    proxy.wait_until_ready(true);
    served(&proxy, "/hello-world");
}

#[test]
fn new_connections_go_to_the_least_loaded_enclave() {
    let simulation = Simulation::new();
    let proxy = simulation.proxy(&["--cid", "16", "--cid", "17"]);
    let mut held = Vec::new();
    let mut enclaves = Vec::new();
    for cid in [16, 17] {
        enclaves.push(simulation.enclave_at(cid));
        proxy.wait_for_links(cid);
        held.extend((0..20).map(|_| served(&proxy, "/hello-world")));
        proxy.wait_for_metric(&format!(r#"enclave_connections_open{{cid="{cid}"}}"#), |open| {
            open == 20
        });
    }
}

#[test]
fn systemd_is_told_when_the_proxy_is_ready_and_when_it_stops() {
    let simulation = Simulation::new();
    let systemd = UnixDatagram::bind(simulation.file("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let proxy =
        Proxy::start(simulation.proxy_command().env("NOTIFY_SOCKET", simulation.file("notify")));
    proxy.process.signal(Signal::TERM).unwrap();
    for expected in ["READY=1\n", "STOPPING=1\n"] {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(&message[..length], expected.as_bytes());
    }
}

#[test]
fn metrics_show_the_link_and_the_inside_of_the_enclave() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    for _ in 0..5 {
        get(proxy.plain(), "/hello-world").unwrap();
    }
    proxy.wait_for_metric(r#"enclave_requests_total{cid="16"}"#, |requests| requests == 5);
    proxy.wait_for_metric("connections_open", |open| open == 0);
    assert_eq!(proxy.metric("connections_total"), 5);
    assert!(proxy.metric(r#"link_batch_frames_bucket{le="+Inf"}"#) >= 5);
    assert!(proxy.metric(r#"enclave_memory_used_bytes{cid="16"}"#) > 1 << 20);
}

#[test]
fn silent_and_slow_connections_to_the_admin_port_fail_no_probe() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    let admin = proxy.process.tcp("admin").unwrap();
    let before = proxy.process.descriptors().unwrap();
    let mut held = Vec::new();
    for _ in 0..50 {
        for _ in 0..50 {
            let slow = Connection::open(admin).unwrap();
            slow.send("GET /healthz HTTP/1.1\r\n").unwrap();
            held.extend([slow, Connection::open(admin).unwrap()]);
        }
        assert_eq!(["/healthz", "/readyz"].map(|path| proxy.admin(path).status), [200, 200]);
        assert!(proxy.process.descriptors().unwrap() <= before + 257);
    }
}

#[test]
fn probes_are_answered_with_a_proxy_header_of_either_version_and_without() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    proxy.wait_until_ready(true);
    // A Network Load Balancer's health check names no client.
    let local = "\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";
    let client = "\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x0a\0\0\x01\x0a\0\0\x02\x10\0\x23\0";
    for header in ["", local, client, "PROXY TCP4 10.0.0.1 10.0.0.2 4096 9100\r\n"] {
        let request = format!("{header}GET /readyz HTTP/1.1\r\nhost: a\r\n\r\n");
        for (first, rest) in [request.split_at(2), (&request, "")] {
            let mut probe = Connection::open(proxy.process.tcp("admin").unwrap()).unwrap();
            probe.send(first).unwrap();
            probe.send(rest).unwrap();
            assert_eq!(probe.reply().unwrap().text(), "ready\n", "{header:?}");
        }
    }
}
