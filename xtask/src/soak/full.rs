//! An enclave at its connection limit, whose clients have moved bulk and gone idle.

use std::io::{self, ErrorKind, Read};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use test_support::client::{Connection, connect_until_closed, get, pattern};
use test_support::process::{Process, output, wait_for};
use vestibule_measure::rounds::Rounds;

use super::{Programs, Stack, mebibytes};

const LIMIT: usize = 16 * 1024;

/// One in eight clients uploads this much, and another downloads it.
const EARLIER_BULK: usize = 2_000_000;

const NEW_BULK: usize = 64 << 20;
const ROUNDS: u32 = 21;
const LEAST_SPEED: f64 = 0.8;

type Transfer<'a> = &'a dyn Fn(&mut Connection) -> Result<()>;

pub(super) fn run(programs: &Programs<'_>) -> Result<()> {
    let start = || Stack::start(programs, &["--plain=8443", "--memory=1024"]);
    let mut stack = start()?;
    let empty = start()?;
    let bytes = pattern(NEW_BULK);
    let mut held = Vec::new();
    for index in 1..LIMIT {
        let mut connection = Connection::open(stack.address)?;
        match index % 8 {
            0 => upload(&mut connection, &bytes[..EARLIER_BULK])?,
            1 => download(&mut connection, EARLIER_BULK)?,
            _ => ensure!(connection.get("/hello-world")?.status == 200),
        }
        held.push(connection);
    }
    let up = speed_ratio(&stack, &empty, &|connection| upload(connection, &bytes))?;
    let down = speed_ratio(&stack, &empty, &|connection| download(connection, NEW_BULK))?;

    held.push(Connection::open(stack.address)?);
    for connection in &mut held {
        ensure!(connection.get("/hello-world")?.status == 200);
    }
    ensure!(connect_until_closed(stack.address) == Err(ErrorKind::ConnectionReset));
    println!(
        "{LIMIT} connections held in {:.0} MiB, a quarter of them after 2 MB of bulk: a new upload runs \
         at {up:.2} of its speed on an empty enclave, and a download at {down:.2}",
        mebibytes(stack.enclave.memory()?)
    );
    ensure!(up.min(down) >= LEAST_SPEED, "idle connections slow a new one down");

    let mut predecessor =
        std::mem::replace(&mut stack.proxy, Process::start(&mut stack.proxy_command)?);
    ensure!(predecessor.wait()?.success(), "the old proxy failed: {}", predecessor.log());
    expect_clean_ends(held)?;
    wait_for("a new client to be served", || get(stack.address, "/hello-world").ok())?;

    wait_for("that client to leave", || stack.footprint().ok())?;
    let refill = |_| {
        let mut connection = Connection::open(stack.address)?;
        connection.get("/hello-world").map(|_| connection)
    };
    let held = (0..LIMIT).map(refill).collect::<io::Result<_>>()?;
    let mut drain = Command::new(programs.built.path("vestibule-proxy")?);
    output(drain.args(["drain", "--simulate"]).arg(stack.dir.path()))?;
    ensure!(stack.enclave.wait()?.success(), "the enclave failed: {}", stack.enclave.log());
    expect_clean_ends(held)?;
    println!("with {LIMIT} connections open, a takeover and then a drain closed each one cleanly");
    Ok(())
}

fn upload(connection: &mut Connection, bytes: &[u8]) -> Result<()> {
    ensure!(connection.post("/discard", bytes)?.text() == bytes.len().to_string());
    Ok(())
}

fn download(connection: &mut Connection, length: usize) -> Result<()> {
    connection.ask(&format!("/bytes/{length}"))?;
    connection.head()?;
    let mut body = io::BufReader::with_capacity(1 << 18, (&mut connection.0).take(length as u64));
    ensure!(io::copy(&mut body, &mut io::sink())? == length as u64, "a download was cut");
    Ok(())
}

/// The median over interleaved pairs of runs, each on a new connection.
fn speed_ratio(full: &Stack, empty: &Stack, transfer: Transfer<'_>) -> Result<f64> {
    let time = |stack: &mut &Stack| -> Result<Duration> {
        let mut connection = Connection::open(stack.address)?;
        let start = Instant::now();
        transfer(&mut connection)?;
        let time = start.elapsed();
        // The enclave has room for one more only once this one has ended.
        connection.socket().shutdown(std::net::Shutdown::Write)?;
        ensure!(connection.rest().1.is_ok());
        std::thread::sleep(Duration::from_millis(20));
        Ok(time)
    };
    Ok(Rounds::measure(ROUNDS, &mut [empty, full], time)?.ratio(0, 1, Duration::as_secs_f64))
}

fn expect_clean_ends(connections: Vec<Connection>) -> Result<()> {
    for mut connection in connections {
        let ending = connection.rest();
        ensure!(ending == (Vec::new(), Ok(())), "an idle connection ended with {ending:?}");
    }
    Ok(())
}
