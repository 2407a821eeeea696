//! iperf3's client, natively and through transparent egress.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use test_support::process::{Process, output, wait_for};
use vestibule_measure::rounds::Rounds;

use super::testbed::{OUTER_CORE, Server, Testbed};

/// In Mbit/s.
const OFFERS: [u32; 5] = [100, 250, 500, 750, 1000];
const PEAK_ROUNDS: u32 = 3;
const UDP_ROUNDS: u32 = 3;

pub(super) fn measure(testbed: &Testbed<'_>) -> Result<()> {
    let stack = testbed.idle_stack()?;
    println!("| iperf3, Mbit/s offered | Direction | Native | Inside | Loss |");
    println!("|---|---|---|---|---|");
    for offer in OFFERS.map(Some).into_iter().chain([None]) {
        for (direction, flag) in [("out", ""), ("in", "--reverse")] {
            // One block of the default size would be 1% of a second at the lowest offer.
            let pace = offer.map_or(String::new(), |offer| format!("-b {offer}M -l 16K"));
            let line = format!("iperf3 --json -c speed.test -t 1 {flag} {pace}");
            let mut sides = stack.sides(&Vec::from_iter(line.split_whitespace()));
            let count = if offer.is_some() { 1 } else { PEAK_ROUNDS };
            let rounds = Rounds::measure(count, &mut sides, |client| {
                received(testbed, client, "bits_per_second").map(|rate| rate / 1e6)
            })?;
            let [native, inside] = [0, 1].map(|side| rounds.median(side, f64::clone));
            let loss = (1.0 - rounds.ratio(1, 0, f64::clone)) * 100.0;
            let offer = offer.map_or("flat out".into(), |offer| offer.to_string());
            println!("| {offer} | {direction} | {native:.1} | {inside:.1} | {loss:.2}% |");
        }
    }
    Ok(())
}

pub(super) fn measure_udp(testbed: &Testbed<'_>) -> Result<()> {
    let stack = testbed.idle_stack()?;
    println!(
        "| iperf3 over UDP at 100 Mbit/s, worst loss of {UDP_ROUNDS} runs | Direction | Native | Inside |"
    );
    println!("|---|---|---|---|");
    for (size, option) in [("1,400 bytes", "-l 1400"), ("iperf3's own size", "")] {
        for (direction, flag) in [("out", ""), ("in", "--reverse")] {
            let line = format!("iperf3 --json -c speed.test -u -b 100M -t 2 {option} {flag}");
            let mut worst = [0.0_f64; 2];
            for _ in 0..UDP_ROUNDS {
                let sides = stack.sides(&Vec::from_iter(line.split_whitespace()));
                for (worst, mut client) in worst.iter_mut().zip(sides) {
                    *worst = worst.max(received(testbed, &mut client, "lost_percent")?);
                }
            }
            println!("| {size} | {direction} | {:.2}% | {:.2}% |", worst[0], worst[1]);
        }
    }
    Ok(())
}

/// One of the receiver's figures. Between clients a server does not listen, so each has its own.
fn received(testbed: &Testbed<'_>, client: &mut Command, figure: &str) -> Result<f64> {
    let mut command = testbed.command(OUTER_CORE, "sh");
    command.args(["-c", "exec iperf3 --server --bind speed.test --one-off --forceflush >&2"]);
    let mut server = Process::spawn(&mut command).map(Server)?;
    wait_for("iperf3 to listen", || server.0.log().contains("listening").then_some(()))?;
    let report = output(client)?;
    server.0.wait()?;
    let figure = serde_json::from_str::<Value>(&report)?["end"]["sum_received"][figure].as_f64();
    figure.with_context(|| format!("iperf3 printed {report}"))
}
