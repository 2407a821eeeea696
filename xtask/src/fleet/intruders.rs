//! The peers and parents that must get nothing, and hold up nobody. They stay for the whole run,
//! and the fleet's DNS name lists them beside its members.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::member::Member;
use super::tap::{HELLO, Recording, Tampering};
use super::{Fleet, MEMBERS, SYNC_PORT, address};

pub(super) const HOSTS: [u8; 4] = [21, 22, 23, STALLING_PEER];
/// This host lets an exchange get as far as the receiver's document, and then says no more.
const STALLING_PEER: u8 = 24;
const HELLO_LEN: usize = 90;
const ABANDONED: usize = 100;

pub(super) struct Intruders {
    enclaves: Vec<(&'static str, Member)>,
    /// What true members have sent to the stalling peer.
    recorded: Recording,
}

pub(super) fn start(fleet: &Fleet) -> Result<Intruders> {
    let pcrs =
        |digit: &str| [0, 1, 2].map(|index| format!("{index}={}", digit.repeat(96))).join(",");
    let kinds = [
        ("another image", pcrs("1"), Tampering::None),
        ("a debug enclave", pcrs("0"), Tampering::None),
        ("a true enclave whose parent alters its exchanges", String::new(), Tampering::AlterHellos),
    ];
    let mut enclaves = Vec::new();
    for (host, (kind, pcrs, tampering)) in HOSTS.into_iter().zip(kinds) {
        enclaves.push((kind, Member::start_as(fleet, host, &pcrs, tampering)?));
    }

    let listener = TcpListener::bind(address(STALLING_PEER, SYNC_PORT))?;
    let recorded = Recording::default();
    let recording = recorded.clone();
    thread::spawn(move || {
        for joiner in listener.incoming().flatten() {
            let recording = recording.clone();
            thread::spawn(move || stall(joiner, &recording));
        }
    });
    thread::spawn(|| {
        loop {
            let hosts = MEMBERS.into_iter().cycle().take(ABANDONED);
            let _abandoned: Vec<_> = hosts.filter_map(|host| open_exchange(host).ok()).collect();
            // Short, since a proxy that drains waits for them as for any client.
            thread::sleep(Duration::from_millis(500));
        }
    });
    Ok(Intruders { enclaves, recorded })
}

impl Intruders {
    pub(super) fn check(self) -> Result<()> {
        for (kind, member) in &self.enclaves {
            ensure!(member.state().is_none() && !member.is_ready(), "{kind} has got the state");
            ensure!(member.proxy.log().contains("got nothing from"), "{kind} never asked");
            println!("Got nothing: {kind}");
        }
        let requests = self.recorded.with(std::mem::take);
        ensure!(!requests.is_empty(), "no exchange was recorded");
        for (request, host) in requests.iter().zip(MEMBERS.into_iter().cycle()) {
            let mut peer = TcpStream::connect(address(host, SYNC_PORT))?;
            peer.write_all(request)?;
            let mut reply = Vec::new();
            let _ = peer.read_to_end(&mut reply);
            ensure!(reply.len() == HELLO_LEN, "a replay got {} bytes", reply.len());
        }
        let count = requests.len();
        println!(
            "Got nothing: {count} replayed requests, each from an exchange that was left hanging"
        );
        Ok(())
    }
}

/// Opens an exchange as a peer that has no state.
fn open_exchange(host: u8) -> io::Result<TcpStream> {
    let mut peer = TcpStream::connect(address(host, SYNC_PORT))?;
    peer.write_all(&[HELLO, &[0; HELLO_LEN - HELLO.len()]].concat())?;
    Ok(peer)
}

/// Passes a true member's hello to the joiner, and records its reply.
fn stall(mut joiner: TcpStream, recorded: &Recording) -> Result<()> {
    let mut hello = [0; HELLO_LEN];
    let mut members = MEMBERS.into_iter().filter_map(|host| open_exchange(host).ok());
    ensure!(members.any(|mut member| member.read_exact(&mut hello).is_ok()), "no member answers");
    joiner.write_all(&hello)?;
    let mut request = Vec::new();
    let _ = joiner.read_to_end(&mut request);
    if request.len() > HELLO_LEN {
        recorded.with(|requests| requests.push(request));
    }
    Ok(())
}
