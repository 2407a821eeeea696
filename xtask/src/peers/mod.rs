//! The proxy beside HAProxy, nginx and socat, in front of the same enclave.
//!
//! The clients and the proxies share one core, and the enclave has the other. Connections to all
//! contenders stay open, and each is loaded for a short turn in rotation. A shared machine's speed
//! drifts within seconds, but hardly within a round, so ratios are taken within a round.

mod client;
mod contenders;
mod cpu;
mod enclave;
mod load;
mod parent;
mod ratios;
mod relays;
mod results;
mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use test_support::process::raise_descriptor_limit;
use vestibule_measure::rounds::Rounds;

use self::contenders::{Contender, Driver};
use self::enclave::{Enclave, Page};
use self::load::Load;
use self::results::Results;
use self::workload::Workload;
use crate::cargo::{Built, workspace};
use crate::packages;

/// These fill caches and grow buffers, and do not count.
const WARM_UP_ROUNDS: u32 = 2;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Which workloads to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Workload>,
    /// Which of the proxy's drivers to measure on links
    #[arg(long, value_delimiter = ',', default_value = "io-uring,epoll")]
    drivers: Vec<Driver>,
    /// The size of the reply to a small request [default: the 11 bytes of `hello world`]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(..=16 << 20))]
    reply_bytes: Option<u32>,
    /// How many turns each contender gets. Workloads with bulk get fewer and longer ones
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..=10_000))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=1000))]
    milliseconds: u32,
    /// Where to write the chart [default: target/peers.svg]
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    packages::require(&[
        ("socat", "socat"),
        ("haproxy", "haproxy"),
        ("nginx", "nginx-light libnginx-mod-stream"),
        ("openssl", "openssl"),
        ("taskset", "util-linux"),
    ])?;
    raise_descriptor_limit()?;
    let built = Built::release()?;
    let workloads =
        if options.rows.is_empty() { Workload::value_variants() } else { &options.rows };

    println!(
        "Simulated, not Nitro: medians of {} rounds, in turns of {} ms, with replies of {} bytes\n",
        options.rounds,
        options.milliseconds,
        Page(options.reply_bytes).bytes(),
    );
    let mut all = Vec::new();
    for &workload in workloads {
        let results = measure(&built, workload, options).context(workload)?;
        println!("{results}");
        all.push(results);
    }
    println!("{}", ratios::table(&all));

    let svg = options.svg.clone().unwrap_or_else(|| workspace().join("target/peers.svg"));
    std::fs::create_dir_all(svg.parent().unwrap_or(Path::new(".")))
        .and_then(|()| std::fs::write(&svg, ratios::svg(&all)))
        .with_context(|| format!("cannot write {}", svg.display()))?;
    eprintln!("the chart is in {}", svg.display());
    Ok(())
}

fn measure(built: &Built, workload: Workload, options: &Options) -> Result<Results> {
    eprintln!("measuring: {workload}");
    let page = Page(options.reply_bytes);
    let enclave = Enclave::start(built, workload, page)?;
    let contenders = Contender::of(workload, &options.drivers);
    let loads = contenders.iter().map(|&contender| {
        Load::connect(built, &enclave, contender, workload, page).context(contender)
    });
    let mut loads = loads.collect::<Result<Vec<_>>>()?;

    let stretch = workload.stretch();
    let time = Duration::from_millis(options.milliseconds.into()) * stretch;
    let mut take_rounds = |count: u32| {
        let count = count.div_ceil(stretch);
        Rounds::measure(count, &mut loads, |load| load.sample(time).context(load.contender))
    };
    take_rounds(WARM_UP_ROUNDS)?;
    let rounds = take_rounds(options.rounds)?;
    Ok(Results { workload, contenders, rounds })
}
