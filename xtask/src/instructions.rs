//! A regression gate without noise: the instructions of fixed workloads, against a baseline.
//!
//! A count depends on the compiler, on libc, and on the processor's features as valgrind shows
//! them. The baseline records those, and is compared only where they are the same.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use test_support::process::output;

use crate::cargo::{Built, workspace};
use crate::packages;

const BASELINE: &str = "benches/instructions.json";

/// How far a count may exceed its baseline. Hash seeds and addresses move one by up to 0.5%.
const TOLERANCE: f64 = 0.02;

type Counts = BTreeMap<String, u64>;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Write the counts to the baseline, and compare nothing
    #[arg(long)]
    update: bool,
    /// Use this release build of `workloads`, and build nothing
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    packages::require(&[("valgrind", "valgrind")])?;
    let program = match &options.program {
        Some(program) => program.clone(),
        None => Built::release()?.path("workloads")?.to_owned(),
    };
    let listing = output(Command::new("valgrind").args(["--quiet", "--tool=none"]).arg(&program))?;
    let (features, names) = listing.split_once('\n').context("the program lists no workloads")?;
    let platform = platform(features)?;
    let counts = names.lines().map(|name| Ok((name.to_owned(), count(&program, name)?)));
    let counts = counts.collect::<Result<Counts>>()?;

    let file = workspace().join(BASELINE);
    if options.update {
        fs::write(file, format!("{:#}\n", json!({"platform": platform, "instructions": counts})))?;
        println!("Wrote {BASELINE}");
        return Ok(());
    }
    let read = || anyhow::Ok(serde_json::from_str(&fs::read_to_string(file)?)?);
    let baseline = read().with_context(|| format!("cannot read {BASELINE}; --update writes it"))?;
    judge(&baseline, &platform, &counts)
}

fn platform(features: &str) -> Result<Value> {
    let ask = |program: &str, question| {
        let answer = output(Command::new(program).arg(question).current_dir(workspace()));
        answer.map(|answer| answer.trim().to_owned())
    };
    Ok(json!({
        "compiler": ask("rustc", "--version")?,
        "flags": std::env::var("RUSTFLAGS").unwrap_or_default(),
        "libc": ask("getconf", "GNU_LIBC_VERSION").unwrap_or("not glibc".into()),
        "processor": format!("{} {features}", std::env::consts::ARCH),
        "valgrind": ask("valgrind", "--version")?,
    }))
}

fn count(program: &Path, workload: &str) -> Result<u64> {
    let file = tempfile::NamedTempFile::new()?;
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--tool=callgrind", "--toggle-collect=workloads::measured"]);
    valgrind.arg(format!("--callgrind-out-file={}", file.path().display()));
    output(valgrind.arg(program).arg(workload))?;
    let profile = fs::read_to_string(file.path())?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals:")?.trim().parse().ok());
    total.filter(|&total| total > 0).with_context(|| {
        format!("callgrind counted nothing in {workload}; the program must keep its symbols")
    })
}

/// Prints the comparison, and fails if it is valid and shows a regression.
fn judge(baseline: &Value, platform: &Value, counts: &Counts) -> Result<()> {
    let known: Counts = serde_json::from_value(baseline["instructions"].clone())?;
    ensure!(known.keys().eq(counts.keys()), "{BASELINE} has other workloads; run with --update");
    let mut slower = Vec::new();
    let mut faster = Vec::new();
    println!("{:20} {:>12} {:>12} {:>8}", "workload", "baseline", "now", "change");
    for ((name, &now), &before) in counts.iter().zip(known.values()) {
        let change = now as f64 / before as f64 - 1.0;
        println!("{name:20} {before:>12} {now:>12} {:>+7.2}%", 100.0 * change);
        if change.abs() > TOLERANCE {
            if change > 0.0 { &mut slower } else { &mut faster }.push(name.as_str());
        }
    }
    if baseline["platform"] != *platform {
        println!(
            "NOT COMPARABLE, so nothing was checked.\n  baseline: {}\n  here:     {platform}\n\
             To check a change here, run with --update before it and without after it. \
             If this is the project's new platform, commit that baseline.",
            baseline["platform"]
        );
        return Ok(());
    }
    if !faster.is_empty() {
        println!("Run with --update to keep the gain in {}.", faster.join(", "));
    }
    ensure!(
        slower.is_empty(),
        "over {}% more instructions in {}; if that is intended, run with --update",
        100.0 * TOLERANCE,
        slower.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(compiler: &str, name: &str, count: u64) -> Result<()> {
        let baseline = json!({"platform": {"compiler": "a"}, "instructions": {"link": 1000}});
        judge(&baseline, &json!({"compiler": compiler}), &[(name.to_owned(), count)].into())
    }

    #[test]
    fn only_a_rise_past_the_tolerance_on_the_same_platform_fails() {
        assert!(verdict("a", "link", 1019).is_ok() && verdict("a", "link", 500).is_ok());
        assert!(verdict("a", "link", 1021).unwrap_err().to_string().contains("in link"));
        assert!(verdict("b", "link", 2000).is_ok());
    }

    #[test]
    fn a_workload_without_a_baseline_does_not_pass() {
        assert!(verdict("a", "relay", 1000).is_err());
    }
}
