//! The enclave's logs and panics, in the parent's log.

use std::process::Stdio;

use test_support::client::{Connection, get, metric};
use test_support::port::ReservedPort;
use test_support::process::{Process, Signal, wait_until};
use test_support::stalled::StalledPipe;

use crate::common::{Proxy, vestibule};
use crate::simulation::Simulation;

const FORWARD: &str = "logs:\n  forward: true\n";

#[test]
fn logs_and_panics_arrive_as_text_that_forges_nothing() {
    let simulation = Simulation::with_manifest(FORWARD);
    let _enclave = simulation.enclave("sample");
    for format in ["text", "json"] {
        let proxy = simulation.ready_proxy(&["--log-format", format]);
        get(proxy.plain(), "/log/1").unwrap();
        get(proxy.plain(), "/panic").unwrap_err();
        let log = proxy.wait_for_log("forged line");
        assert!(log.contains("the sample app says hello") && !log.contains('\x1b'));
        let line = log.lines().find(|line| line.contains("forged line")).unwrap();
        assert!(line.contains("ERROR") && line.contains("the sample app exploded"), "{line}");
        if format == "json" {
            assert_eq!(serde_json::from_str::<serde_json::Value>(line).unwrap()["cid"], 16);
        }
    }
}

#[test]
fn nothing_reaches_the_parent_unless_the_manifest_asks() {
    let (_simulation, mut enclave, mut proxy) = Simulation::start("sample");
    get(proxy.plain(), "/log/1").unwrap();
    get(proxy.plain(), "/panic").unwrap_err();
    for process in [&mut enclave, &mut proxy.process] {
        process.signal(Signal::TERM).unwrap();
        process.wait().unwrap();
    }
    assert!(
        enclave.log().contains("the sample app says hello")
            && !proxy.process.log().contains("sample")
    );
}

#[test]
fn a_start_up_panic_reaches_the_parent() {
    let simulation = Simulation::with_manifest(FORWARD);
    let proxy = simulation.proxy(&[]);
    let mut doomed = Process::spawn(
        vestibule("doomed").arg(simulation.dir()).arg(simulation.file("enclaver.yaml")),
    )
    .unwrap();
    assert_eq!(doomed.wait().unwrap().code(), Some(101));
    proxy.wait_for_log("Paths must start with a `/`");
}

#[test]
fn with_no_reader_logs_are_dropped_and_counted_and_block_no_request() {
    let simulation = Simulation::with_manifest(FORWARD);
    let enclave = simulation.enclave("sample");
    assert_eq!(get(enclave.tcp("direct").unwrap(), "/log/5000").unwrap().status, 200);
    simulation
        .proxy(&[])
        .wait_for_metric(r#"enclave_logs_dropped_total{cid="16"}"#, |dropped| dropped > 3000);
}

#[test]
fn a_stalled_reader_of_the_proxys_log_blocks_no_request() {
    let simulation = Simulation::with_manifest(FORWARD);
    let _enclave = simulation.enclave("sample");
    let (_never_read, pipe) = std::io::pipe().unwrap();
    let proxy = Proxy {
        process: Process::start_logging_to(&mut simulation.proxy_command(), Stdio::from(pipe))
            .unwrap(),
    };
    proxy.wait_until_ready(true);
    let mut connection = Connection::open(proxy.plain()).unwrap();
    for _ in 0..50 {
        assert_eq!(connection.get("/log/200").unwrap().status, 200);
    }
}

#[test]
fn with_its_output_stalled_the_proxy_serves_counts_lost_lines_and_stops() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let public = ReservedPort::new().unwrap();
    let admin = ReservedPort::new().unwrap();
    let mut command = vestibule("proxy");
    command.arg("--simulate").arg(simulation.dir());
    command.arg(format!("--forward=tcp:{}=vsock:16:8080", public.address));
    command.arg(format!("--admin={}", admin.address));
    let pipe = StalledPipe::new().unwrap();
    let mut proxy = pipe.spawn(&command).unwrap();
    wait_until("a request to be served", || get(public.address, "/hello-world").is_ok()).unwrap();

    // Each SIGHUP that is handled logs a line.
    let drops_lines = || {
        for _ in 0..100 {
            proxy.signal(Signal::HUP).unwrap();
            get(admin.address, "/healthz").unwrap();
        }
        metric(admin.address, "logs_dropped_total").unwrap() > 0
    };
    wait_until("lost lines to be counted", drops_lines).unwrap();
    assert_eq!(get(public.address, "/hello-world").unwrap().status, 200);
    proxy.signal(Signal::TERM).unwrap();
    assert_eq!(proxy.wait().unwrap().code(), Some(0));
}

#[test]
fn with_its_output_stalled_a_proxy_that_fails_still_exits() {
    let pipe = StalledPipe::new().unwrap();
    let mut proxy = pipe.spawn(&vestibule("proxy")).unwrap();
    assert_eq!(proxy.wait().unwrap().code(), Some(2));
}

#[test]
fn with_its_output_stalled_an_enclave_serves_counts_lost_lines_and_stops() {
    let simulation = Simulation::new();
    let pipe = StalledPipe::new().unwrap();
    let mut enclave = pipe.spawn(&simulation.enclave_command("sample")).unwrap();
    let proxy = simulation.ready_proxy(&[]);
    assert_eq!(get(proxy.plain(), "/log/5000").unwrap().status, 200);
    proxy.wait_for_metric(r#"enclave_logs_dropped_total{cid="16"}"#, |dropped| dropped > 2000);
    enclave.signal(Signal::TERM).unwrap();
    assert_eq!(enclave.wait().unwrap().code(), Some(0));
}

#[test]
fn no_log_holds_a_body_or_a_header() {
    let simulation = Simulation::new();
    let trace = ["--log-level", "trace"];
    let mut enclave = simulation.enclave_with("hello-world", &trace);
    let mut proxy = simulation.ready_proxy(&trace);
    Connection::open(proxy.plain()).unwrap().post("/sha256?secret", b"secret").unwrap();
    for address in [proxy.plain(), proxy.tls()] {
        let mut garbage = Connection::open(address).unwrap();
        garbage.send("secret\0secret\r\nsecret: secret\r\n\r\n").unwrap();
        let _ = garbage.rest();
    }
    for process in [&mut enclave, &mut proxy.process] {
        process.signal(Signal::TERM).unwrap();
        process.wait().unwrap();
        assert!(process.log().contains("draining") && !process.log().contains("secret"));
    }
}

#[test]
fn logs_that_no_proxy_takes_do_not_fail_a_drain() {
    let simulation = Simulation::with_manifest(FORWARD);
    let enclave = simulation.enclave("sample");
    get(enclave.tcp("direct").unwrap(), "/log/1").unwrap();
    let drained = vestibule("proxy").args(["drain", "--simulate"]).arg(simulation.dir()).status();
    assert!(drained.unwrap().success());
}
