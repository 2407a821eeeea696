//! `cost`: what keyless TLS, and TLS in the enclave, each add to plain TLS.

mod metrics;
mod pass;
mod tables;

use std::thread;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use self::metrics::{Metrics, Passes};
use self::pass::{Case, Pass};
use super::options::{self, Outputs};
use crate::client::Handshake;
use crate::console;
use crate::error::Error;
use crate::report::{Environment, Platform, Report};
use crate::stack::{Callgrind, Design, HardwareCounters, KeyType, Observer, Reading};

/// Plain TLS comes first, since the others are compared with it.
const DESIGNS: [Design; 3] = [Design::Plain, Design::KeysOutside, Design::KeysInside];

/// Large objects get fewer requests, so that a case moves about this much.
const BYTES_PER_CASE: u64 = 32_000_000;

/// CPU time is noisier than a count, and far cheaper to take, so it gets this many times the requests.
const TIMED_REPEATS: u64 = 8;

#[derive(Debug, Args)]
pub(crate) struct Cost {
    /// The sizes of the objects
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', default_value = "1KB,32MB")]
    #[arg(value_parser = options::size)]
    sizes: Vec<u64>,
    /// The server's types of key
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', default_value = "rsa,ecdsa")]
    #[arg(ignore_case = true)]
    keys: Vec<KeyType>,
    /// The kinds of handshake
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', default_value = "full,resumed")]
    #[arg(ignore_case = true)]
    handshakes: Vec<Handshake>,
    /// Requests that are counted in each case; fewer where they would pass 32 MB in all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = value_parser!(u64).range(1..=100_000))]
    requests: u64,
    /// What counts instructions and cache misses [default: the first that this machine has]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    counters: Option<Counters>,
    /// How long a request may take, under valgrind too
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = options::time)]
    timeout: Duration,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Counters {
    /// The processor's own
    Hardware,
    /// Callgrind, with simulated caches
    Valgrind,
    /// Nothing: show them as missing
    None,
}

impl Cost {
    pub(crate) fn run(self) -> Result<(), Error> {
        let counters = Counters::choose(self.counters)?;
        let title = "What an enclave adds to the cost of TLS".into();
        let mut report = Report::begin(title, Environment::here(Platform::Simulated, 1, Some(1)));
        let cases = self.cases();
        let mut metrics = Metrics::new(counters);
        for key in distinct(&self.keys) {
            let passes =
                DESIGNS.map(|design| Pass { design, key, cases: &cases, timeout: self.timeout });
            let passes = passes.iter().zip(counters.count(&passes)?).map(|(pass, counted)| {
                console::note(format_args!("  {key}, {}: timing", pass.design));
                let has_enclave = pass.design != Design::Plain;
                Ok(Passes {
                    design: pass.design,
                    timed: pass.run(Observer::Kernel, TIMED_REPEATS)?,
                    tapped: has_enclave.then(|| pass.run(Observer::Tap, 1)).transpose()?,
                    counted,
                })
            });
            metrics.add(key, &cases, &passes.collect::<Result<Vec<_>, Error>>()?);
        }
        tables::describe(&metrics, &mut report);
        console::result(&report)?;
        self.outputs.save(&report, &metrics, "cost", Outputs::USUAL)
    }

    fn cases(&self) -> Vec<Case> {
        let cases = distinct(&self.sizes).flat_map(|bytes| {
            let requests = (BYTES_PER_CASE / bytes).clamp(1, self.requests);
            distinct(&self.handshakes).map(move |handshake| Case { bytes, handshake, requests })
        });
        cases.collect()
    }
}

impl Counters {
    fn choose(wanted: Option<Self>) -> Result<Self, Error> {
        let has_hardware = || HardwareCounters::start().is_ok_and(|mut it| it.read().is_some());
        match wanted {
            None | Some(Self::Hardware) if has_hardware() => Ok(Self::Hardware),
            None | Some(Self::Valgrind) if Callgrind::is_installed() => Ok(Self::Valgrind),
            None | Some(Self::None) => Ok(Self::None),
            Some(Self::Valgrind) => Err(Error::unusable(
                "valgrind is not installed; install it, or use --counters none",
            )),
            Some(Self::Hardware) => Err(Error::unusable(
                "this machine has no hardware counters, or kernel.perf_event_paranoid is above 2; \
                 use --counters valgrind",
            )),
        }
    }

    /// The readings of each of `passes`, if anything counts.
    fn count(self, passes: &[Pass<'_>; 3]) -> Result<Vec<Option<Vec<Reading>>>, Error> {
        let count = |pass: &Pass<'_>, observer| {
            console::note(format_args!("  {}, {}: counting", pass.key, pass.design));
            pass.run(observer, 1).map(Some)
        };
        match self {
            Self::Hardware => passes.iter().map(|pass| count(pass, Observer::Hardware)).collect(),
            // Valgrind is slow, and its caches are simulated, so the designs can run together.
            Self::Valgrind => thread::scope(|scope| {
                let start = |pass| scope.spawn(move || count(pass, Observer::Valgrind));
                let running = passes.each_ref().map(start);
                running.into_iter().map(|it| it.join().expect("a pass does not panic")).collect()
            }),
            Self::None => Ok(vec![None; passes.len()]),
        }
    }
}

fn distinct<T: Copy + PartialEq>(all: &[T]) -> impl Iterator<Item = T> {
    all.iter().enumerate().filter(|&(index, it)| !all[..index].contains(it)).map(|(_, &it)| it)
}
