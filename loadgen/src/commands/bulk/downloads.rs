//! How long one download takes, from connecting to the last byte.

use std::collections::BTreeMap;
use std::iter;

use serde::Serialize;
use vestibule_measure::chart::{Axis, Chart, Lines, Series, Unit};
use vestibule_measure::rounds::Rounds;
use vestibule_measure::stats;
use vestibule_measure::units::{bytes, time};

use crate::client::{Expected, HttpClient, Request, Target};
use crate::commands::options::PATHS;
use crate::console;
use crate::error::Error;
use crate::load::Plan;
use crate::report::{self, Block, Report, Table};

const SMALLEST: u64 = 1_000;
/// Smaller downloads are quick and noisy, so they are repeated more.
const LARGE: u64 = 10_000_000;
/// A download gets one time-out for each this many bytes.
const BYTES_PER_TIMEOUT: u64 = 100_000_000;

#[derive(Serialize)]
pub(super) struct Download {
    bytes: u64,
    paths: BTreeMap<String, Times>,
}

#[derive(Serialize)]
struct Times {
    trimmed_mean_us: f64,
    ratio_to_direct: f64,
    samples_us: Vec<f64>,
}

pub(super) fn measure(
    targets: &[Target; 3],
    largest: u64,
    repeats: u32,
    plan: &Plan,
) -> Result<Vec<Download>, Error> {
    let tens = iter::successors(Some(SMALLEST), |size| size.checked_mul(10));
    let sizes = tens.take_while(|&size| size < largest).chain([largest]);
    sizes.map(|size| Download::measure(targets, size, repeats, plan)).collect()
}

pub(super) fn describe(downloads: &[Download], report: &mut Report) {
    report.add(Block::Heading("Download time".into()));
    let rows = downloads.iter().map(|download| {
        let times = PATHS.map(|path| time(download.on(path).trimmed_mean_us));
        let ratios =
            PATHS[..2].iter().map(|path| format!("{:.2}", download.on(path).ratio_to_direct));
        iter::once(Unit::Bytes.write(download.bytes as f64)).chain(times).chain(ratios).collect()
    });
    let headings = [&["size"][..], &PATHS, &["full / direct", "no proxy / direct"]].concat();
    report.add(Block::Table(Table::new(&headings, rows)));
    report.add(Block::Text(
        "Each download has a new connection. The means leave out the fastest and the slowest fifth."
            .into(),
    ));
    let series = PATHS.map(|path| {
        let points = downloads.iter().map(|it| (it.bytes as f64, it.on(path).ratio_to_direct));
        Series::steps(path, points)
    });
    let x = Axis::logarithmic("Size", Unit::Bytes);
    let y = Axis::linear("Times direct's (lower is faster)", Unit::Number);
    report
        .add(Block::Chart(Chart::lines("Download time against direct", Lines::new(x, y, series))));
}

impl Download {
    fn measure(targets: &[Target; 3], size: u64, repeats: u32, plan: &Plan) -> Result<Self, Error> {
        let name = format!("a download of {}", bytes(size as f64));
        console::note(format_args!("  {name}"));
        let timeouts = u32::try_from(size.div_ceil(BYTES_PER_TIMEOUT)).expect("sizes are bounded");
        let plan = Plan { timeout: plan.timeout * timeouts, ..*plan };
        let request = Request { closes: true, ..Request::expecting(Expected::Length(size)) };
        let clients = targets
            .each_ref()
            .map(|it| HttpClient::new(it.at(format!("/bytes/{size}")), request.clone()));

        let rounds = repeats * if size < LARGE { 10 } else { 1 };
        let rounds = Rounds::measure(rounds, &mut [0, 1, 2], |&mut path| {
            let name = format!("{name} on the {} path", PATHS[path]);
            super::once(&name, &clients[path], &plan).map(|tally| tally.latency.mean())
        })?;
        let direct = stats::trimmed_mean(rounds.samples(2));
        let paths = PATHS.into_iter().enumerate().map(|(index, path)| {
            let samples_us = rounds.samples(index).to_vec();
            let trimmed_mean_us = stats::trimmed_mean(&samples_us);
            let ratio_to_direct = trimmed_mean_us / direct;
            (report::key(path), Times { trimmed_mean_us, ratio_to_direct, samples_us })
        });
        Ok(Self { bytes: size, paths: paths.collect() })
    }

    fn on(&self, path: &str) -> &Times {
        &self.paths[&report::key(path)]
    }
}
