//! The proxy beside socat, HAProxy and nginx, in front of the same hello-world.
//!
//! The load and whichever proxy is measured share one core, and the app has the other. Contenders
//! take turns, and ratios are taken within a round, so that the machine's drift cancels.

mod chart;
mod contenders;
mod load;
mod results;
mod targets;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use test_support::process::raise_descriptor_limit;

use self::contenders::Stage;
use self::load::Work;
use self::results::Results;
use crate::cargo::{Built, workspace};
use crate::packages;

const CLIENT_CORE: &str = "0";
const SERVER_CORE: &str = "1";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Which kinds of work to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Work>,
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

/// Prints each figure beside its target. A missed target is no failure.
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
    let works = if options.rows.is_empty() { Work::value_variants() } else { &options.rows };

    println!("Simulated VSOCK, medians of {} interleaved rounds\n", options.rounds);
    let mut verdicts = Vec::new();
    for &work in works {
        let results = measure(&built, work, options)?;
        println!("{results}");
        verdicts.extend(targets::judge(&results));
    }
    println!("{}", targets::table(&verdicts));

    let svg = options.svg.clone().unwrap_or_else(|| workspace().join("target/peers.svg"));
    std::fs::create_dir_all(svg.parent().unwrap_or(Path::new(".")))
        .and_then(|()| std::fs::write(&svg, chart::draw(&verdicts)))
        .with_context(|| format!("cannot write {}", svg.display()))?;
    eprintln!("the chart is in {}", svg.display());
    Ok(())
}

fn measure(built: &Built, work: Work, options: &Options) -> Result<Results> {
    eprintln!("measuring: {work}");
    let stage = Stage::new(built)?;
    let started = work.contenders().into_iter().map(|contender| stage.start(contender, work));
    let running = started.collect::<Result<Vec<_>>>()?;
    let time = Duration::from_millis(options.milliseconds.into());
    let mut results = Results::new(work);
    for round in 0..usize::from(options.rounds) {
        for one in running.iter().cycle().skip(round).take(running.len()) {
            let sample = work.measure(built, one, time);
            results
                .add(one.contender, sample.with_context(|| format!("{} failed", one.contender))?);
        }
    }
    Ok(results)
}

fn pinned(core: &str, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program.as_ref());
    command
}
