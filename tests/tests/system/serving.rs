//! hello-world behind the proxy.

use std::io::ErrorKind::ConnectionReset;
use std::net::Shutdown;
use std::time::Duration;

use crate::stack::Simulation;
use test_support::client::{Connection, fate, get, pattern, sha256};

const BULK: usize = 16 << 20;

#[test]
fn every_path_serves_the_same_bytes_to_many_clients() {
    let simulation = Simulation::new();
    let (enclave, links, raw) =
        (simulation.enclave("hello-world"), simulation.proxy(), simulation.forwarder());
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
    for (route, proxy) in [("link", simulation.proxy()), ("raw", simulation.forwarder())] {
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
    let _enclave = simulation.enclave("hello-world");
    for proxy in [simulation.proxy(), simulation.forwarder()] {
        let mut connection = Connection::open(proxy.plain()).unwrap();
        connection.ask(&format!("/bytes/{BULK}")).unwrap();
        connection.socket().shutdown(Shutdown::Write).unwrap();
        std::thread::sleep(Duration::from_millis(300));
        assert!(connection.reply().unwrap().body == pattern(BULK));
        assert_eq!(connection.rest(), (Vec::new(), Ok(())));
    }
}

#[test]
fn killing_either_side_resets_a_download() {
    for kill_the_proxy in [true, false] {
        let simulation = Simulation::new();
        let (enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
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
    let proxy = simulation.proxy();
    for _ in 0..3 {
        proxy.wait_until_ready(false);
        assert_eq!(proxy.admin("/healthz").status, 200);
        let _enclave = simulation.enclave("hello-world");
        assert_eq!(get(proxy.plain(), "/hello-world").unwrap().text(), "hello world");
        proxy.wait_until_ready(true);
    }
}

#[test]
fn with_no_enclave_a_client_is_reset() {
    let simulation = Simulation::new();
    for proxy in [simulation.proxy(), simulation.forwarder()] {
        assert_eq!(fate(proxy.plain()), Err(ConnectionReset));
    }
}

#[test]
fn a_bad_nonce_gets_a_400_that_says_why() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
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
