//! The peers and parents that must get nothing, and hold up nobody. They stay for the whole run,
//! and the fleet's DNS name lists them beside its members.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::member::Member;
use super::tap::{HELLO, Meddling, Recording};
use super::{Fleet, MEMBERS, SYNC_PORT};

pub(super) const HOSTS: [u8; 4] = [21, 22, 23, STALLER];
/// It lets an exchange get as far as the receiver's document, and then says no more.
const STALLER: u8 = 24;
const HELLO_LEN: usize = 90;
const ABANDONED: usize = 100;

pub(super) struct Intruders {
    enclaves: Vec<(&'static str, Member)>,
    /// What true members have said to the staller.
    overheard: Recording,
}

pub(super) fn start(fleet: &Fleet) -> Result<Intruders> {
    let pcrs =
        |digit: &str| [0, 1, 2].map(|index| format!("{index}={}", digit.repeat(96))).join(",");
    let kinds = [
        ("another image", pcrs("1"), Meddling::None),
        ("a debug enclave", pcrs("0"), Meddling::None),
        ("a true enclave whose parent alters its exchanges", String::new(), Meddling::AlterHellos),
    ];
    let mut enclaves = Vec::new();
    for (host, (kind, pcrs, meddling)) in HOSTS.into_iter().zip(kinds) {
        enclaves.push((kind, Member::start_as(fleet, host, &pcrs, meddling)?));
    }

    let (staller, overheard) = (TcpListener::bind(sync_port(STALLER))?, Recording::default());
    let recording = overheard.clone();
    thread::spawn(move || {
        for asker in staller.incoming().flatten() {
            let recording = recording.clone();
            thread::spawn(move || stall(asker, &recording));
        }
    });
    thread::spawn(|| {
        loop {
            let hosts = MEMBERS.into_iter().cycle().take(ABANDONED);
            let _abandoned: Vec<_> = hosts.filter_map(|host| greet(host).ok()).collect();
            // Short, since a proxy that drains waits for them as for any client.
            thread::sleep(Duration::from_millis(500));
        }
    });
    Ok(Intruders { enclaves, overheard })
}

impl Intruders {
    pub(super) fn check(self) -> Result<()> {
        for (kind, member) in &self.enclaves {
            ensure!(member.state().is_none() && !member.is_ready(), "{kind} has got the state");
            ensure!(member.proxy.log().contains("got nothing from"), "{kind} never asked");
            println!("Got nothing: {kind}");
        }
        let requests = self.overheard.with(std::mem::take);
        ensure!(!requests.is_empty(), "no exchange was overheard");
        for (request, host) in requests.iter().zip(MEMBERS.into_iter().cycle()) {
            let mut peer = TcpStream::connect(sync_port(host))?;
            peer.write_all(request)?;
            let mut reply = Vec::new();
            let _ = peer.read_to_end(&mut reply);
            ensure!(reply.len() == HELLO_LEN, "a replay got {} bytes", reply.len());
        }
        println!(
            "Got nothing: {} replayed requests, each from an exchange that was left hanging",
            requests.len()
        );
        Ok(())
    }
}

fn sync_port(host: u8) -> SocketAddr {
    ([192, 0, 2, host], SYNC_PORT).into()
}

/// Opens an exchange as a peer that has no state.
fn greet(host: u8) -> io::Result<TcpStream> {
    let mut peer = TcpStream::connect(sync_port(host))?;
    peer.write_all(&[HELLO, &[0; HELLO_LEN - HELLO.len()]].concat())?;
    Ok(peer)
}

/// Passes a true member's hello to the asker, and keeps what that says in return.
fn stall(mut asker: TcpStream, overheard: &Recording) -> Result<()> {
    let hello = MEMBERS.into_iter().find_map(|host| {
        let mut hello = [0; HELLO_LEN];
        greet(host).and_then(|mut member| member.read_exact(&mut hello)).ok().map(|()| hello)
    });
    asker.write_all(&hello.context("no member answers")?)?;
    let mut request = Vec::new();
    let _ = asker.read_to_end(&mut request);
    if request.len() > HELLO_LEN {
        overheard.with(|requests| requests.push(request));
    }
    Ok(())
}
