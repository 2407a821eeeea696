//! KMS in simulation, against mocks on loopback.
//!
//! The tests are in the Python files here, since they are built on boto3 and botocore.

use std::env;
use std::process::Command;

fn run(module: &str) {
    let python = env::var_os("VESTIBULE_TEST_PYTHON").unwrap_or("python3".into());
    let mut command = Command::new(python);
    command.args(["-B", "-m", "unittest", module]);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kms"));
    command.env("TEST_BINARY", env!("CARGO_BIN_EXE_subject"));
    if let Err(error) = test_support::process::output(&mut command) {
        panic!("{error}");
    }
}

#[test]
#[ignore = "needs openssl, and Python with boto3, cbor2 and cryptography"]
fn boto3_works_through_the_proxy() {
    run("test_proxy");
}

#[test]
#[ignore = "needs openssl, and Python with boto3, cbor2 and cryptography"]
fn boto3_cannot_use_a_key_that_the_parent_chose() {
    run("test_keys");
}

#[test]
#[ignore = "needs openssl, and Python with boto3, cbor2 and cryptography"]
fn boto3_outlasts_credentials_and_is_told_of_a_wrong_set_up() {
    run("test_set_up");
}

#[test]
#[ignore = "needs openssl, unshare, and Python with boto3, cbor2 and cryptography"]
fn boto3_agrees_with_the_rust_api_and_the_key_policy() {
    run("test_api");
}

#[test]
#[ignore = "needs namespaces, openssl, and Python with boto3, cbor2 and cryptography"]
fn secrets_open_only_under_their_name_their_settings_and_a_listed_key() {
    run("test_secrets");
}

#[test]
#[ignore = "needs openssl, and Python with boto3, cbor2 and cryptography"]
fn credentials_come_from_the_proxys_environment_before_the_metadata_service() {
    run("test_sources");
}
