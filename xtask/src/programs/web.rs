//! nginx behind the proxy and the supervisor, beside the same nginx on its own.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use test_support::process::output;

use super::nginx;
use super::rounds::{Rounds, verdict};
use super::stage::{OUTER_CORE, PROGRAM_CORE, Server, Stack, Stage};

const MANIFEST: &str = "ingress:
  - {listen_port: 8080, forward_to: 81, tls: passthrough}
  - {listen_port: 8081, forward_to: 'unix:plain.sock', tls: passthrough}
  - {listen_port: 8443, forward_to: 80, tls: {self_signed: [a.test]}}
  - {listen_port: 8444, forward_to: 'unix:nginx.sock', tls: {self_signed: [a.test]}}";

/// A name, a URL, and which way is its native one.
const WAYS: [(&str, &str, usize); 6] = [
    ("Native", "http://127.0.0.1:80/", 0),
    ("Bytes, to loopback", "http://127.0.0.1:8080/", 0),
    ("Bytes, to a Unix socket", "http://127.0.0.1:8081/", 0),
    ("Native TLS", "https://127.0.0.1:443/", 3),
    ("Our TLS, to loopback", "https://127.0.0.1:8443/", 3),
    ("Our TLS, to a Unix socket", "https://127.0.0.1:8444/", 3),
];

const TARGET: f64 = 0.7;
const RATE_ROUNDS: usize = 7;

const OFFERS: [&str; 4] = ["1000", "2000", "4000", "8000"];
const LATENCY_ROUNDS: usize = 3;

fn start(stage: &Stage<'_>) -> Result<(Server, Stack)> {
    let socket = |name| format!("unix:{}", stage.file(name).display());
    let listen = ["80", "81", &socket("nginx.sock"), &socket("plain.sock")];
    let words = nginx::configure(stage, "inside", &listen)?;
    let inside = stage.stack(MANIFEST, &words.each_ref().map(String::as_str))?;
    Ok((nginx::native(stage, PROGRAM_CORE)?, inside))
}

pub(super) fn measure_rate(stage: &Stage<'_>) -> Result<()> {
    let _servers = start(stage)?;
    let rounds = Rounds::take(RATE_ROUNDS, &mut { WAYS }, |&mut (_, url, _)| {
        // wrk would count the handshakes, which can take most of a second.
        if url.starts_with("https") {
            let run = generate(stage, url, &["-c", "100", "-d", "800ms"])?;
            return run["requests_per_second"].as_f64().context("no rate was reported");
        }
        let report = output(stage.command(OUTER_CORE, "wrk").args(["-t1", "-c100", "-d1s", url]))?;
        ensure!(!report.contains("errors") && !report.contains("Non-2xx"), "{report}");
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
        Ok(rate.context("wrk printed no result")?.trim().parse()?)
    })?;
    println!("| nginx, 100 keep-alive clients | req/s | Of native | At least {TARGET} |");
    println!("|---|---|---|---|");
    for (way, (name, _, native)) in WAYS.into_iter().enumerate() {
        let (rate, ratio) = (rounds.median(way), rounds.ratio(way, native));
        let verdict = if way == native { "" } else { verdict(ratio >= TARGET) };
        println!("| {name} | {rate:.0} | {ratio:.2} | {verdict} |");
    }
    Ok(())
}

pub(super) fn measure_latency(stage: &Stage<'_>) -> Result<()> {
    let _servers = start(stage)?;
    let rounds = Rounds::take(LATENCY_ROUNDS, &mut { WAYS }, |&mut (_, url, _)| {
        let sweep =
            generate(stage, url, &["-c", "32", "-d", "400ms", "--rate", &OFFERS.join(",")])?;
        let steps = (0..OFFERS.len()).map(|step| {
            let [p50, p99] =
                ["p50", "p99"].map(|key| sweep["steps"][step]["latency_us"][key].as_f64());
            p50.zip(p99).context("no latency was reported")
        });
        steps.collect::<Result<Vec<_>>>()
    })?;
    println!("| nginx, p50 / p99 in µs | {} req/s |", OFFERS.join(" req/s | "));
    println!("|---|{}", "---|".repeat(OFFERS.len()));
    for (way, (name, ..)) in WAYS.into_iter().enumerate() {
        let cells = (0..OFFERS.len()).map(|step| {
            let (p50, p99) = (
                rounds.median_of(way, |run| run[step].0),
                rounds.median_of(way, |run| run[step].1),
            );
            format!(" {p50:.0} / {p99:.0} |")
        });
        println!("| {name} |{}", cells.collect::<String>());
    }
    Ok(())
}

/// One run of our load generator, which fails if any request does.
fn generate(stage: &Stage<'_>, url: &str, options: &[&str]) -> Result<Value> {
    let mut load = stage.ours("vestibule-loadgen")?;
    load.args(["http", url, "--warm-up", "50ms", "--json", "run.json"]).args(options);
    output(load.args(url.starts_with("https").then_some("--insecure")))?;
    Ok(serde_json::from_slice(&std::fs::read(stage.file("run.json"))?)?)
}
