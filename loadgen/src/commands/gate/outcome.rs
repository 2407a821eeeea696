//! The gate's rounds so far, what they come to, and their report.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use vestibule_measure::chart::{Axis, Chart, Lines, Series, Unit};
use vestibule_measure::units::counted;

use super::judge::{Criterion, Finding, LOOKS, Measure, Verdict};
use super::pair::{BASE, CANDIDATE};
use super::round::Round;
use super::slices;
use crate::console;
use crate::error::Error;
use crate::load::Tally;
use crate::report::{Block, Column, Report, Run, Summary, Table};

pub(super) struct Outcome {
    criteria: Vec<Criterion>,
    clients: usize,
    /// Each side's rounds together.
    runs: [Run; 2],
    rates: Vec<f64>,
    p99s: Vec<f64>,
    /// As of the last look.
    findings: Vec<Finding>,
    elapsed: Duration,
    /// How the candidate broke, if it did.
    failure: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Metrics<'a> {
    verdict: Verdict,
    failure: Option<&'a str>,
    clients: usize,
    rounds: usize,
    seconds: f64,
    findings: &'a [Finding],
    #[serde(flatten)]
    runs: BTreeMap<&'a str, Summary<'a>>,
}

impl Outcome {
    pub(super) fn new(names: [&str; 2], criteria: Vec<Criterion>, clients: usize) -> Self {
        Self {
            criteria,
            clients,
            runs: names.map(|name| Run::new(name, Tally::default())),
            rates: Vec::new(),
            p99s: Vec::new(),
            findings: Vec::new(),
            elapsed: Duration::ZERO,
            failure: None,
        }
    }

    /// Adds rounds until a look gives a verdict, or the time is up. `next` measures one, and also
    /// returns the time since the first began.
    pub(super) fn run_rounds(
        &mut self,
        max_time: Option<Duration>,
        mut next: impl FnMut() -> Result<(Round, Duration), Error>,
    ) -> Result<(), Error> {
        for count in 1.. {
            let (round, elapsed) = next()?;
            self.rates.push(round.rate);
            self.p99s.push(round.p99);
            self.runs.iter_mut().zip(round.tallies).for_each(|(run, it)| run.tally.append(it));
            console::status(format_args!("  round {count}"));
            let is_last = slices::is_last(count, elapsed, max_time);
            if is_last || LOOKS.contains(&count) {
                self.look(elapsed, is_last);
                if is_last || self.verdict() != Verdict::Inconclusive {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn fail(&mut self, failure: String) {
        self.findings.clear();
        self.failure = Some(failure);
    }

    /// Judges the rounds so far. Each call spends some of the risk.
    fn look(&mut self, elapsed: Duration, is_last: bool) {
        let total_ratio = self.runs[CANDIDATE].tally.rate() / self.runs[BASE].tally.rate();
        let findings = self.criteria.iter().map(|criterion| match criterion.measure {
            Measure::Rate => {
                criterion.judge(self.rates.clone()).unless_contradicted_by(total_ratio)
            }
            Measure::P99 => criterion.judge(self.p99s.clone()),
        });
        let findings = findings.map(|it| if is_last { it.conclude(total_ratio) } else { it });
        self.findings = findings.collect();
        self.elapsed = elapsed;
        let ratios = Vec::from_iter(self.findings.iter().map(Finding::in_words));
        console::note(format_args!("  round {:>3}: {}", self.rates.len(), ratios.join(", ")));
    }

    pub(super) fn describe(&self, report: &mut Report) {
        report.add(Block::Finding(format!("{:?}: {}.", self.verdict(), self.reason())));
        if self.findings.is_empty() {
            return;
        }
        let rows = self.findings.iter().map(|it| {
            let ratio = format!("{:.3}", it.ratio);
            let limit = format!("{:.3}", it.limit);
            let verdict = format!("{:?}", it.verdict).to_lowercase();
            vec![it.name().into(), ratio, it.bounds(), limit, verdict]
        });
        let ratio = format!("{} / {}", self.runs[CANDIDATE].name, self.runs[BASE].name);
        report.add(Block::Table(Table::new(&["", &ratio, "interval", "limit", "verdict"], rows)));
        report.add(Block::Table(Table::of_runs("", &self.runs, &Column::RATE_AND_LATENCY)));
        report.add(Block::Text(format!(
            "{} in {:.1} s, with {}. Each bound holds with a probability of 99%.",
            counted(self.rates.len() as u64, "round"),
            self.elapsed.as_secs_f64(),
            counted(self.clients as u64, "client"),
        )));
        report.warn_of_limits(&self.runs);
        self.findings.iter().for_each(|finding| report.add(Block::Chart(finding.chart(&ratio))));
    }

    pub(super) fn metrics(&self) -> Metrics<'_> {
        Metrics {
            verdict: self.verdict(),
            failure: self.failure.as_deref(),
            clients: self.clients,
            rounds: self.rates.len(),
            seconds: self.elapsed.as_secs_f64(),
            findings: &self.findings,
            runs: self.runs.iter().map(|run| (run.name.as_str(), (&run.tally).into())).collect(),
        }
    }

    pub(super) fn exit(&self) -> Result<(), Error> {
        match self.verdict() {
            Verdict::Pass => Ok(()),
            Verdict::Inconclusive => Err(Error::Inconclusive(self.reason())),
            Verdict::Regression => Err(Error::Failed(self.reason())),
        }
    }

    /// The worst of the findings. There are none if the candidate broke.
    fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Regression)
    }

    fn reason(&self) -> String {
        let deciding = self.findings.iter().filter(|finding| finding.verdict == self.verdict());
        let reasons = deciding.map(|it| {
            let relation = match it.verdict {
                Verdict::Pass => "within",
                Verdict::Inconclusive => "from rounds too few or too noisy to hold against",
                Verdict::Regression if it.far_ratio.is_some() => {
                    "from rounds too few or too noisy to be sure of, but far beyond"
                }
                Verdict::Regression => "beyond",
            };
            let name = it.name();
            let base = &self.runs[BASE].name;
            let ratio = it.far_ratio.unwrap_or(it.ratio);
            format!("{name} is {ratio:.2} of {base}'s, {relation} the limit of {:.2}", it.limit)
        });
        self.failure.clone().unwrap_or_else(|| reasons.collect::<Vec<_>>().join("; "))
    }
}

impl Finding {
    fn name(&self) -> &'static str {
        match self.measure {
            Measure::Rate => "rate",
            Measure::P99 => "p99",
        }
    }

    fn bounds(&self) -> String {
        self.interval
            .map_or("too few rounds".into(), |[low, high]| format!("{low:.3} to {high:.3}"))
    }

    fn in_words(&self) -> String {
        format!("{} {:.3} ({})", self.name(), self.ratio, self.bounds())
    }

    fn chart(&self, ratio: &str) -> Chart {
        let change = |ratio: f64| (ratio - 1.0) * 100.0;
        let rounds = (1..).map(f64::from).zip(self.ratio_by_round.iter().copied().map(change));
        let level = |ratio| [0.0, self.ratio_by_round.len() as f64].map(|x| (x, change(ratio)));
        let series = [
            Series::scatter("one round", rounds),
            Series::curve("limit", level(self.limit)),
            Series::curve("estimate", level(self.ratio)),
        ];
        let x = Axis::linear("Round", Unit::Number);
        let y = Axis::linear("Difference", Unit::Percent);
        Chart::lines(format!("{}: {ratio}, by round", self.name()), Lines::new(x, y, series))
    }
}
