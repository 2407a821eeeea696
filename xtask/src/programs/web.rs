//! nginx behind the proxy and the supervisor, beside the same nginx on its own.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use test_support::process::output;
use vestibule_measure::rounds::Rounds;

use super::nginx;
use super::testbed::{OUTER_CORE, PROGRAM_CORE, Server, Stack, Testbed};

const MANIFEST: &str = "ingress:
  - {listen_port: 8080, forward_to: 81, tls: passthrough}
  - {listen_port: 8081, forward_to: 'unix:plain.sock', tls: passthrough}
  - {listen_port: 8443, forward_to: 80, tls: {self_signed: [a.test]}}
  - {listen_port: 8444, forward_to: 'unix:nginx.sock', tls: {self_signed: [a.test]}}";

/// A name, a URL, and the index of the native route to compare it with.
const ROUTES: [(&str, &str, usize); 6] = [
    ("Native", "http://127.0.0.1:80/", 0),
    ("Bytes, to loopback", "http://127.0.0.1:8080/", 0),
    ("Bytes, to a Unix socket", "http://127.0.0.1:8081/", 0),
    ("Native TLS", "https://127.0.0.1:443/", 3),
    ("Our TLS, to loopback", "https://127.0.0.1:8443/", 3),
    ("Our TLS, to a Unix socket", "https://127.0.0.1:8444/", 3),
];

const RATE_ROUNDS: u32 = 7;

const OFFERS: [&str; 4] = ["1000", "2000", "4000", "8000"];
const LATENCY_ROUNDS: u32 = 3;

fn start(testbed: &Testbed<'_>) -> Result<(Server, Stack)> {
    let socket = |name| format!("unix:{}", testbed.file(name).display());
    let listen = ["80", "81", &socket("nginx.sock"), &socket("plain.sock")];
    let words = nginx::configure(testbed, "inside", &listen)?;
    let inside = testbed.stack(MANIFEST, &words.each_ref().map(String::as_str))?;
    Ok((nginx::native(testbed, PROGRAM_CORE)?, inside))
}

pub(super) fn measure_rate(testbed: &Testbed<'_>) -> Result<()> {
    let _servers = start(testbed)?;
    let rounds = Rounds::measure(RATE_ROUNDS, &mut { ROUTES }, |&mut (_, url, _)| {
        // wrk would count the handshakes, which can take most of a second.
        if url.starts_with("https") {
            let run = generate(testbed, url, &["-c", "100", "-d", "800ms"])?;
            return run["requests_per_second"].as_f64().context("no rate was reported");
        }
        let report =
            output(testbed.command(OUTER_CORE, "wrk").args(["-t1", "-c100", "-d1s", url]))?;
        ensure!(!report.contains("errors") && !report.contains("Non-2xx"), "{report}");
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
        Ok(rate.context("wrk printed no result")?.trim().parse()?)
    })?;
    println!("| nginx, 100 keep-alive clients | req/s | Of native |");
    println!("|---|---|---|");
    for (route, (name, _, native)) in ROUTES.into_iter().enumerate() {
        let rate = rounds.median(route, f64::clone);
        let ratio = rounds.ratio(route, native, f64::clone);
        println!("| {name} | {rate:.0} | {ratio:.2} |");
    }
    Ok(())
}

pub(super) fn measure_latency(testbed: &Testbed<'_>) -> Result<()> {
    let _servers = start(testbed)?;
    let rounds = Rounds::measure(LATENCY_ROUNDS, &mut { ROUTES }, |&mut (_, url, _)| {
        let sweep =
            generate(testbed, url, &["-c", "32", "-d", "400ms", "--rate", &OFFERS.join(",")])?;
        let steps = (0..OFFERS.len()).map(|step| {
            let [p50, p99] =
                ["p50", "p99"].map(|key| sweep["steps"][step]["latency_us"][key].as_f64());
            p50.zip(p99).context("no latency was reported")
        });
        steps.collect::<Result<Vec<_>>>()
    })?;
    println!("| nginx, p50 / p99 in µs | {} req/s |", OFFERS.join(" req/s | "));
    println!("|---|{}", "---|".repeat(OFFERS.len()));
    for (route, (name, ..)) in ROUTES.into_iter().enumerate() {
        let cells = (0..OFFERS.len()).map(|step| {
            let p50 = rounds.median(route, |run| run[step].0);
            let p99 = rounds.median(route, |run| run[step].1);
            format!(" {p50:.0} / {p99:.0} |")
        });
        println!("| {name} |{}", cells.collect::<String>());
    }
    Ok(())
}

/// One run of our load generator, which fails if any request does.
fn generate(testbed: &Testbed<'_>, url: &str, options: &[&str]) -> Result<Value> {
    let mut load = testbed.ours("vestibule-loadgen")?;
    load.args(["http", url, "--warm-up", "50ms", "--json", "run.json"]).args(options);
    output(load.args(url.starts_with("https").then_some("--insecure")))?;
    Ok(serde_json::from_slice(&std::fs::read(testbed.file("run.json"))?)?)
}
