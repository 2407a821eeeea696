//! curl's time for one download, natively and through transparent egress.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use test_support::process::output;
use vestibule_measure::rounds::Rounds;

use super::nginx;
use super::testbed::{OUTER_CORE, Stack, Testbed, compare_times, run_line};

/// A name, the bytes, and the rounds.
const SIZES: [(&str, u64, u32); 5] = [
    ("1 kB", 1_000, 21),
    ("100 kB", 100_000, 21),
    ("1 MB", 1_000_000, 21),
    ("10 MB", 10_000_000, 9),
    ("100 MB", 100_000_000, 3),
];

/// Limits the outside network alone: the enclave's loopback and the link are elsewhere.
const SHAPE: &str = "tc qdisc add dev lo root tbf rate 1gbit burst 128k latency 20ms";
const UNSHAPE: &str = "tc qdisc del dev lo root";

pub(super) fn measure(testbed: &Testbed<'_>) -> Result<()> {
    let _server = nginx::native(testbed, OUTER_CORE)?;
    let stack = testbed.idle_stack()?;
    println!("| curl, native → inside | HTTP | HTTPS | HTTPS, on a network of 1 Gbit/s |");
    println!("|---|---|---|---|");
    for (name, size, rounds) in SIZES {
        File::create(testbed.file("file"))?.set_len(size)?;
        let time = |scheme| time(testbed, &stack, scheme, size, rounds);
        let http = time("http")?;
        let https = time("https")?;
        let shaped = match run_line(testbed, SHAPE) {
            Ok(_) => time("https").and_then(|time| run_line(testbed, UNSHAPE).map(|_| time))?,
            Err(_) => "not run: `tc` could not add tbf".into(),
        };
        println!("| {name} | {http} | {https} | {shaped} |");
    }
    Ok(())
}

/// By curl's own clock, from before the look-up to the last byte.
fn time(
    testbed: &Testbed<'_>,
    stack: &Stack,
    scheme: &str,
    size: u64,
    rounds: u32,
) -> Result<String> {
    let url = format!("{scheme}://files.test/file");
    let ca = testbed.file("cert.pem").display().to_string();
    let report = "%{size_download} %{time_total}";
    let curl = ["curl", "-fsS", "--cacert", &ca, "-o", "/dev/null", "-w", report, &url];
    let rounds = Rounds::measure(rounds, &mut stack.sides(&curl), |curl| {
        let report = output(curl)?;
        let (bytes, seconds) = report.split_once(' ').context("curl printed no time")?;
        ensure!(bytes == size.to_string(), "{bytes} of {size} bytes came");
        Ok(seconds.parse()?)
    })?;
    Ok(compare_times(&rounds))
}
