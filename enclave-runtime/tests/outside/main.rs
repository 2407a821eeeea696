//! What sets up an enclave refuses to touch any other machine. The lab tests it inside one.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::process::Command;

#[test]
fn init_refuses_to_boot_unless_it_is_process_1() {
    let output = Command::new(env!("CARGO_BIN_EXE_vestibule-init")).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains("not an enclave's process 1"), "{message}");
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn preparing_stops_at_the_missing_device() {
    let message = enclave_runtime::prepare().unwrap_err().to_string();
    assert!(message.contains("not a Nitro enclave"), "{message}");
}
