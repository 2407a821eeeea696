//! A parent that breaks the link's rules, an enclave that does, and clients that hoard memory.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use test_support::process::{Process, wait_for};

use crate::stack::{Proxy, Simulation};
use test_support::client::{Connection, get};

const HELLO: &[u8; 17] = b"VESTLINK\x01\x01\x06\x00\x00\x40\x00\x00\x01";
const TO_PORT_8080: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0c\x7f\0\0\x01\0\0\0\0\x00\x01\x1f\x90";

const DATA: u8 = 0;
const PING: u8 = 2;
const SYN: u8 = 1;
const RST: u8 = 8;

fn frame(kind: u8, flags: u8, stream: u32, value: u32) -> Vec<u8> {
    [[0, kind, 0, flags], stream.to_be_bytes(), value.to_be_bytes()].concat()
}

fn data(flags: u8, stream: u32, body: &[u8]) -> Vec<u8> {
    [&frame(DATA, flags, stream, body.len().try_into().unwrap()), body].concat()
}

/// Each attack, with the reason that its victim should log. `first` is the attacker's first stream.
fn attacks(first: u32) -> [(Vec<u8>, &'static str); 5] {
    let flood = |each: &dyn Fn(u32) -> Vec<u8>| (0..200_000).flat_map(each).collect();
    [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "a frame of version 71"),
        (frame(DATA, SYN, first, 1 << 20), "had credit for 16384"),
        (flood(&|n| frame(DATA, SYN, first + 2 * n, 0)), "a flood of opens"),
        (flood(&|n| frame(DATA, RST, n, 0)), "a flood of resets"),
        (flood(&|n| frame(PING, SYN, 0, n)), "a flood of pings"),
    ]
}

fn greet(mut socket: UnixStream) -> UnixStream {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.set_write_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.write_all(HELLO).unwrap();
    socket.read_exact(&mut [0; HELLO.len()]).unwrap();
    socket
}

fn link_to(simulation: &Simulation) -> UnixStream {
    greet(UnixStream::connect(simulation.file("16-17010.sock")).unwrap())
}

fn expect_log(process: &Process, reason: &str) {
    wait_for(reason, || process.log().contains(reason).then_some(())).unwrap();
}

#[test]
fn a_hostile_parent_loses_its_link_and_nothing_else() {
    let simulation = Simulation::new();
    let (enclave, proxy) = (simulation.enclave("hello-world"), simulation.proxy());
    let mut bystander = Connection::open(proxy.plain()).unwrap();
    for (attack, reason) in attacks(1) {
        let mut link = link_to(&simulation);
        let _ = link.write_all(&attack);
        expect_log(&enclave, reason);
        wait_for("the link to close", || link.write(b"x").err()).unwrap();
        assert_eq!(bystander.get("/hello-world").unwrap().status, 200);
    }
}

#[test]
fn a_hostile_enclave_loses_its_link_and_nothing_else() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let hostile = UnixListener::bind(simulation.file("17-17010.sock")).unwrap();
    let proxy = Proxy::start(simulation.proxy_command().args(["--cid", "16", "--cid", "17"]));
    for (attack, reason) in attacks(2) {
        let mut link = greet(hostile.accept().unwrap().0);
        let _ = link.write_all(&attack);
        expect_log(&proxy.process, reason);
        assert_eq!(get(proxy.plain(), "/hello-world").unwrap().status, 200);
    }
    assert_eq!(proxy.errors("link", "protocol"), 5);
}

const MEMORY_MIB: u64 = 128;

fn small_enclave(simulation: &Simulation) -> Process {
    Process::start(
        simulation.enclave_command("hello-world").args(["--memory", &MEMORY_MIB.to_string()]),
    )
    .unwrap()
}

fn check_survival(enclave: &Process, proxy: &Proxy, mut bystander: Connection) {
    proxy.wait_for_metric(r#"enclave_connections_shed_total{cid="16"}"#, |shed| shed > 0);
    assert_eq!(bystander.get("/hello-world").unwrap().status, 200);
    wait_for("a new client to be served", || get(proxy.plain(), "/hello-world").ok()).unwrap();
    let peak = enclave.peak_memory().unwrap() >> 20;
    assert!(peak < MEMORY_MIB, "it used {peak} MiB");
}

#[test]
fn clients_that_hoard_buffers_are_cut_before_memory_runs_out() {
    let simulation = Simulation::new();
    let (enclave, proxy) = (small_enclave(&simulation), simulation.proxy());
    let mut bystander = Connection::open(proxy.plain()).unwrap();
    bystander.get("/hello-world").unwrap();
    // Half as much again as the enclave has.
    let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(63_000));
    let _hoarders: Vec<_> = (0..3200)
        .filter_map(|_| Connection::open(proxy.plain()).ok())
        .inspect(|hoarder| drop(hoarder.send(&head)))
        .collect();
    check_survival(&enclave, &proxy, bystander);
}

#[test]
fn a_parent_that_hoards_buffers_is_cut_before_memory_runs_out() {
    let simulation = Simulation::new();
    let (enclave, proxy) = (small_enclave(&simulation), simulation.proxy());
    let mut bystander = Connection::open(proxy.plain()).unwrap();
    bystander.get("/hello-world").unwrap();
    // Each stream fills its window with requests, and no reply is ever read.
    let opening = [TO_PORT_8080, &b"GET /bytes/999999 HTTP/1.1\r\n\r\n".repeat(500)].concat();
    let _links: Vec<_> = (0..100)
        .map(|_| {
            let mut link = link_to(&simulation);
            let _ = (0..150)
                .try_for_each(|stream| link.write_all(&data(SYN, 2 * stream + 1, &opening)));
            link
        })
        .collect();
    check_survival(&enclave, &proxy, bystander);
}
