//! Each limit and time-out, and that real services stay below them.

use std::io::ErrorKind::ConnectionReset;
use std::net::Shutdown;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use test_support::process::{Process, wait_for};

use crate::apps::{attested_get, open_websocket};
use crate::stack::{Proxy, Simulation};
use test_support::client::{Connection, fate, get, pattern, sha256};

fn served(proxy: &Proxy, path: &str) -> Connection {
    let mut connection = Connection::open(proxy.plain()).unwrap();
    assert_eq!(connection.get(path).unwrap().status, 200);
    connection
}

fn limit_descriptors(process: &Process, limit: usize) {
    let pid = Pid::from_raw(process.id().try_into().unwrap());
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(limit as u64), maximum }).unwrap();
}

#[test]
fn past_the_proxys_connection_limit_a_client_is_reset_and_counted() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let proxy = Proxy::start(simulation.proxy_command().args(["--max-connections", "5"]));
    let mut held: Vec<_> = (0..5).map(|_| served(&proxy, "/hello-world")).collect();
    assert_eq!(fate(proxy.plain()), Err(ConnectionReset));
    assert_eq!(proxy.errors("proxy", "connection_limit"), 1);
    held.pop();
    proxy.wait_for_metric("connections_open", |open| open == 4);
    served(&proxy, "/hello-world");
}

#[test]
fn past_the_enclaves_connection_limit_a_client_is_reset_and_counted() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("strict"), simulation.proxy());
    let _held: Vec<_> = (0..20).map(|_| open_websocket(proxy.plain())).collect();
    assert_eq!(get(proxy.plain(), "/whoami").unwrap_err().kind(), ConnectionReset);
    // A proxy that arrives now can still see the enclave.
    simulation
        .proxy()
        .wait_for_metric(r#"enclave_connections_refused_total{cid="16"}"#, |refused| refused == 1);
}

#[test]
fn a_full_enclave_is_passed_over_while_another_has_room() {
    let simulation = Simulation::new();
    let (_small, _large) = (
        simulation.enclave("strict"),
        Process::start(simulation.enclave_command("sample").args(["--cid", "17"])).unwrap(),
    );
    let proxy = Proxy::start(simulation.proxy_command().args(["--cid", "16", "--cid", "17"]));
    [16, 17].into_iter().for_each(|cid| crate::health::wait_for_links(&proxy, cid));
    // The enclaves take turns, so these fill the small one exactly.
    let mut held: Vec<_> = (0..40).map(|_| open_websocket(proxy.plain())).collect();
    proxy.wait_for_metric(r#"enclave_connections_open{cid="16"}"#, |open| open == 20);
    held.extend((0..40).map(|_| open_websocket(proxy.plain())));
    assert_eq!(proxy.metric(r#"enclave_connections_refused_total{cid="16"}"#), 0);
}

#[test]
fn an_oversized_head_gets_a_431() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    for (size, status) in [(60_000, 200), (200_000, 431)] {
        let mut connection = Connection::open(proxy.plain()).unwrap();
        connection
            .send(format!(
                "GET /hello-world HTTP/1.1\r\nhost: test\r\ncookie: {}\r\n\r\n",
                "x".repeat(size)
            ))
            .unwrap();
        assert_eq!(connection.head().unwrap().status, status);
    }
}

#[test]
fn stalled_handshakes_and_slow_heads_time_out_and_delay_nobody() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("strict"), simulation.proxy());
    let mut stalled =
        [Connection::open(proxy.tls()).unwrap(), Connection::open(proxy.tls()).unwrap()];
    stalled[0].send(b"\x16\x03\x01\x02\x00\x01").unwrap();
    assert!(attested_get(simulation.dir(), proxy.tls(), "/whoami").starts_with("HTTP/1.1 200"));

    let slow = served(&proxy, "/whoami");
    slow.send("GET /whoami HTTP/1.1\r\nx: ").unwrap();
    wait_for("the slow head to be cut", || slow.send("x").err()).unwrap();
    for connection in &mut stalled {
        assert_eq!(connection.rest().1, Err(ConnectionReset));
    }
    proxy.wait_for_metric(r#"enclave_connections_timed_out_total{cid="16"}"#, |count| count == 3);
}

#[test]
fn a_quiet_connection_is_closed_cleanly_while_long_polls_and_websockets_go_on() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("strict"), simulation.proxy());
    let (mut quiet, mut websocket) = (served(&proxy, "/whoami"), open_websocket(proxy.plain()));
    assert_eq!(get(proxy.plain(), "/sleep/4000").unwrap().text(), "awake");
    assert_eq!(quiet.rest(), (Vec::new(), Ok(())));

    websocket.send([0x81, 0x81, 0, 0, 0, 0, b'x']).unwrap();
    assert_eq!(websocket.rest(), (vec![0x81, 1, b'x'], Err(ConnectionReset)));
    // Only the idle time-out ended it.
    proxy.wait_for_metric(r#"enclave_connections_timed_out_total{cid="16"}"#, |count| count == 1);
}

#[test]
fn the_proxy_reaps_idle_and_silent_half_closed_connections() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("sample");
    let proxy = Proxy::start(simulation.proxy_command().args(["--idle-timeout", "1s"]));
    assert_eq!(open_websocket(proxy.plain()).rest().1, Err(ConnectionReset));
    assert_eq!(proxy.errors("client", "idle"), 1);

    let proxy = Proxy::start(simulation.proxy_command().args(["--half-closed-timeout", "500ms"]));
    let mut connection = Connection::open(proxy.plain()).unwrap();
    connection.ask("/sleep/1000000").unwrap();
    connection.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(connection.rest().1, Err(ConnectionReset));
    assert_eq!(proxy.errors("target", "idle"), 1);
}

#[test]
fn the_proxy_raises_its_own_descriptor_limit() {
    let simulation = Simulation::new();
    let command = simulation.proxy_command();
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", r#"ulimit -Sn 64 && exec "$0" "$@""#])
        .arg(command.get_program())
        .args(command.get_args());
    let (_enclave, proxy) = (simulation.enclave("hello-world"), Proxy::start(&mut shell));
    let _held: Vec<_> = (0..200).map(|_| served(&proxy, "/hello-world")).collect();
    assert_eq!(proxy.metric("connections_open"), 200);
}

#[test]
fn accepting_survives_running_out_of_descriptors_without_spinning() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    served(&proxy, "/hello-world");
    limit_descriptors(&proxy.process, 3);
    let mut waiting = Connection::open(proxy.plain()).unwrap();
    proxy.wait_for_log("cannot accept");
    let before = proxy.process.cpu_time().unwrap();
    std::thread::sleep(Duration::from_secs(1));
    assert!(proxy.process.cpu_time().unwrap() - before < Duration::from_millis(100));
    limit_descriptors(&proxy.process, 1024);
    assert_eq!(waiting.get("/hello-world").unwrap().status, 200);
}

#[test]
fn with_pipes_refused_uploads_are_copied() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    let held: Vec<_> = (0..500).map(|_| served(&proxy, "/hello-world")).collect();
    limit_descriptors(&proxy.process, 3);
    let upload = pattern(100_000);
    for mut connection in held {
        assert_eq!(connection.post("/sha256", &upload).unwrap().text(), sha256(&upload));
    }
    limit_descriptors(&proxy.process, 1024);
    assert_eq!(proxy.metric(r#"bytes_total{route="link",toward="vsock",method="spliced"}"#), 0);
}

#[test]
fn aborted_connections_leave_nothing_behind() {
    let simulation = Simulation::new();
    let enclave = simulation.enclave("hello-world");
    let (links, raw) = (simulation.proxy(), simulation.forwarder());
    links.wait_until_ready(true);
    let descriptors =
        || [&enclave, &links.process, &raw.process].map(|process| process.descriptors().unwrap());
    let baseline = descriptors();
    for round in 0..1000 {
        for address in [links.plain(), links.tls(), raw.plain()] {
            let mut connection = Connection::open(address).unwrap();
            if round % 10 == 0 && address != links.tls() {
                connection.ask("/bytes/10000000").unwrap();
                connection.head().unwrap();
            }
            connection.abort();
        }
    }
    links.wait_for_metric("connections_total", |count| count == 2000);
    for (proxy, series) in [
        (&links, "connections_open"),
        (&raw, "connections_open"),
        (&links, r#"enclave_connections_open{cid="16"}"#),
    ] {
        proxy.wait_for_metric(series, |open| open == 0);
    }
    let is_back =
        || descriptors().iter().zip(baseline).all(|(&now, before)| now <= before).then_some(());
    wait_for("descriptors to return to their baseline", is_back).unwrap();
}

#[test]
fn a_flood_of_attestations_is_bounded_and_each_caller_gets_its_own_nonce() {
    let simulation = Simulation::new();
    let (_enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    let mut callers: Vec<_> =
        (0..2000u128).map(|nonce| (nonce, served(&proxy, "/hello-world"))).collect();
    for (nonce, connection) in &callers {
        connection.ask(&format!("/attestation?nonce={nonce:032x}")).unwrap();
    }
    served(&proxy, "/hello-world");
    let mut refused = 0;
    for (nonce, connection) in &mut callers {
        let reply = connection.reply().unwrap();
        if reply.status == 503 {
            assert!(reply.head.contains("retry-after: "));
            refused += 1;
        } else {
            let document = vestibule_attest::Document::parse_unverified(&reply.body).unwrap();
            assert_eq!(document.nonce(), Some(&nonce.to_be_bytes()[..]));
        }
    }
    assert!(refused > 0 && refused < callers.len());
}
