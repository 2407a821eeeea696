//! The proxy beside socat, HAProxy and nginx, in front of the same hello-world.
//!
//! The load and whichever proxy is measured share one core, and the app has the other. Contenders
//! take turns, and ratios are taken within a round, so that the machine's drift cancels.

mod contenders;
mod load;
mod ratios;
mod results;
mod workload;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use test_support::process::raise_descriptor_limit;
use vestibule_measure::rounds::Rounds;

use self::contenders::{Contender, Testbed};
use self::results::Results;
use self::workload::Workload;
use crate::cargo::{Built, workspace};
use crate::packages;

const CLIENT_CORE: &str = "0";
const SERVER_CORE: &str = "1";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Which workloads to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Workload>,
    /// How many times each contender is measured, in turn with the others
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of each measurement, which is doubled for 1,000 clients
    #[arg(long, default_value_t = 700, value_parser = clap::value_parser!(u32).range(100..=600_000))]
    milliseconds: u32,
    /// Where to write the chart [default: target/peers.svg]
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    packages::require(&[
        ("wrk", "wrk"),
        ("socat", "socat"),
        ("haproxy", "haproxy"),
        ("nginx", "nginx-light libnginx-mod-stream"),
        ("taskset", "util-linux"),
    ])?;
    raise_descriptor_limit()?;
    let built = Built::release()?;
    let workloads =
        if options.rows.is_empty() { Workload::value_variants() } else { &options.rows };

    println!("Simulated VSOCK, medians of {} interleaved rounds\n", options.rounds);
    let mut ratios = Vec::new();
    for &workload in workloads {
        let results = measure(&built, workload, options)?;
        println!("{results}");
        ratios.extend(ratios::of(&results));
    }
    println!("{}", ratios::table(&ratios));

    let svg = options.svg.clone().unwrap_or_else(|| workspace().join("target/peers.svg"));
    std::fs::create_dir_all(svg.parent().unwrap_or(Path::new(".")))
        .and_then(|()| std::fs::write(&svg, ratios::svg(&ratios)))
        .with_context(|| format!("cannot write {}", svg.display()))?;
    eprintln!("the chart is in {}", svg.display());
    Ok(())
}

fn measure(built: &Built, workload: Workload, options: &Options) -> Result<Results> {
    eprintln!("measuring: {workload}");
    let testbed = Testbed::new(built)?;
    let contenders = Contender::of(workload);
    let started = contenders.iter().map(|&contender| testbed.start(contender, workload));
    let mut running = started.collect::<Result<Vec<_>>>()?;
    let time = Duration::from_millis(options.milliseconds.into());
    let rounds = Rounds::measure(options.rounds.into(), &mut running, |one| {
        workload.measure(built, one, time).with_context(|| format!("{} failed", one.contender))
    })?;
    Ok(Results { workload, contenders, rounds })
}

fn pinned(core: &str, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program.as_ref());
    command
}
