//! Killing and freezing either side, under traffic that is checked byte for byte.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use test_support::client::{Connection, get, pattern, sha256};
use test_support::process::{Process, Signal, wait_for};

use super::Stack;

const CLIENTS: usize = 6;

#[derive(Default)]
struct Tally {
    whole: AtomicU64,
    cut: AtomicU64,
    stopped: AtomicBool,
}

pub(super) fn run(stack: &mut Stack, kills_of_each: u64) -> Result<()> {
    // Each side outlives all the kills of the other, so that a leak would add up.
    for kill_the_proxy in [false, true] {
        let baseline = stack.footprint()?;
        let tally = Tally::default();
        let address = stack.address;
        let slowest = std::thread::scope(|scope| {
            let tally = &tally;
            let clients: Vec<_> = (0..CLIENTS)
                .map(|index| scope.spawn(move || client(address, index, tally)))
                .collect();
            let slowest = kill_repeatedly(stack, kill_the_proxy, kills_of_each);
            tally.stopped.store(true, Relaxed);
            for client in clients {
                client.join().unwrap_or_else(|_| bail!("a client panicked"))?;
            }
            slowest
        })?;
        let survivor = stack.footprint()?.check_against(&baseline, kill_the_proxy.into())?;
        let whole = tally.whole.into_inner();
        let cut = tally.cut.into_inner();
        println!(
            "{kills_of_each} kills of the {}: {whole} exchanges whole, {cut} reset, none altered, hung or \
             cut cleanly; traffic resumed within {slowest:.0?}; {survivor}",
            if kill_the_proxy { "proxy" } else { "enclave" },
        );
        ensure!(
            whole > kills_of_each && cut > kills_of_each / 2,
            "the kills met too little traffic to show anything"
        );
    }
    Ok(())
}

/// Returns the longest time from a restart to a served request.
fn kill_repeatedly(stack: &mut Stack, kill_the_proxy: bool, kills: u64) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    for round in 0..kills {
        std::thread::sleep(Duration::from_millis(30 + round * 37 % 90));
        let (victim, command) = match kill_the_proxy {
            true => (&mut stack.proxy, &mut stack.proxy_command),
            false => (&mut stack.enclave, &mut stack.enclave_command),
        };
        victim.signal(Signal::KILL)?;
        victim.wait()?;
        *victim = Process::start(command)?;
        slowest = slowest.max(time_to_serve(stack.address)?);
    }
    Ok(slowest)
}

fn time_to_serve(address: SocketAddr) -> Result<Duration> {
    let start = Instant::now();
    wait_for("traffic to resume", || get(address, "/hello-world").ok())?;
    Ok(start.elapsed())
}

fn client(address: SocketAddr, index: usize, tally: &Tally) -> Result<()> {
    for round in (index..).step_by(CLIENTS).take_while(|_| !tally.stopped.load(Relaxed)) {
        let Ok(connection) = Connection::open(address) else {
            std::thread::sleep(Duration::from_millis(5));
            continue;
        };
        match exchange(connection, &pattern(round * 104_729 % 2_000_000))? {
            Ok(()) => tally.whole.fetch_add(1, Relaxed),
            Err(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
                tally.cut.fetch_add(1, Relaxed)
            }
            Err(ErrorKind::UnexpectedEof) => bail!("a stream was cut, and ended cleanly"),
            Err(other) => bail!("a client hung or failed: {other}"),
        };
    }
    Ok(())
}

/// An upload and a download. The outer error is a wrong byte, and the inner one the connection's.
fn exchange(mut connection: Connection, bytes: &[u8]) -> Result<Result<(), ErrorKind>> {
    let mut begin = || -> io::Result<String> {
        let hash = connection.post("/sha256", bytes)?.text();
        connection
            .send(format!("GET /bytes/{} HTTP/1.1\r\nconnection: close\r\n\r\n", bytes.len()))?;
        connection.head().map(|_| hash)
    };
    match begin() {
        Ok(hash) => ensure!(hash == sha256(bytes), "an upload was altered"),
        Err(error) => return Ok(Err(error.kind())),
    }
    let (received, ending) = connection.rest();
    ensure!(bytes.starts_with(&received), "a download was altered");
    Ok(ending.and((received.len() == bytes.len()).then_some(()).ok_or(ErrorKind::UnexpectedEof)))
}

pub(super) fn freeze(stack: &mut Stack) -> Result<()> {
    let mut connection = Connection::open(stack.address)?;
    connection.get("/hello-world")?;
    let start = Instant::now();
    stack.enclave.signal(Signal::STOP)?;
    ensure!(
        connection.rest().1 == Err(ErrorKind::ConnectionReset),
        "a frozen enclave's client was not reset"
    );
    let reset = start.elapsed();
    stack.wait_until_ready(false)?;
    let unready = start.elapsed();
    stack.enclave.signal(Signal::CONT)?;
    let resumed = time_to_serve(stack.address)?;
    println!(
        "freeze: the client was reset after {reset:.1?}, /readyz failed by {unready:.1?}, traffic resumed {resumed:.0?} after the thaw"
    );
    Ok(())
}
