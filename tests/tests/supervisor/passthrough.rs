//! Ingress that reaches the program as bytes.

use std::io::ErrorKind::ConnectionReset;
use std::os::unix::net::UnixListener;

use test_support::client::{Connection, connect_until_closed, pattern, sha256};
use test_support::process::Signal;

use crate::testbed::{Testbed, accept, answer_bulk, check_bulk, expect, local, request_head};

#[test]
#[ignore = "needs namespaces"]
fn bulk_and_half_closes_pass_to_each_kind_of_target() {
    let testbed = Testbed::new(
        "ingress:
          - {listen_port: 80, tls: passthrough}
          - {listen_port: 81, forward_to: 3000, tls: passthrough}
          - {listen_port: 82, forward_to: 'unix:app.sock', tls: passthrough}",
    );
    let enclave = testbed.enclave();
    let same = enclave.listen(80);
    let other = enclave.listen(3000);
    let unix = UnixListener::bind(testbed.file("app.sock")).unwrap();
    let _proxy = testbed.ready_proxy();
    let open = |port| Connection::open(local(port)).unwrap();
    check_bulk(open(80), || answer_bulk(accept(&same).socket()));
    check_bulk(open(81), || answer_bulk(accept(&other).socket()));
    check_bulk(open(82), || answer_bulk(unix.accept().unwrap().0));
}

#[test]
#[ignore = "needs namespaces"]
fn the_program_may_speak_first_and_resets_pass_both_ways() {
    let testbed = Testbed::new(
        "ingress: [{listen_port: 25, tls: passthrough}, {listen_port: 26, tls: passthrough}]",
    );
    let (listener, _enclave, _proxy) = testbed.serve(25);
    for program_aborts in [true, false] {
        let mut client = Connection::open(local(25)).unwrap();
        let server = accept(&listener);
        server.send("220 hello").unwrap();
        expect(&mut client, "220 hello");
        let (aborter, mut other) = if program_aborts { (server, client) } else { (client, server) };
        aborter.abort();
        assert_eq!(other.rest().1, Err(ConnectionReset));
    }
    assert_eq!(connect_until_closed(local(26)), Err(ConnectionReset));
}

#[test]
#[ignore = "needs namespaces"]
fn a_reply_that_is_on_its_way_when_the_program_ends_still_arrives() {
    let testbed = Testbed::new("ingress: [{listen_port: 80, tls: passthrough}]");
    let mut enclave = testbed.enclave();
    let listener = enclave.listen(80);
    let proxy = testbed.ready_proxy();
    let mut client = Connection::open(local(80)).unwrap();
    let reply = pattern(1 << 20);
    accept(&listener).send(&reply).unwrap();
    enclave.process.signal(Signal::USR1).unwrap();
    proxy.wait_until_ready(false);
    assert!(client.rest() == (reply, Ok(())));
    drop(client);
    enclave.process.wait().unwrap();
}

#[test]
#[ignore = "needs namespaces, openssl and curl"]
fn tls_ends_with_the_manifests_files_or_those_in_enclavers_folder() {
    let testbed = Testbed::new(
        "ingress: [{listen_port: 443, tls: {key_file: key.pem, cert_file: cert.pem}}]",
    );
    let certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost \
                   -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
    // The second folder exists only in this test's own mounts.
    let enclavers = "mkdir upper work
                     mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work etc /etc";
    for (set_up, folder) in [("", "."), (enclavers, "/etc/enclaver/tls/server/443")] {
        testbed.shell(&format!("{set_up}\nmkdir -p {folder}; cd {folder}; {certify}"));
        let (listener, _enclave, _proxy) = testbed.serve(443);
        let body = pattern(3_000_000);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut client = accept(&listener);
                assert!(request_head(&mut client).starts_with("get /attestation http/1.1"));
                client.send([b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat()).unwrap();
            });
            let curl =
                format!("curl -fsS --cacert {folder}/cert.pem https://localhost/attestation");
            assert!(
                testbed.shell(&format!("{curl} -o body; sha256sum body")).contains(&sha256(&body))
            );
        });
    }
}
