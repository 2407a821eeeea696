//! Settings, from the proxy's file to an embedded app and its documents.

use std::fs;
use std::process::Command;

use test_support::process::Process;

use crate::common::{Proxy, vestibule};
use crate::simulation::Simulation;

fn declaring(more: &str) -> Simulation {
    let simulation = Simulation::with_manifest(&format!("settings: [REGION]\n{more}"));
    simulation.write("east.env", "REGION=east");
    simulation.write("west.env", "REGION=west");
    simulation
}

fn settings(simulation: &Simulation, name: &str) -> String {
    format!("--settings={}", simulation.file(name).display())
}

/// It says `ready` only once it has its settings.
fn enclave(simulation: &Simulation) -> Process {
    Process::spawn(&mut simulation.enclave_command("hello-world")).unwrap()
}

/// A proxy that knows no manifest, and so checks nothing.
fn blind_proxy(simulation: &Simulation) -> Command {
    let mut command = vestibule("proxy");
    command.args(["--publish=0:8443", "--admin=127.0.0.1:0", "--simulate"]).arg(simulation.dir());
    command
}

fn verify(simulation: &Simulation, proxy: &Proxy, policy: &str) -> (Option<i32>, String) {
    simulation.write("mine.yaml", policy);
    let mut command = vestibule("attest");
    command.args(["verify", "--allow-simulated", &format!("https://{}", proxy.tls()), "--policy"]);
    let output = command.arg(simulation.file("mine.yaml")).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

fn policy_text(simulation: &Simulation) -> String {
    fs::read_to_string(simulation.file("policy.yaml")).unwrap()
}

#[test]
fn an_enclave_waits_for_its_settings_and_a_second_proxy_cannot_change_them() {
    let simulation = declaring("");
    let _enclave = enclave(&simulation);
    let without = Proxy::start(&mut blind_proxy(&simulation));
    without.wait_for_log("give the proxy --settings");
    assert!(!without.is_ready());
    let image_alone = policy_text(&simulation);

    let first = simulation.ready_proxy(&[&settings(&simulation, "east.env")]);
    let east = policy_text(&simulation);
    let second = simulation.ready_proxy(&[&settings(&simulation, "west.env")]);
    second.wait_for_log("settings are ignored");
    without.wait_until_ready(true);
    for proxy in [&first, &second] {
        assert_eq!(verify(&simulation, proxy, &east).0, Some(0));
        let (status, refusal) = verify(&simulation, proxy, &image_alone);
        assert!(status == Some(1) && refusal.contains("refused (settings)"), "{refusal}");
    }
    assert!(!first.process.log().contains("ignored") && !first.process.log().contains("has ended"));
}

#[test]
fn a_wrong_name_stops_the_proxy_and_would_stop_the_enclave() {
    let simulation = declaring("");
    simulation.write("bad.env", "LD_PRELOAD=/tmp/hook.so");
    let flag = settings(&simulation, "bad.env");
    for (flags, evidence) in [(&[&flag][..], "do not declare LD_PRELOAD"), (&[], "--settings FILE")]
    {
        let output = simulation.proxy_command().args(flags).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(error.contains(evidence) && error.contains("no value for REGION"), "{error}");
    }

    let proxy = Proxy::start(blind_proxy(&simulation).arg(flag));
    assert_eq!(enclave(&simulation).wait().unwrap().code(), Some(2));
    proxy.wait_for_log("do not declare LD_PRELOAD; the settings have no value for REGION");
}

#[test]
fn a_gateway_serves_the_enclave_only_under_a_policy_that_covers_its_settings() {
    let simulation = declaring("");
    let _enclave = enclave(&simulation);
    Proxy::start(&mut blind_proxy(&simulation)).wait_for_log("waits for its settings");
    let image_alone = policy_text(&simulation);
    simulation.write("gateway.yaml", "programs: [{name: app, policy: app.yaml}]");
    let gateway = format!("--gateway={}", simulation.file("gateway.yaml").display());
    let start = |policy: &str| {
        simulation.write("app.yaml", policy);
        simulation.proxy(&[&gateway, &settings(&simulation, "east.env")])
    };
    let refusing = start(&image_alone);
    refusing.wait_for_log("the policy does not pin them");
    assert!(!refusing.is_ready());
    start(&policy_text(&simulation)).wait_until_ready(true);
    start(&format!("{image_alone}settings: any")).wait_until_ready(true);
}
