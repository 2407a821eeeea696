//! The parent learns why an enclave has failed to start.

use std::process::Command;

use test_support::process::Process;

use crate::common::vestibule;
use crate::simulation::Simulation;

const FORWARD: &str = "logs: {forward: true}\n";
const WAITING: &str = "to tell a proxy why";

fn early(simulation: &Simulation, how: &str) -> Process {
    let mut command = vestibule("early");
    Process::spawn(command.arg(simulation.dir()).arg(simulation.file("enclaver.yaml")).arg(how))
        .unwrap()
}

/// These fail before the supervisor needs namespaces.
fn supervisor(simulation: &Simulation, more: &str, args: &[&str]) -> Command {
    let manifest = format!(
        "{{version: v1, name: a, ingress: [{{listen_port: 1, tls: passthrough}}], {more}}}"
    );
    simulation.write("supervised.yaml", &manifest);
    let mut command = vestibule("init");
    command.args(["--simulate=.", "--manifest=supervised.yaml"]).args(args);
    command.current_dir(simulation.dir());
    command
}

#[test]
fn a_proxy_that_comes_late_hears_of_a_panic_before_the_boot_or_an_end_after_it() {
    for (how, status, evidence) in
        [("panic", 101, "swordfish"), ("return", 1, "ended before it served")]
    {
        let simulation = Simulation::with_manifest(FORWARD);
        let mut enclave = early(&simulation, how);
        enclave.wait_for_log(WAITING).unwrap();
        let proxy = simulation.proxy(&[]);
        proxy.wait_for_log(evidence);
        assert_eq!(enclave.wait().unwrap().code(), Some(status));
    }
}

#[test]
fn without_forwarding_the_parent_hears_of_a_panic_and_not_its_words() {
    let simulation = Simulation::new();
    let proxy = simulation.proxy(&[]);
    early(&simulation, "panic").wait().unwrap();
    let log = proxy.wait_for_log("the app has panicked during its start");
    assert!(log.contains("forward: true") && !log.contains("swordfish"), "{log}");
}

#[test]
fn the_supervisors_own_errors_are_told_with_or_without_forwarding() {
    let simulation = Simulation::new();
    let proxy = simulation.proxy(&[]);
    for (more, args, evidence) in [
        (FORWARD, &["--", "no-such-program"][..], "is not on the PATH"),
        ("", &["--chdir=/no/such", "--", "true"], "cannot start in"),
        ("typo: 1", &["--", "true"], "unknown key `typo`"),
    ] {
        assert_eq!(supervisor(&simulation, more, args).output().unwrap().status.code(), Some(2));
        proxy.wait_for_log(evidence);
    }
}

#[test]
fn a_gateway_hears_why_an_enclave_cannot_attest_and_a_signal_ends_the_wait_for_a_proxy() {
    let simulation = Simulation::with_manifest(FORWARD);
    let mut unheard = early(&simulation, "panic");
    unheard.wait_for_log(WAITING).unwrap();
    unheard.signal(test_support::process::Signal::INT).unwrap();
    unheard.wait().unwrap();

    simulation.write("gateway.yaml", "{instance: i-0, programs: []}");
    let proxy =
        simulation.proxy(&[&format!("--gateway={}", simulation.file("gateway.yaml").display())]);
    let _enclave = early(&simulation, "panic");
    assert!(proxy.wait_for_log("it failed to start").contains("swordfish"));
}
