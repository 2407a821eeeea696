//! Load and faults against the release builds, in simulation, on loopback. It stops by itself.

mod bad_clients;
mod full;
mod hoarders;
mod idle;
mod kills;

use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use tempfile::TempDir;
use test_support::client::get;
use test_support::process::{Process, raise_descriptor_limit, wait_for};

use crate::cargo::Built;
use crate::lab;

/// In MiB.
const ENCLAVE_MEMORY: u64 = 512;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How often to kill the proxy or the enclave
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(20..))]
    kills: u64,
    /// The proxy's --driver
    #[arg(long, value_name = "NAME", default_value = "auto")]
    driver: String,
    /// Run only these trials
    trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Trial {
    Idle,
    Kills,
    Freeze,
    Aborts,
    Stalls,
    Heads,
    Full,
    Hoarders,
    /// The hoarders again, against a guest of the lab
    Guest,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    raise_descriptor_limit()?;
    let built = Built::release()?;
    println!("Simulated VSOCK, release builds, default limits, a {ENCLAVE_MEMORY} MiB enclave");
    let programs = Programs { built, driver: &options.driver };
    let stack =
        || Stack::start(&programs, &["--plain=8443", &format!("--memory={ENCLAVE_MEMORY}")]);
    let all = options.trials.is_empty().then(Trial::value_variants);
    all.unwrap_or(&options.trials).iter().try_for_each(|trial| match trial {
        Trial::Idle => idle::run(&mut stack()?),
        Trial::Kills => kills::run(&mut stack()?, options.kills / 2),
        Trial::Freeze => kills::freeze(&mut stack()?),
        Trial::Aborts => bad_clients::abort(&mut stack()?),
        Trial::Stalls => bad_clients::stall(&mut stack()?),
        Trial::Heads => bad_clients::exhaust_memory(&mut stack()?),
        Trial::Full => full::run(&programs),
        Trial::Hoarders => hoarders::run(&programs),
        Trial::Guest => lab::check_hoarders(),
    })
}

struct Programs<'a> {
    built: Built,
    driver: &'a str,
}

/// hello-world behind the proxy. Either can be replaced, and the addresses stay.
struct Stack {
    enclave: Process,
    proxy: Process,
    enclave_command: Command,
    proxy_command: Command,
    address: SocketAddr,
    admin: SocketAddr,
    dir: TempDir,
}

impl Stack {
    fn start(Programs { built, driver }: &Programs<'_>, enclave_flags: &[&str]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        // Clients connect from 127.0.0.1, so while the proxy is down none can take its port here.
        let free = [TcpListener::bind("127.0.0.2:0")?, TcpListener::bind("127.0.0.2:0")?];
        let address = free[0].local_addr()?;
        let admin = free[1].local_addr()?;
        drop(free);
        let mut enclave_command = Command::new(built.path("hello-world")?);
        enclave_command.args(enclave_flags).arg("--simulate").arg(dir.path());
        let mut proxy_command = Command::new(built.path("vestibule-proxy")?);
        proxy_command.args(["--bind", "127.0.0.2", "--driver", driver]);
        proxy_command.args(["--publish", &format!("{}:8443", address.port())]);
        proxy_command.args(["--admin", &admin.to_string(), "--simulate"]).arg(dir.path());
        proxy_command.arg("--handover").arg(dir.path().join("handover"));
        let enclave = Process::start(&mut enclave_command)?;
        let proxy = Process::start(&mut proxy_command)?;
        let stack = Self { enclave, proxy, enclave_command, proxy_command, address, admin, dir };
        stack.wait_until_ready(true)?;
        Ok(stack)
    }

    fn wait_until_ready(&self, ready: bool) -> Result<()> {
        let is_ready = || get(self.admin, "/readyz").is_ok_and(|reply| reply.status == 200);
        wait_for("readiness to change", || (is_ready() == ready).then_some(()))
    }

    fn metric(&self, series: &str) -> Result<u64> {
        test_support::client::metric(self.admin, series)
            .with_context(|| format!("there is no {series}"))
    }

    /// Waits until neither side has a client, and then measures both.
    fn footprint(&self) -> Result<Footprint> {
        for series in ["connections_open", r#"enclave_connections_open{cid="16"}"#] {
            wait_for(series, || self.metric(series).ok().filter(|&open| open == 0))?;
        }
        Ok(Footprint([Usage::of(&self.proxy)?, Usage::of(&self.enclave)?]))
    }
}

/// The proxy's and the enclave's, with no client.
#[derive(Debug)]
struct Footprint([Usage; 2]);

#[derive(Debug)]
struct Usage {
    sockets: usize,
    pipes: usize,
    memory: u64,
}

impl Usage {
    fn of(process: &Process) -> Result<Self> {
        let open = std::fs::read_dir(format!("/proc/{}/fd", process.id()))?;
        let open: Vec<_> = open.filter_map(|entry| entry.ok()?.path().read_link().ok()).collect();
        let count =
            |kind| open.iter().filter(|target| target.to_string_lossy().starts_with(kind)).count();
        Ok(Self { sockets: count("socket:"), pipes: count("pipe:"), memory: process.memory()? })
    }
}

impl Footprint {
    /// Each worker keeps up to 8 pipes and 4 MiB of buffers for the next client, and the allocator
    /// keeps some memory too. Anything beyond that is a leak.
    fn check_against(&self, baseline: &Self, side: usize) -> Result<String> {
        let workers = std::thread::available_parallelism()?.get();
        let now = &self.0[side];
        let before = &baseline.0[side];
        let name = ["proxy", "enclave"][side];
        let is_back = now.sockets <= before.sockets
            && now.pipes <= before.pipes + workers * 16
            && now.memory <= before.memory + workers as u64 * (8 << 20);
        anyhow::ensure!(is_back, "the {name} leaks: it had {before:?}, and has {now:?}");
        Ok(format!(
            "{name}: {} sockets (was {}), {:.1} MiB (was {:.1})",
            now.sockets,
            before.sockets,
            mebibytes(now.memory),
            mebibytes(before.memory)
        ))
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
