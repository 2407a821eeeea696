//! Starting and stopping a runtime in this process.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use enclave_runtime::{Entrance, Manifest};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n";

#[test]
fn outside_an_enclave_preparing_does_nothing_and_booting_stops_at_the_missing_device() {
    enclave_runtime::prepare().unwrap();
    let message = enclave_runtime::builder().boot::<axum::Router>().unwrap_err().to_string();
    assert!(message.contains("not a Nitro enclave"), "{message}");
}

#[tokio::test]
async fn dropping_a_server_cuts_its_clients_and_leaves_the_wait_for_the_parent_to_a_thread() {
    let dir = tempfile::tempdir().unwrap();
    let text = "{version: v1, name: a, ingress: [{listen_port: 1}], logs: {forward: true}}";
    let builder = enclave_runtime::builder().manifest(Manifest::parse(text, "test").unwrap());
    let builder = builder.simulate(dir.path()).direct(([127, 0, 0, 1], 0).into());
    let server = builder.start(axum::Router::new()).unwrap();
    let (_, direct) = server.entrances().iter().find(|(it, _)| *it == Entrance::Direct).unwrap();
    let direct = direct.to_string().replace("tcp:", "");
    writeln!(enclave_runtime::log_writer(), "no parent takes this").unwrap();

    let mut open = TcpStream::connect(&direct).unwrap();
    open.write_all(REQUEST).unwrap();
    open.read_exact(&mut [0]).unwrap();

    drop(server);
    // A parent can still link, so the drop has not waited for one.
    let link = || UnixStream::connect(dir.path().join("16-17010.sock"));
    link().unwrap();
    let late = TcpStream::connect(&direct).and_then(|mut late| {
        late.write_all(REQUEST)?;
        late.read_exact(&mut [0])
    });
    assert!(late.is_err(), "a new client was served");
    assert!(open.read_to_end(&mut Vec::new()).is_err(), "an open client was not reset");
    while link().is_ok() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}
