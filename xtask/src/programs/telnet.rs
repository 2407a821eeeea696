//! A scripted telnet session, in which each line is sent only once the last has been answered.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::net::{Shutdown, shutdown};
use rustix::thread::{CpuSet, sched_setaffinity};
use vestibule_measure::rounds::Rounds;

use super::testbed::{OUTER_CORE, Testbed, compare_times};

/// On its usual port, telnet would begin by negotiating options.
pub(super) const CLIENT: [&str; 5] = ["timeout", "60", "inetutils-telnet", "shell.test", "2323"];
pub(super) const LINES: usize = 100;

const ROUNDS: u32 = 31;

pub(super) fn measure(testbed: &Testbed<'_>) -> Result<()> {
    let stack = testbed.idle_stack()?;
    let rounds = with_server(|| Rounds::measure(ROUNDS, &mut stack.sides(&CLIENT), run_session))?;
    let times = compare_times(&rounds);
    println!("telnet, from its start to its exit, with {LINES} round trips: {times}");
    Ok(())
}

/// Runs `work` beside a server that greets each client, and then repeats its lines in capitals.
pub(super) fn with_server<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let listener = TcpListener::bind("shell.test:2323")?;
    let serve = || -> Result<()> {
        let mut core = CpuSet::new();
        core.set(OUTER_CORE.parse()?);
        sched_setaffinity(None, &core)?;
        loop {
            let mut client = &listener.accept()?.0;
            client.write_all(b"WELCOME\r\n")?;
            for line in BufReader::new(client).lines().map_while(Result::ok) {
                client.write_all(format!("{}\r\n", line.to_uppercase()).as_bytes())?;
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(serve);
        let outcome = work();
        shutdown(&listener, Shutdown::Both)?;
        outcome
    })
}

/// Returns the seconds that it took.
pub(super) fn run_session(telnet: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let mut child =
        telnet.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut keys, screen) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let mut screen = BufReader::new(screen).lines().map_while(Result::ok);
    let mut talk = || {
        ensure!(screen.any(|line| line == "WELCOME"), "telnet did not connect");
        for number in 0..LINES {
            keys.write_all(format!("line {number}\n").as_bytes())?;
            let answer = screen.next();
            ensure!(answer == Some(format!("LINE {number}")), "line {number} got {answer:?}");
        }
        Ok(())
    };
    let outcome = talk();
    drop(keys);
    child.wait()?;
    outcome.map(|()| start.elapsed().as_secs_f64())
}
