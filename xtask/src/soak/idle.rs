//! What idle connections cost the proxy.

use std::time::Duration;

use anyhow::{Result, ensure};
use test_support::client::Connection;

use super::Stack;

const MOST_BYTES_EACH: u64 = 1024;
const IDLE_TIME: Duration = Duration::from_secs(3);

pub(super) fn run(stack: &mut Stack) -> Result<()> {
    let idle_cpu = || -> Result<Duration> {
        let before = stack.proxy.cpu_time()?;
        std::thread::sleep(IDLE_TIME);
        Ok(stack.proxy.cpu_time()? - before)
    };
    let empty_cpu = idle_cpu()?;
    let empty = stack.proxy.memory()?;
    let mut held = Vec::new();
    let mut cost_at = |count: u64| -> Result<u64> {
        while (held.len() as u64) < count {
            let mut connection = Connection::open(stack.address)?;
            ensure!(connection.get("/hello-world")?.text() == "hello world");
            held.push(connection);
        }
        Ok((stack.proxy.memory()? - empty) / count)
    };
    let few = cost_at(1000)?;
    let many = cost_at(10_000)?;
    let cpu = idle_cpu()?;
    println!(
        "idle: the proxy holds {few} bytes each at 1,000 connections and {many} at 10,000; \
         in {IDLE_TIME:?} it uses {cpu:.1?} of CPU, and {empty_cpu:.1?} with none"
    );
    ensure!(stack.metric("connections_open")? == 10_000, "some connections were closed");
    ensure!(many <= MOST_BYTES_EACH && many <= few, "idle connections cost too much memory");
    ensure!(cpu < IDLE_TIME / 200, "idle connections cost CPU");
    Ok(())
}
