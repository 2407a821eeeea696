//! Each limit and time-out, and that real services stay below them.

use std::io::ErrorKind::{ConnectionReset, WouldBlock};
use std::net::Shutdown;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use test_support::client::{Connection, connect_until_closed, get, pattern, sha256};
use test_support::process::{Process, shell, wait_for, wait_until};

use crate::clients::{WEBSOCKET_UPGRADE, attested_get, open_websocket, served};
use crate::common::Proxy;
use crate::simulation::Simulation;

/// The `strict` app's limits on connections and on idleness.
const STRICT_CONNECTIONS: usize = 20;
const STRICT_IDLE_TIMEOUT: Duration = Duration::from_secs(6);

const PARTIAL_HELLO: &[u8] = b"\x16\x03\x01\x02\x00\x01";

/// Takes all of a `strict` enclave's connections. Pipelined requests keep each from timing out.
fn fill(proxy: &Proxy) -> Vec<Connection> {
    let requests = "GET /sleep/500 HTTP/1.1\r\nhost: test\r\n\r\n".repeat(300);
    let open = |_| {
        let connection = Connection::open(proxy.plain()).unwrap();
        connection.send(&requests).unwrap();
        connection
    };
    let mut held: Vec<_> = (0..STRICT_CONNECTIONS).map(open).collect();
    held.iter_mut().for_each(|connection| assert_eq!(connection.reply().unwrap().status, 200));
    held
}

fn limit_descriptors(process: &Process, limit: u64) {
    let limit = Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) };
    prlimit(Some(process.pid()), Resource::Nofile, limit).unwrap();
}

/// `command`, after `ulimit` with these arguments.
fn under_ulimit(arguments: &str, command: &Command) -> Command {
    let mut shell = shell(&format!(r#"ulimit {arguments} && exec "$0" "$@""#));
    shell.arg(command.get_program()).args(command.get_args());
    shell
}

#[test]
fn past_the_proxys_connection_limit_a_client_is_reset_and_counted() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let proxy = simulation.ready_proxy(&["--max-connections", "5"]);
    let mut held: Vec<_> = (0..5).map(|_| served(&proxy, "/hello-world")).collect();
    assert_eq!(connect_until_closed(proxy.plain()), Err(ConnectionReset));
    proxy.expect_errors("proxy", "connection_limit", 1);
    held.pop();
    proxy.wait_for_metric("connections_open", |open| open == 4);
    served(&proxy, "/hello-world");
}

#[test]
fn past_the_enclaves_connection_limit_a_client_is_reset_and_counted() {
    let (simulation, _enclave, proxy) = Simulation::start("strict");
    let _held = fill(&proxy);
    assert_eq!(get(proxy.plain(), "/whoami").unwrap_err().kind(), ConnectionReset);
    // A proxy that arrives now can still see the enclave.
    simulation
        .proxy(&[])
        .wait_for_metric(r#"enclave_connections_refused_total{cid="16"}"#, |refused| refused == 1);
}

#[test]
fn a_full_enclave_is_passed_over_while_another_has_capacity() {
    let (simulation, _small, first_proxy) = Simulation::start("strict");
    let _held = fill(&first_proxy);
    let _large = simulation.enclave_with("sample", &["--cid", "17"]);
    // This proxy has no client on either, so by load alone they would take turns.
    let proxy = simulation.proxy(&["--cid", "16", "--cid", "17"]);
    proxy.wait_for_links(16);
    proxy.wait_for_links(17);
    let _more: Vec<_> = (0..40).map(|_| open_websocket(proxy.plain())).collect();
    assert_eq!(proxy.metric(r#"enclave_connections_refused_total{cid="16"}"#), 0);
}

#[test]
fn an_oversized_head_gets_a_431() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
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
fn stalled_handshakes_delay_nobody() {
    let (simulation, _enclave, proxy) = Simulation::start("sample");
    // One for each worker.
    let stalled = [(); 2].map(|()| Connection::open(proxy.tls()).unwrap());
    stalled[0].send(PARTIAL_HELLO).unwrap();
    assert!(attested_get(simulation.dir(), proxy.tls(), "/whoami").starts_with("HTTP/1.1 200"));
    for mut connection in stalled {
        connection.socket().set_nonblocking(true).unwrap();
        assert_eq!(
            connection.rest().1,
            Err(WouldBlock),
            "the client was served only after a time-out"
        );
    }
}

#[test]
fn stalled_handshakes_and_slow_heads_time_out() {
    let (_simulation, _enclave, proxy) = Simulation::start("strict");
    assert_eq!(connect_until_closed(proxy.tls()), Err(ConnectionReset));
    let mut stalled = Connection::open(proxy.tls()).unwrap();
    let sent = stalled.send(PARTIAL_HELLO).map_err(|error| error.kind());
    assert_eq!(sent.and_then(|()| stalled.rest().1), Err(ConnectionReset));

    let slow = served(&proxy, "/whoami");
    slow.send("GET /whoami HTTP/1.1\r\nx: ").unwrap();
    wait_for("the slow head to be cut", || slow.send("x").err()).unwrap();
    proxy.wait_for_metric(r#"enclave_connections_timed_out_total{cid="16"}"#, |count| count == 3);
}

#[test]
fn a_quiet_connection_is_closed_cleanly_while_long_polls_and_websockets_go_on() {
    let (_simulation, _enclave, proxy) = Simulation::start("strict");
    let mut quiet = served(&proxy, "/whoami");
    let mut websocket = open_websocket(proxy.plain());
    let last_message = Instant::now();
    websocket.send([0x81, 0x81, 0, 0, 0, 0, b'x']).unwrap();
    assert_eq!(get(proxy.plain(), "/sleep/4000").unwrap().text(), "awake");
    assert_eq!(quiet.rest(), (Vec::new(), Ok(())));

    assert_eq!(websocket.rest(), (vec![0x81, 1, b'x'], Err(ConnectionReset)));
    // Only the idle time-out ended it. A busy machine can only make that later.
    assert!(last_message.elapsed() >= STRICT_IDLE_TIMEOUT);
    proxy.wait_for_metric(r#"enclave_connections_timed_out_total{cid="16"}"#, |count| count == 1);
}

#[test]
fn the_proxy_reaps_idle_and_silent_half_closed_connections() {
    let simulation = Simulation::new();
    let enclave = simulation.enclave("sample");
    let proxy = simulation.ready_proxy(&["--idle-timeout", "1s"]);
    let mut websocket = Connection::open(proxy.plain()).unwrap();
    websocket.send(WEBSOCKET_UPGRADE).unwrap();
    assert_eq!(websocket.rest().1, Err(ConnectionReset));
    proxy.expect_errors("client", "idle", 1);

    let proxy = simulation.ready_proxy(&["--half-closed-timeout", "500ms"]);
    let mut connection = Connection::open(proxy.plain()).unwrap();
    assert_eq!(connection.get("/whoami").unwrap().status, 200);
    // The runtime cancels a half-closed request too, and could be the first to do so.
    enclave.freeze().unwrap();
    connection.ask("/sleep/1000000").unwrap();
    connection.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(connection.rest().1, Err(ConnectionReset));
    proxy.expect_errors("target", "idle", 1);
}

#[test]
fn the_proxy_raises_its_own_descriptor_limit() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let proxy = Proxy::start_ready(&mut under_ulimit("-Sn 64", &simulation.proxy_command()));
    let _held: Vec<_> = (0..200).map(|_| served(&proxy, "/hello-world")).collect();
    assert_eq!(proxy.metric("connections_open"), 200);
}

#[test]
fn under_a_low_descriptor_limit_the_announced_connections_are_served_and_probes_answer() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let upload = pattern(2_000_000);
    for (limit, command) in [(64, simulation.proxy_command()), (100, simulation.handover_command())]
    {
        let proxy = Proxy::start_ready(&mut under_ulimit(&format!("-n {limit}"), &command));
        let log = proxy.wait_for_log("descriptors allows ");
        let announced = log.split("allows ").nth(1).unwrap().split(' ').next().unwrap();
        let announced: u64 = announced.parse().unwrap();

        // Pipes and the admin port take their shares first.
        let admin = proxy.process.tcp("admin").unwrap();
        let _silent: Vec<_> = (0..100).map(|_| Connection::open(admin).unwrap()).collect();
        let open = |_| {
            let mut connection = Connection::open(proxy.plain()).unwrap();
            assert_eq!(connection.post("/sha256", &upload).unwrap().text(), sha256(&upload));
            connection
        };
        let _held: Vec<_> = (0..announced).map(open).collect();
        // Little is kept back that clients could have had.
        assert!(proxy.process.descriptors().unwrap() as u64 >= limit * 3 / 4, "{log}");
        for _ in 0..100 {
            assert_eq!(connect_until_closed(proxy.plain()), Err(ConnectionReset));
        }
        assert!(proxy.is_ready());
        proxy.expect_errors("proxy", "connection_limit", 100);
        assert!(!proxy.process.log().contains("out of descriptors"));
    }
}

#[test]
fn a_descriptor_limit_too_low_for_one_client_is_refused_at_the_start() {
    let simulation = Simulation::new();
    for limit in [12, 24] {
        let mut command = under_ulimit(&format!("-n {limit}"), &simulation.proxy_command());
        let refusal = Process::start(&mut command).unwrap_err().to_string();
        assert!(refusal.contains(&format!("limit of {limit} descriptors is too low")), "{refusal}");
    }
}

#[test]
fn once_descriptors_have_run_out_clients_are_reset_and_none_hangs() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    limit_descriptors(&proxy.process, 64);
    let connect = |_| {
        let mut connection = Connection::open(proxy.plain()).ok()?;
        connection.get("/hello-world").ok().map(|_| connection)
    };
    let held: Vec<_> = (0..64).map_while(connect).collect();
    for _ in 0..10 {
        assert_eq!(connect_until_closed(proxy.plain()), Err(ConnectionReset));
    }
    proxy.wait_for_log("out of descriptors");
    proxy.process.wait_until_blocked().unwrap();
    drop(held);
    wait_for("a client to be served again", || connect(0)).unwrap();
}

#[test]
fn accepting_survives_running_out_of_descriptors_without_spinning() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    served(&proxy, "/hello-world");
    limit_descriptors(&proxy.process, 3);
    let mut waiting = Connection::open(proxy.plain()).unwrap();
    proxy.wait_for_log("cannot accept");
    proxy.process.wait_until_blocked().unwrap();
    limit_descriptors(&proxy.process, 1024);
    assert_eq!(waiting.get("/hello-world").unwrap().status, 200);
}

#[test]
fn with_pipes_refused_uploads_are_copied() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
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
    let (simulation, enclave, links) = Simulation::start("hello-world");
    let raw = simulation.forwarder(16, &[]);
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
    let is_back = || descriptors().iter().zip(baseline).all(|(&now, before)| now <= before);
    wait_until("descriptors to return to their baseline", is_back).unwrap();
}

#[test]
fn a_flood_of_attestations_is_bounded_and_each_caller_gets_its_own_nonce() {
    let (_simulation, _enclave, proxy) = Simulation::start("hello-world");
    let mut callers: Vec<_> =
        (0..2000u128).map(|nonce| (nonce, served(&proxy, "/hello-world"))).collect();
    let fills_the_queue = || {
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
        assert!(refused < callers.len());
        refused > 0
    };
    // On a busy machine, a round may arrive no faster than the NSM signs.
    wait_until("the NSM's queue to refuse a request", fills_the_queue).unwrap();
}
