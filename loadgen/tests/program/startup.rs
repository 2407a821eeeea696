//! `startup`: the clock runs from the launch until an attested reply.

use serde_json::Value;

use crate::program::{number, run, run_with};
use crate::servers::{Enclave, free_port};

fn phases(json: &Value) -> impl Iterator<Item = (&str, f64)> {
    let phases = json["phases"].as_array().unwrap().iter();
    phases.map(|phase| (phase["name"].as_str().unwrap(), number(&phase["samples_us"][0])))
}

#[test]
fn the_phases_of_its_own_stack_add_up_to_the_total() {
    let json = run("startup -n 2").succeeded().json("vestibule-startup.json");
    let names = "enclave ready, proxy ready, server up, connection, TLS handshake, document, verification, first reply";
    assert_eq!(phases(&json).map(|phase| phase.0).collect::<Vec<_>>().join(", "), names);
    let total = number(&json["total"]["samples_us"][0]);
    assert!((phases(&json).map(|phase| phase.1).sum::<f64>() - total).abs() < 1.0);
    assert_eq!(json["total"]["samples_us"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs socat"]
fn a_command_is_timed_until_its_server_attests_and_only_then() {
    let enclave = Enclave::start();
    let other = Enclave::start();
    let port = free_port();
    let listen = format!("TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork");
    let command = format!("sleep 0.3; socat {listen} {}", enclave.socket(8443));
    let startup = |policy: String, command: &str| {
        let args = format!("startup https://127.0.0.1:{port}/hello-world -n 2 {policy}");
        run_with(&args, &["--command", command])
    };
    let json = startup(enclave.policy(), &command).succeeded().json("vestibule-startup.json");
    assert!(number(&json["total"]["min_us"]) > 300_000.0, "{json}");
    assert_eq!(json["environment"]["kind"], "simulated");
    startup(other.policy(), &command).failed(1, "root");
    startup(enclave.policy(), "exit 7").failed(1, "the command failed");
}
