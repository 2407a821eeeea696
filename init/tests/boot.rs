//! Init refuses to touch a machine that is no enclave. The lab tests it inside one.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::process::Command;

#[test]
fn init_refuses_to_boot_unless_it_is_process_1() {
    let output = Command::new(env!("CARGO_BIN_EXE_vestibule-init")).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains("not an enclave's process 1"), "{message}");
    assert_eq!(output.status.code(), Some(2));
}
