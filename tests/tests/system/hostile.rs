//! A parent that breaks the link's rules, and an enclave that does.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use test_support::TIMEOUT;
use test_support::client::Connection;
use test_support::process::{wait_for, wait_until};

use crate::clients::served;
use crate::memory::check_survival;
use crate::simulation::Simulation;

const HELLO: &[u8; 17] = b"VESTLINK\x01\x01\x06\x00\x00\x40\x00\x00\x01";
const TO_PORT_8080: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0c\x7f\0\0\x01\0\0\0\0\x00\x01\x1f\x90";

const DATA: u8 = 0;
const WINDOW_UPDATE: u8 = 1;
const PING: u8 = 2;
const SYN: u8 = 1;
const ACK: u8 = 2;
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

fn handshake(mut socket: UnixStream) -> io::Result<UnixStream> {
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.write_all(HELLO)?;
    socket.read_exact(&mut [0; HELLO.len()])?;
    Ok(socket)
}

fn link_to(simulation: &Simulation) -> UnixStream {
    UnixStream::connect(simulation.file("16-17010.sock")).and_then(handshake).unwrap()
}

#[test]
fn a_hostile_parent_loses_its_link_and_nothing_else() {
    let (simulation, enclave, proxy) = Simulation::start("hello-world");
    let mut bystander = Connection::open(proxy.plain()).unwrap();
    for (attack, reason) in attacks(1) {
        let mut link = link_to(&simulation);
        let _ = link.write_all(&attack);
        enclave.wait_for_log(reason).unwrap();
        wait_for("the link to close", || link.write(b"x").err()).unwrap();
        assert_eq!(bystander.get("/hello-world").unwrap().status, 200);
    }
}

#[test]
fn a_hostile_enclave_loses_its_link_and_nothing_else() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let hostile = UnixListener::bind(simulation.file("17-17010.sock")).unwrap();
    let proxy = simulation.ready_proxy(&["--cid", "16", "--cid", "17"]);
    for (attack, reason) in attacks(2) {
        // The proxy gives up on a connection that waits long in the backlog, and dials again.
        let mut link = wait_for("a link", || handshake(hostile.accept().ok()?.0).ok()).unwrap();
        let _ = link.write_all(&attack);
        proxy.wait_for_log(reason);
        served(&proxy, "/hello-world");
    }
    proxy.expect_errors("link", "protocol", 5);
}

/// Says that it is ready, and refuses every stream but the control stream.
fn refuse_streams(mut link: UnixStream) -> io::Result<()> {
    const READY: &[u8] = b"\x01\x00\x01\x01";
    loop {
        let mut header = [0; 12];
        link.read_exact(&mut header)?;
        let [_, kind, _, flags, s0, s1, s2, s3, length @ ..] = header;
        let stream = u32::from_be_bytes([s0, s1, s2, s3]);
        let body = if kind == DATA { u32::from_be_bytes(length) } else { 0 };
        io::copy(&mut (&mut link).take(body.into()), &mut io::sink())?;
        match (kind, flags, stream) {
            (DATA, SYN, 1) => link.write_all(&data(ACK, 1, READY))?,
            (DATA, SYN, _) => link.write_all(&frame(WINDOW_UPDATE, ACK | RST, stream, 0))?,
            _ => {}
        }
    }
}

#[test]
fn an_enclave_that_refuses_streams_is_passed_over_though_it_has_the_fewest() {
    let simulation = Simulation::new();
    let _enclave = simulation.enclave("hello-world");
    let refusing = UnixListener::bind(simulation.file("17-17010.sock")).unwrap();
    std::thread::spawn(move || {
        for link in refusing.incoming() {
            std::thread::spawn(|| refuse_streams(handshake(link?)?));
        }
    });
    let proxy = simulation.ready_proxy(&["--cid", "16", "--cid", "17"]);
    proxy.wait_for_links(16);
    proxy.wait_for_links(17);
    let mut held = Vec::new();
    // Each of its links costs a client now and then, to find out whether it still refuses.
    wait_until("20 clients in a row to be served", || {
        (0..20).all(|_| {
            held.push(Connection::open(proxy.plain()).unwrap());
            held.last_mut().unwrap().get("/hello-world").is_ok()
        })
    })
    .unwrap();
}

#[test]
fn a_parent_that_hoards_buffers_is_cut_before_memory_runs_out() {
    // Each stream fills its window with requests, and no reply is ever read.
    let opening = [TO_PORT_8080, &b"GET /bytes/999999 HTTP/1.1\r\n\r\n".repeat(500)].concat();
    let fill = |mut link: UnixStream| {
        let _ =
            (0..150).try_for_each(|stream| link.write_all(&data(SYN, 2 * stream + 1, &opening)));
        link
    };
    check_survival(|simulation, _, _| (0..100).map(|_| fill(link_to(simulation))).collect());
}
