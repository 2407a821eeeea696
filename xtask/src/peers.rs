//! The proxy beside direct TCP, a bare hyper server and HAProxy, all under wrk.
//!
//! wrk and whichever proxy is measured share one core, and the server has the other.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::process::{Process, output, wait_for};

use crate::cargo::Built;
use crate::packages;

const CLIENT_CORE: &str = "0";
const SERVER_CORE: &str = "1";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How many times each path is measured, in turn with the others
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of each measurement
    #[arg(long, default_value_t = 1)]
    seconds: u16,
    /// Keep-alive clients
    #[arg(long, default_value_t = 100)]
    clients: u16,
}

struct Contender<'a> {
    name: &'static str,
    address: SocketAddr,
    server: &'a Process,
    rates: Vec<f64>,
    server_micros: Vec<f64>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    packages::require(&[("wrk", "wrk"), ("haproxy", "haproxy"), ("taskset", "util-linux")])?;
    let built = Built::release()?;
    let dir = tempfile::tempdir()?;
    let ours = |core, name| -> Result<Command> {
        let mut command = pinned(core, built.path(name)?);
        command.arg("--simulate").arg(dir.path());
        Ok(command)
    };
    let app = Process::start(ours(SERVER_CORE, "hello-world")?.args([
        "--plain",
        "8443",
        "--direct",
        "127.0.0.1:0",
    ]))?;
    let bare = Process::start(&mut pinned(SERVER_CORE, built.path("bare-hyper")?))?;
    let canned = Process::start(&mut pinned(CLIENT_CORE, built.path("canned-reply")?))?;
    let full = Process::start(ours(CLIENT_CORE, "vestibule-proxy")?.args(["--publish", "0:8443"]))?;
    let raw = Process::start(
        ours(CLIENT_CORE, "vestibule-proxy")?.args(["--forward", "tcp:127.0.0.1:0=vsock:16:8443"]),
    )?;
    let (_haproxy, haproxy_address) = start_haproxy(dir.path())?;

    let mut contenders = [
        ("direct", app.tcp("direct")?, &app),
        ("bare hyper", bare.tcp("direct")?, &bare),
        ("full (links)", full.tcp("ingress:8443")?, &app),
        ("--forward (raw)", raw.tcp("forward")?, &app),
        ("ceiling for any proxy", canned.tcp("direct")?, &canned),
        ("HAProxy (raw)", haproxy_address, &app),
    ]
    .map(|(name, address, server)| Contender {
        name,
        address,
        server,
        rates: Vec::new(),
        server_micros: Vec::new(),
    });
    for round in 0..usize::from(options.rounds) {
        eprintln!("round {} of {}", round + 1, options.rounds);
        for turn in 0..contenders.len() {
            contenders[(round + turn) % contenders.len()].measure(options)?;
        }
    }

    println!(
        "Simulated VSOCK, {} keep-alive clients, medians of {} interleaved runs\n",
        options.clients, options.rounds
    );
    println!("| Path | req/s | Of direct | Of HAProxy | Server CPU per request |");
    println!("|---|---|---|---|---|");
    let [direct, .., haproxy] = &contenders;
    for Contender { name, rates, server_micros, .. } in &contenders {
        // Ratios are taken within a round, so that the machine's drift cancels.
        let share = |other: &Contender<'_>| {
            median(
                &rates
                    .iter()
                    .zip(&other.rates)
                    .map(|(ours, theirs)| ours / theirs)
                    .collect::<Vec<_>>(),
            )
        };
        let (rate, cpu) = (median(rates), median(server_micros));
        println!(
            "| {name} | {rate:.0} | {:.2} | {:.2} | {cpu:.1} µs |",
            share(direct),
            share(haproxy)
        );
    }
    Ok(())
}

impl Contender<'_> {
    fn measure(&mut self, options: &Options) -> Result<()> {
        let before = self.server.cpu_time()?;
        let mut wrk = pinned(CLIENT_CORE, Path::new("wrk"));
        wrk.args(["-t1", &format!("-c{}", options.clients), &format!("-d{}s", options.seconds)]);
        let report = output(wrk.arg(format!("http://{}/hello-world", self.address)))?;
        let cpu = self.server.cpu_time()? - before;
        ensure!(
            !report.contains("errors") && !report.contains("Non-2xx"),
            "{} failed:\n{report}",
            self.name
        );
        let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
        let requests = report.lines().find_map(|line| Some(line.split_once(" requests in")?.0));
        let (rate, requests) = rate.zip(requests).context("wrk printed no result")?;
        self.rates.push(rate.trim().parse()?);
        self.server_micros.push(cpu.as_secs_f64() * 1e6 / requests.trim().parse::<f64>()?);
        Ok(())
    }
}

fn pinned(core: &str, program: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program);
    command
}

fn start_haproxy(dir: &Path) -> Result<(Process, SocketAddr)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let config = dir.join("haproxy.cfg");
    let text = format!(
        "global\n nbthread 1\n maxconn 4000\n\
         defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n\
         listen enclave\n bind {address}\n server raw unix@{}/16-8443.sock\n",
        dir.display(),
    );
    std::fs::write(&config, text)?;
    let haproxy = Process::spawn(
        pinned(CLIENT_CORE, &packages::find("haproxy")?).arg("-db").arg("-f").arg(config),
    )?;
    wait_for("HAProxy to listen", || TcpStream::connect(address).ok())?;
    Ok((haproxy, address))
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}
