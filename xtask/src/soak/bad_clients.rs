//! Thousands of badly behaved clients, and how a good one fares beside them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use test_support::client::{Connection, get, pattern};

use super::{ENCLAVE_MEMORY, Stack, mebibytes};

pub(super) fn abort(stack: &mut Stack) -> Result<()> {
    let baseline = stack.footprint()?;
    for round in 0..100_000 {
        let mut connection = Connection::open(stack.address)?;
        match round % 100 {
            0 => connection.ask("/bytes/1000000").and_then(|()| connection.head()).map(drop)?,
            1..50 => connection.ask("/hello-world")?,
            _ => {}
        }
        connection.abort();
    }
    let after = stack.footprint()?;
    let proxy = after.check_against(&baseline, 0)?;
    let enclave = after.check_against(&baseline, 1)?;
    println!("100,000 aborts: {proxy}; {enclave}");
    Ok(())
}

pub(super) fn stall(stack: &mut Stack) -> Result<()> {
    let open_many = |opening: &str| -> Result<Vec<Connection>> {
        let join = |_| {
            let connection = Connection::open(stack.address)?;
            // Otherwise a thousand socket buffers would reach the machine's own limit for TCP.
            rustix::net::sockopt::set_socket_recv_buffer_size(connection.socket(), 16 * 1024)?;
            connection.send(opening)?;
            Ok(connection)
        };
        (0..1000).map(join).collect()
    };
    let _not_reading = open_many("GET /bytes/1000000000 HTTP/1.1\r\n\r\n")?;
    let slow = open_many("POST /sha256 HTTP/1.1\r\ncontent-length: 1000000\r\n\r\n")?;
    let mut latencies = Vec::new();
    for _ in 0..10 {
        slow.iter().try_for_each(|connection| connection.send("x"))?;
        for _ in 0..100 {
            let start = Instant::now();
            ensure!(get(stack.address, "/hello-world")?.text() == "hello world");
            latencies.push(start.elapsed());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    ensure!(get(stack.address, "/bytes/50000000")?.body == pattern(50_000_000));
    ensure!(stack.metric("connections_open")? >= 2000, "slow clients were cut");
    latencies.sort();
    println!(
        "beside 1,000 clients that stop reading and 1,000 that send a byte a second: all 1,000 new \
         connections served, p50 {:.1?}, p99 {:.1?}; the proxy peaked at {:.0} MiB and the enclave at {:.0}",
        latencies[500],
        latencies[990],
        mebibytes(stack.proxy.peak_memory()?),
        mebibytes(stack.enclave.peak_memory()?),
    );
    Ok(())
}

pub(super) fn exhaust_memory(stack: &mut Stack) -> Result<()> {
    let mut bystander = Connection::open(stack.address)?;
    let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(63_000));
    let mut clients = Vec::new();
    for round in 0..15_000 {
        clients.extend(
            Connection::open(stack.address).ok().filter(|client| client.send(&head).is_ok()),
        );
        if round % 100 == 0 {
            ensure!(bystander.get("/hello-world")?.status == 200);
        }
    }
    std::thread::sleep(Duration::from_secs(2));
    ensure!(get(stack.address, "/hello-world")?.status == 200);
    let peak = stack.enclave.peak_memory()?;
    let shed = stack.metric(r#"enclave_connections_shed_total{cid="16"}"#)?;
    println!(
        "15,000 clients with 63 KB of unfinished head each: the enclave peaked at {:.0} MiB, and cut {shed}",
        mebibytes(peak)
    );
    ensure!(peak < ENCLAVE_MEMORY << 20 && shed > 0, "the enclave would have run out of memory");
    Ok(())
}
