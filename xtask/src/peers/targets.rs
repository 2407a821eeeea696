//! The project's speed targets, and whether a run met them.

use super::contenders::Contender::{self, Direct, Links, Raw};
use super::load::Work;
use super::results::Figure::{self, P50, P99, ProxyCpu, Rate, ServerCpu};
use super::results::Results;

pub(super) const FOOTNOTE: &str =
    "† Splices out of a Unix socket, which real VSOCK does not allow.";

/// The ratio that one of our figures should reach: at least this for a rate, and otherwise at most.
#[derive(Clone, Copy, Debug)]
struct Target(&'static str, Contender, Figure, f64, Rival);

#[derive(Clone, Copy, Debug)]
enum Rival {
    This(Contender),
    BestPeer,
}

fn targets(work: Work) -> &'static [Target] {
    use Rival::{BestPeer, This};
    match work {
        Work::KeepAlive => &[
            Target("rate", Links, Rate, 1.05, This(Direct)),
            Target("rate", Links, Rate, 1.7, BestPeer),
            Target("p99", Links, P99, 1.0, BestPeer),
            Target("enclave CPU per request", Links, ServerCpu, 0.45, This(Direct)),
        ],
        Work::Crowd => &[Target("rate", Links, Rate, 1.6, BestPeer)],
        Work::NewConnections => &[Target("rate", Links, Rate, 1.1, BestPeer)],
        Work::OneClient => &[Target("median latency", Links, P50, 1.05, BestPeer)],
        Work::Download | Work::Upload => &[
            Target("raw: rate", Raw, Rate, 1.15, BestPeer),
            Target("raw: proxy CPU per byte", Raw, ProxyCpu, 1.0, BestPeer),
            Target("links: rate", Links, Rate, 1.0, BestPeer),
            Target("links: proxy CPU per byte", Links, ProxyCpu, 1.0, BestPeer),
        ],
        Work::BesideDownloads | Work::BesideUploads => &[Target("p99", Links, P99, 1.0, BestPeer)],
    }
}

/// How a run did against one target.
#[derive(Debug)]
pub(super) struct Verdict {
    pub(super) subject: String,
    pub(super) ratio: f64,
    pub(super) rival: String,
    pub(super) target: f64,
    more_is_better: bool,
    /// The ratio to the best of the other peers, if the rival splices.
    without_splice: Option<(f64, Contender)>,
}

impl Verdict {
    pub(super) fn is_met(&self) -> bool {
        if self.more_is_better { self.ratio >= self.target } else { self.ratio <= self.target }
    }

    pub(super) fn goal(&self) -> String {
        format!("{} {:.2}", if self.more_is_better { "≥" } else { "≤" }, self.target)
    }
}

pub(super) fn judge(results: &Results) -> impl Iterator<Item = Verdict> {
    targets(results.work).iter().map(|&Target(name, ours, figure, target, rival)| {
        // The best peer is the one that we compare worst with.
        let against = |rivals: &[Contender]| {
            let sign = if figure.more_is_better() { 1.0 } else { -1.0 };
            let ratios = rivals.iter().map(|&rival| (results.ratio(figure, ours, rival), rival));
            ratios.min_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0))).expect("there is a rival")
        };
        let (ratio, rival) = match rival {
            Rival::This(rival) => against(&[rival]),
            Rival::BestPeer => against(&Contender::PEERS),
        };
        let others: Vec<_> = Contender::PEERS.into_iter().filter(|&peer| peer != rival).collect();
        Verdict {
            subject: format!("{}, {name}", results.work),
            ratio,
            rival: results.name(rival),
            target,
            more_is_better: figure.more_is_better(),
            without_splice: (rival == Contender::HaproxySplice).then(|| against(&others)),
        }
    })
}

/// A Markdown table.
pub(super) fn table(verdicts: &[Verdict]) -> String {
    let rows = verdicts.iter().map(|verdict| {
        let Verdict { subject, ratio, rival, without_splice, .. } = verdict;
        let (goal, met) = (verdict.goal(), if verdict.is_met() { "yes" } else { "**no**" });
        let other = without_splice.map(|(ratio, rival)| format!("{ratio:.2} of {rival}"));
        let other = other.unwrap_or_default();
        format!("| {subject} | {goal} | {ratio:.2} of {rival} | {met} | {other} |\n")
    });
    format!(
        "| Work | Target | Measured | Met | Against peers that copy |\n\
         |---|---|---|---|---|\n{}\n{FOOTNOTE}",
        rows.collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peers::load::Sample;

    #[test]
    fn each_figure_is_judged_against_the_peer_that_is_best_at_it() {
        let mut results = Results::new(Work::Download);
        // The machine's speed drifts from round to round.
        for speed in [1.0, 4.0, 2.0] {
            for (contender, rate, cpu) in [
                (Links, 120.0, 30.0),
                (Raw, 110.0, 10.0),
                (Contender::Socat, 50.0, 90.0),
                (Contender::Haproxy, 80.0, 40.0),
                (Contender::HaproxySplice, 100.0, 50.0),
                (Contender::Nginx, 60.0, 20.0),
            ] {
                let (units_per_second, proxy_cpu_per_unit) = (rate * speed, cpu / speed);
                let sample = Sample { units_per_second, proxy_cpu_per_unit, ..Sample::default() };
                results.add(contender, sample);
            }
        }
        let table = table(&judge(&results).collect::<Vec<_>>());
        for row in [
            "raw: rate | ≥ 1.15 | 1.10 of HAProxy with splice † | **no** | 1.38 of HAProxy |",
            "raw: proxy CPU per byte | ≤ 1.00 | 0.50 of nginx | yes |  |",
            "links: rate | ≥ 1.00 | 1.20 of HAProxy with splice † | yes | 1.50 of HAProxy |",
            "links: proxy CPU per byte | ≤ 1.00 | 1.50 of nginx | **no** |  |",
        ] {
            assert!(table.contains(row), "{table}");
        }
    }
}
