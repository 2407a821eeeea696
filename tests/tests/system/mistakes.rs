//! What people get wrong, and what they are told.

use std::net::TcpListener;
use std::process::Command;

use crate::clients::attested_get;
use crate::common::vestibule;
use crate::simulation::Simulation;

/// Checks that the command exits with 2 and a message that has each of `words`.
fn refused(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert!(output.stdout.is_empty() && !message.contains("panicked"), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

#[test]
fn a_bad_address_is_named() {
    for (route, words) in [
        ("8443", ["8443", "LISTEN=TARGET"]),
        ("tcp:127.0.0.1:0=16:8443", ["16:8443", "vsock:CID:PORT"]),
        ("tcp:127.0.0.1:99999=unix:x", ["99999", "65535"]),
        ("unix:x=unix:x", ["unix:x", "itself"]),
    ] {
        refused(vestibule("proxy").args(["--simulate", "unused", "--forward", route]), &words);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let simulation = Simulation::new();
    let publish = format!("{}:8443", address.port());
    refused(
        simulation.proxy_command().args(["--publish", &publish]),
        &[&address.to_string(), "in use"],
    );
}

#[test]
fn a_second_enclave_on_one_cid_is_refused_and_harms_nothing() {
    let (simulation, _first, proxy) = Simulation::start("sample");
    refused(
        vestibule("hello-world").arg("--simulate").arg(simulation.dir()),
        &["vsock:16:", "in use"],
    );
    assert!(attested_get(simulation.dir(), proxy.tls(), "/whoami").starts_with("HTTP/1.1 200"));
}

#[test]
fn nothing_falls_back_to_simulation() {
    refused(&mut vestibule("hello-world"), &["/dev/nsm"]);
    refused(&mut vestibule("proxy"), &["--cid", "--simulate"]);
    refused(vestibule("hello-world").args(["--lab", "unused"]), &["cargo xtask lab"]);
}

#[test]
fn a_wrong_manifest_is_named_by_file_line_and_key() {
    let simulation = Simulation::with_manifest("  - listen_prot: 1\n");
    let words = ["enclaver.yaml:6", "listen_prot"];
    refused(&mut simulation.proxy_command(), &words);
    refused(&mut simulation.enclave_command("hello-world"), &words);
    refused(vestibule("proxy").arg("check").arg(simulation.file("enclaver.yaml")), &words);
}

#[test]
fn an_endless_file_in_a_simulations_folder_is_named_with_the_limit() {
    let simulation = Simulation::new();
    for name in ["root.key", "root.pem", "instance-id"] {
        std::os::unix::fs::symlink("/dev/zero", simulation.file(name)).unwrap();
    }
    refused(&mut simulation.enclave_command("hello-world"), &["root.key", "over 1 MiB"]);
    let program = format!("{{name: a, accept: [{{PCR0: {}}}]}}", "ab".repeat(48));
    for (programs, name) in [("", "instance-id"), (&program, "root.pem")] {
        simulation.write("gateway.yaml", &format!("programs: [{programs}]"));
        let mut command = simulation.proxy_command();
        command.arg("--gateway").arg(simulation.file("gateway.yaml"));
        refused(&mut command, &[name, "over 1 MiB"]);
    }
}

#[test]
fn a_port_that_the_manifest_lacks_is_named() {
    let simulation = Simulation::new();
    refused(simulation.proxy_command().args(["--publish", "0:81"]), &["81", "8443"]);
    refused(simulation.enclave_command("hello-world").args(["--plain", "81"]), &["81", "8443"]);
}

#[test]
fn check_answers_with_its_exit_status() {
    let simulation = Simulation::with_manifest("egress:\n  allow: ['*.example.com:443']\n");
    let check = |args: &[&str]| {
        let mut command = vestibule("proxy");
        command.arg("check").arg(simulation.file("enclaver.yaml")).args(args);
        command.output().unwrap().status.code()
    };
    assert_eq!(check(&[]), Some(0));
    assert_eq!(check(&["--egress", "a.example.com:443"]), Some(0));
    assert_eq!(check(&["--egress", "a.example.com:80"]), Some(1));
    assert_eq!(check(&["--egress", "a.example.com"]), Some(2));
}
