//! hello-world behind the proxy.

use std::io::ErrorKind::ConnectionReset;
use std::net::Shutdown;

use test_support::client::{Connection, connect_until_closed, get, pattern, sha256};
use test_support::process::wait_for;

use crate::simulation::Simulation;

const BULK: usize = 16 << 20;

#[test]
fn every_path_serves_the_same_bytes_to_many_clients() {
    let (simulation, enclave, links) = Simulation::start("hello-world");
    let raw = simulation.forwarder(16, &[]);
    std::thread::scope(|scope| {
        for address in [links.plain(), raw.plain(), enclave.tcp("direct").unwrap()] {
            for client in 0..8 {
                scope.spawn(move || {
                    let mut connection = Connection::open(address).unwrap();
                    for length in
                        [0, 1, 16_384, 28_672, 114_676, 1_000_003].map(|length| length + client)
                    {
                        assert_eq!(connection.get("/hello-world").unwrap().text(), "hello world");
                        let bytes = connection.get(&format!("/bytes/{length}")).unwrap().body;
                        assert!(bytes == pattern(length));
                        assert_eq!(
                            connection.post("/sha256", &bytes).unwrap().text(),
                            sha256(&bytes)
                        );
                    }
                });
            }
        }
    });
}

#[test]
fn counters_show_that_bulk_toward_vsock_was_spliced() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let upload = pattern(BULK);
    for (route, proxy) in
        [("link", simulation.ready_proxy(&[])), ("raw", simulation.forwarder(16, &[]))]
    {
        let hash = Connection::open(proxy.plain()).unwrap().post("/sha256", &upload).unwrap();
        assert_eq!(hash.text(), sha256(&upload));
        let spliced = proxy
            .metric(&format!(r#"bytes_total{{route="{route}",toward="vsock",method="spliced"}}"#));
        assert!(spliced > BULK as u64 * 9 / 10, "{route}: {spliced}");
    }
}

#[test]
fn a_half_closed_client_gets_a_large_reply_whole() {
    let simulation = Simulation::new();
    let enclave = simulation.enclave("hello-world");
    for proxy in [simulation.ready_proxy(&[]), simulation.forwarder(16, &[])] {
        let mut connection = Connection::open(proxy.plain()).unwrap();
        connection.ask(&format!("/bytes/{BULK}")).unwrap();
        connection.socket().shutdown(Shutdown::Write).unwrap();
        // The client reads only once the reply has piled up behind it.
        connection.socket().peek(&mut [0]).unwrap();
        enclave.wait_until_blocked().unwrap();
        proxy.process.wait_until_blocked().unwrap();
        assert!(connection.reply().unwrap().body == pattern(BULK));
        assert_eq!(connection.rest(), (Vec::new(), Ok(())));
    }
}

#[test]
fn killing_either_side_resets_a_download() {
    for kill_the_proxy in [true, false] {
        let (_simulation, enclave, proxy) = Simulation::start("hello-world");
        let mut connection = Connection::open(proxy.plain()).unwrap();
        connection.ask("/bytes/100000000000").unwrap();
        connection.head().unwrap();
        if kill_the_proxy {
            drop(proxy)
        } else {
            drop(enclave)
        }
        let (received, ending) = connection.rest();
        assert_eq!(ending, Err(ConnectionReset));
        assert!(received == pattern(received.len()));
    }
}

#[test]
fn either_side_may_start_first_and_links_come_back_after_a_restart() {
    let simulation = Simulation::new();
    let proxy = simulation.proxy(&[]);
    // A client waits only seconds for a link, and a busy machine may need another try.
    let restart = || {
        proxy.wait_until_ready(false);
        assert_eq!(proxy.admin("/healthz").status, 200);
        let mut early = Connection::open(proxy.plain()).ok()?;
        let _enclave = simulation.enclave("hello-world");
        proxy.wait_until_ready(true);
        early.get("/hello-world").ok()
    };
    for _ in 0..3 {
        let reply = wait_for("a reply to a client that came before the enclave", restart).unwrap();
        assert_eq!(reply.text(), "hello world");
    }
}

#[test]
fn with_no_enclave_a_client_is_reset() {
    let simulation = Simulation::new();
    for proxy in [simulation.proxy(&[]), simulation.forwarder(16, &[])] {
        assert_eq!(connect_until_closed(proxy.plain()), Err(ConnectionReset));
    }
}

#[test]
fn a_bad_nonce_gets_a_400_that_says_why() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    let nonce = |bytes| format!("?nonce={}", "ab".repeat(bytes));
    for (query, why) in [
        (String::new(), "missing"),
        ("?nonce=xyz".into(), "malformed"),
        (nonce(15), "short"),
        (nonce(513), "long"),
    ] {
        let reply = get(proxy.plain(), &format!("/attestation{query}")).unwrap();
        assert!(reply.status == 400 && reply.text().contains(why), "{why}: {}", reply.text());
    }
    for bytes in [16, 512] {
        let reply = get(proxy.plain(), &format!("/attestation{}", nonce(bytes))).unwrap();
        assert!(reply.status == 200 && reply.head.contains("content-type: application/cbor"));
    }
}
