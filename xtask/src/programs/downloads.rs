//! curl's time for one download, natively and through transparent egress.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use test_support::process::output;

use super::nginx;
use super::rounds::Rounds;
use super::stage::{OUTER_CORE, Stack, Stage, run_line};

/// A name, the bytes, and the rounds.
const SIZES: [(&str, u64, usize); 5] = [
    ("1 kB", 1_000, 21),
    ("100 kB", 100_000, 21),
    ("1 MB", 1_000_000, 21),
    ("10 MB", 10_000_000, 9),
    ("100 MB", 100_000_000, 3),
];

/// It holds back the outside network alone: the enclave's loopback and the link are elsewhere.
const SHAPE: &str = "tc qdisc add dev lo root tbf rate 1gbit burst 128k latency 20ms";
const UNSHAPE: &str = "tc qdisc del dev lo root";

pub(super) fn measure(stage: &Stage<'_>) -> Result<()> {
    let (_server, stack) = (nginx::native(stage, OUTER_CORE)?, stage.idle_stack()?);
    println!("| curl, native → inside | HTTP | HTTPS | HTTPS, on a network of 1 Gbit/s |");
    println!("|---|---|---|---|");
    for (name, size, rounds) in SIZES {
        File::create(stage.file("file"))?.set_len(size)?;
        let time = |scheme| time(stage, &stack, scheme, size, rounds);
        let (http, https) = (time("http")?, time("https")?);
        let shaped = match run_line(stage, SHAPE) {
            Ok(_) => time("https").and_then(|time| run_line(stage, UNSHAPE).map(|_| time))?,
            Err(_) => "not run: `tc` could not add tbf".into(),
        };
        println!("| {name} | {http} | {https} | {shaped} |");
    }
    Ok(())
}

/// By curl's own clock, from before the look-up to the last byte.
fn time(
    stage: &Stage<'_>,
    stack: &Stack,
    scheme: &str,
    size: u64,
    rounds: usize,
) -> Result<String> {
    let (url, ca) =
        (format!("{scheme}://files.test/file"), stage.file("cert.pem").display().to_string());
    let report = "%{size_download} %{time_total}";
    let curl = ["curl", "-fsS", "--cacert", &ca, "-o", "/dev/null", "-w", report, &url];
    let rounds = Rounds::take(rounds, &mut stack.sides(&curl), |curl| {
        let report = output(curl)?;
        let (bytes, seconds) = report.split_once(' ').context("curl printed no time")?;
        ensure!(bytes == size.to_string(), "{bytes} of {size} bytes came");
        Ok(seconds.parse()?)
    })?;
    Ok(rounds.times())
}
