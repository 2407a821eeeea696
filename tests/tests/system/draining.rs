//! Stopping and replacing either side under load.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset};
use std::io::Read;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use test_support::client::{Connection, connect_until_closed, pattern};
use test_support::process::{Process, Signal, output, wait_until};

use crate::clients::{open_websocket, served};
use crate::common::{Proxy, vestibule};
use crate::simulation::Simulation;

const DOWNLOAD: usize = 32 << 20;

/// Runs `change` while clients, with and without keep-alive, make requests that must all succeed.
/// `change` gets a function that waits until a hundred more have.
fn under_load(address: SocketAddr, change: impl FnOnce(&dyn Fn())) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    let replies = AtomicU64::new(0);
    let client = |keeps_alive: bool| {
        while !stopped.load(Relaxed) {
            let mut connection = Connection::open(address).unwrap();
            loop {
                let reply = connection.get("/bytes/20000").unwrap();
                assert!(reply.body == pattern(20_000));
                replies.fetch_add(1, Relaxed);
                if !keeps_alive || reply.head.contains("connection: close") || stopped.load(Relaxed)
                {
                    break;
                }
            }
        }
    };
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for keeps_alive in [true, true, true, false, false] {
            scope.spawn(move || client(keeps_alive));
        }
        change(&|| {
            let goal = replies.load(Relaxed) + 100;
            wait_until("more requests", || replies.load(Relaxed) >= goal).unwrap();
        });
    });
}

#[test]
fn sigterm_on_either_side_fails_readiness_first_and_lets_a_download_finish() {
    for stop_the_proxy in [true, false] {
        let (_simulation, mut enclave, mut proxy) = Simulation::start("hello-world");
        let mut download = Connection::open(proxy.plain()).unwrap();
        download.ask(&format!("/bytes/{DOWNLOAD}")).unwrap();
        download.head().unwrap();
        if stop_the_proxy { &proxy.process } else { &enclave }.signal(Signal::TERM).unwrap();
        proxy.wait_until_ready(false);

        let (received, ending) = download.rest();
        assert!(ending.is_ok() && received == pattern(DOWNLOAD));
        drop(download);
        let stopped = if stop_the_proxy { &mut proxy.process } else { &mut enclave };
        assert!(stopped.wait().unwrap().success());
    }
}

#[test]
fn a_deadline_bounds_either_sides_drain() {
    for stop_the_proxy in [true, false] {
        let simulation = Simulation::new();
        let mut enclave = simulation.enclave(if stop_the_proxy { "sample" } else { "strict" });
        let mut proxy = simulation.ready_proxy(&["--drain-timeout", "1s"]);
        let mut websocket = open_websocket(proxy.plain());
        let stopped = if stop_the_proxy { &mut proxy.process } else { &mut enclave };
        stopped.signal(Signal::TERM).unwrap();
        assert!(stopped.wait().unwrap().success());
        assert!(stopped.log().contains("the drain's time is up"));
        assert_eq!(websocket.rest().1, Err(ConnectionReset));
    }
}

#[test]
fn a_drain_delay_keeps_serving_while_a_load_balancer_notices() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let mut proxy = simulation.ready_proxy(&["--drain-delay", "1h"]);
    proxy.process.signal(Signal::TERM).unwrap();
    proxy.wait_until_ready(false);
    served(&proxy, "/hello-world");
    proxy.process.signal(Signal::TERM).unwrap();
    proxy.process.wait().unwrap();
    assert_eq!(connect_until_closed(proxy.plain()), Err(ConnectionRefused));
}

#[test]
fn an_http2_client_is_told_by_goaway() {
    const GOAWAY: u8 = 7;
    let (_simulation, enclave, proxy) = Simulation::start("hello-world");
    let mut connection = Connection::open(proxy.plain()).unwrap();
    // The preface, empty settings, and GET / on stream 1.
    connection.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01x").unwrap();
    proxy.wait_for_metric(r#"enclave_requests_total{cid="16"}"#, |requests| requests == 1);
    enclave.signal(Signal::TERM).unwrap();
    loop {
        let mut header = [0; 9];
        connection.0.read_exact(&mut header).unwrap();
        let mut body = vec![0; usize::from(u16::from_be_bytes([header[1], header[2]]))];
        connection.0.read_exact(&mut body).unwrap();
        if header[3] == GOAWAY {
            return assert_eq!(body[4..8], [0; 4]);
        }
    }
}

fn drain(simulation: &Simulation, cid: u32) -> Command {
    let mut command = vestibule("proxy");
    command.args(["drain", "--cid", &cid.to_string(), "--simulate"]).arg(simulation.dir());
    command
}

#[test]
fn replacing_enclaves_one_at_a_time_fails_no_request() {
    let simulation = Simulation::new();
    let mut enclaves = [16, 17].map(|cid| (cid, simulation.enclave_at(cid)));
    let proxy = simulation.ready_proxy(&["--cid", "16", "--cid", "17"]);
    proxy.wait_for_links(16);
    proxy.wait_for_links(17);
    under_load(proxy.plain(), |more_requests| {
        for by_signal in [true, false] {
            for (cid, enclave) in &mut enclaves {
                more_requests();
                if by_signal {
                    enclave.signal(Signal::TERM).unwrap();
                } else {
                    output(&mut drain(&simulation, *cid)).unwrap();
                }
                assert!(enclave.wait().unwrap().success() && !enclave.log().contains("time is up"));
                more_requests();
                *enclave = simulation.enclave_at(*cid);
                proxy.wait_for_links(*cid);
            }
        }
    });
    assert_eq!(drain(&simulation, 18).output().unwrap().status.code(), Some(1));
}

#[test]
fn a_new_proxy_takes_over_with_no_failed_request() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let command = || simulation.handover_command();
    let mut proxy = Proxy::start_ready(&mut command());
    let address = proxy.plain();
    under_load(address, |more_requests| {
        for _ in 0..3 {
            more_requests();
            let mut old = std::mem::replace(&mut proxy, Proxy::start(&mut command()));
            assert_eq!(proxy.plain(), address);
            assert!(
                old.process.wait().unwrap().success() && !old.process.log().contains("time is up")
            );
        }

        let mut misdirected = Process::spawn(command().args(["--cid", "99"])).unwrap();
        assert_eq!(misdirected.wait().unwrap().code(), Some(1));
        more_requests();
        assert!(proxy.process.status().is_none() && proxy.is_ready());
    });
}

#[test]
fn a_proxy_can_start_while_the_last_one_still_drains() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("sample");
    let old = Proxy::start_ready(simulation.handover_command().args(["--drain-timeout", "1h"]));
    let _holds_the_drain = open_websocket(old.plain());
    old.process.signal(Signal::TERM).unwrap();
    old.wait_for_log("draining");
    let new = Proxy::start(&mut simulation.handover_command());
    assert_eq!(new.process.tcp("admin").unwrap(), old.process.tcp("admin").unwrap());
    new.wait_until_ready(true);
    served(&new, "/whoami");
}

#[test]
fn a_drain_that_cut_clients_says_so() {
    let (simulation, _enclave, proxy) = Simulation::start("strict");
    let _websocket = open_websocket(proxy.plain());
    let failure = output(&mut drain(&simulation, 16)).unwrap_err().to_string();
    assert!(failure.contains("cut 1 connection\n"), "{failure}");
}
