//! Starting and stopping a runtime in this process.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::Write;
use std::net::TcpStream;

use enclave_runtime::{Entrance, Manifest};

#[test]
fn preparing_stops_at_the_missing_device() {
    let message = enclave_runtime::prepare().unwrap_err().to_string();
    assert!(message.contains("not a Nitro enclave"), "{message}");
}

#[tokio::test]
async fn dropping_a_server_does_not_make_its_executor_wait_for_the_parent() {
    let dir = tempfile::tempdir().unwrap();
    let text = "{version: v1, name: a, ingress: [{listen_port: 1}], logs: {forward: true}}";
    let builder = enclave_runtime::builder().manifest(Manifest::parse(text, "test").unwrap());
    let builder = builder.simulate(dir.path()).direct(([127, 0, 0, 1], 0).into());
    let server = builder.start(axum::Router::new()).unwrap();
    let (_, direct) = server.entrances().iter().find(|(it, _)| *it == Entrance::Direct).unwrap();
    let direct = direct.to_string().replace("tcp:", "");
    writeln!(enclave_runtime::log_writer(), "no parent takes this").unwrap();

    drop(server);
    // The workers are still there, waiting for a parent, and so the drop has not waited.
    TcpStream::connect(&direct).unwrap();
    while TcpStream::connect(&direct).is_ok() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}
