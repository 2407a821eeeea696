//! Readiness, failures, and several enclaves behind one proxy.

use std::io::ErrorKind::ConnectionReset;
use std::os::unix::net::UnixDatagram;

use test_support::process::{Process, Signal};

use crate::stack::{Proxy, Simulation};
use test_support::client::{Connection, get};

#[test]
fn readiness_follows_the_apps_word() {
    let simulation = Simulation::new();
    let (enclave, proxy) = (simulation.enclave("sample"), simulation.proxy());
    proxy.wait_until_ready(true);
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
    let (enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    let mut waiting = Connection::open(proxy.plain()).unwrap();
    waiting.get("/hello-world").unwrap();
    enclave.signal(Signal::STOP).unwrap();
    // So much that the link's writes block too.
    assert!(waiting.post("/sha256", &vec![0; 64 << 20]).is_err());
    proxy.wait_until_ready(false);
    assert!(proxy.errors("link", "silent") > 0);
    assert_eq!(get(proxy.plain(), "/hello-world").unwrap_err().kind(), ConnectionReset);
    enclave.signal(Signal::CONT).unwrap();
    assert_eq!(get(proxy.plain(), "/hello-world").unwrap().status, 200);
}

pub(crate) fn enclave_at(simulation: &Simulation, cid: u32) -> Process {
    Process::start(simulation.enclave_command("hello-world").args(["--cid", &cid.to_string()]))
        .unwrap()
}

/// The tests' proxies and enclaves have two workers each, so there are two links to an enclave.
pub(crate) fn wait_for_links(proxy: &Proxy, cid: u32) {
    proxy.wait_for_metric(&format!(r#"links_ready{{cid="{cid}"}}"#), |links| links == 2);
}

#[test]
fn new_connections_go_to_the_least_loaded_enclave() {
    let simulation = Simulation::new();
    let proxy = Proxy::start(simulation.proxy_command().args(["--cid", "16", "--cid", "17"]));
    let mut held = Vec::new();
    let mut enclaves = Vec::new();
    for cid in [16, 17] {
        enclaves.push(enclave_at(&simulation, cid));
        wait_for_links(&proxy, cid);
        for _ in 0..20 {
            let mut connection = Connection::open(proxy.plain()).unwrap();
            connection.get("/hello-world").unwrap();
            held.push(connection);
        }
        proxy.wait_for_metric(&format!(r#"enclave_connections_open{{cid="{cid}"}}"#), |open| {
            open == 20
        });
    }
}

#[test]
fn systemd_is_told_when_the_proxy_is_ready_and_when_it_stops() {
    let simulation = Simulation::new();
    let systemd = UnixDatagram::bind(simulation.file("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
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
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    for _ in 0..5 {
        get(proxy.plain(), "/hello-world").unwrap();
    }
    proxy.wait_for_metric(r#"enclave_requests_total{cid="16"}"#, |requests| requests == 5);
    proxy.wait_for_metric("connections_open", |open| open == 0);
    assert_eq!(proxy.metric("connections_total"), 5);
    assert!(proxy.metric(r#"link_batch_frames_bucket{le="+Inf"}"#) >= 5);
    assert!(proxy.metric(r#"enclave_memory_used_bytes{cid="16"}"#) > 1 << 20);
    let has_round_trip =
        || proxy.admin("/metrics").text().contains("link_round_trip_seconds{").then_some(());
    test_support::process::wait_for("a round trip", has_round_trip).unwrap();
}
