//! Vestibule's results as ratios to its best peer's, or to the direct path's.

use vestibule_measure::chart::{self, Axis, Bar, Chart, Unit};

use super::contenders::Contender::{self, Direct, Links, Raw};
use super::results::Metric::{self, P50, P99, ProxyCpu, Rate, ServerCpu};
use super::results::Results;
use super::workload::Workload;

const FOOTNOTE: &str = "† Splices out of a Unix socket, which real VSOCK does not allow.";

/// A name, which of ours is compared, in what, and with the best of which others.
type Comparison = (&'static str, Contender, Metric, &'static [Contender]);

fn comparisons(workload: Workload) -> &'static [Comparison] {
    const PEERS: &[Contender] = &Contender::PEERS;
    match workload {
        Workload::KeepAlive => &[
            ("rate", Links, Rate, &[Direct]),
            ("rate", Links, Rate, PEERS),
            ("p99", Links, P99, PEERS),
            ("enclave CPU per request", Links, ServerCpu, &[Direct]),
        ],
        Workload::ManyClients | Workload::NewConnections => &[("rate", Links, Rate, PEERS)],
        Workload::OneClient => &[("median latency", Links, P50, PEERS)],
        Workload::Download | Workload::Upload => &[
            ("raw: rate", Raw, Rate, PEERS),
            ("raw: proxy CPU per byte", Raw, ProxyCpu, PEERS),
            ("links: rate", Links, Rate, PEERS),
            ("links: proxy CPU per byte", Links, ProxyCpu, PEERS),
        ],
        Workload::BesideDownloads | Workload::BesideUploads => &[("p99", Links, P99, PEERS)],
    }
}

#[derive(Debug)]
pub(super) struct Ratio {
    subject: String,
    metric: Metric,
    value: f64,
    base: String,
    /// The ratio to the best of the other peers, if the base splices.
    without_splice: Option<(f64, Contender)>,
}

pub(super) fn of(results: &Results) -> impl Iterator<Item = Ratio> {
    comparisons(results.workload).iter().map(|&(name, ours, metric, others)| {
        // The best peer is the one that we compare worst with, so it comes first.
        let sign = if metric.more_is_better() { 1.0 } else { -1.0 };
        let mut ratios =
            Vec::from_iter(others.iter().map(|&it| (results.ratio(metric, ours, it), it)));
        ratios.sort_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)));
        let (value, base) = ratios[0];
        Ratio {
            subject: format!("{}, {name}", results.workload),
            metric,
            value,
            base: results.name(base),
            without_splice: (base == Contender::HaproxySplice).then(|| ratios[1]),
        }
    })
}

/// A Markdown table.
pub(super) fn table(ratios: &[Ratio]) -> String {
    let rows = ratios.iter().map(|Ratio { subject, value, base, without_splice, .. }| {
        let other = without_splice.map(|(value, base)| format!("{value:.2} of {base}"));
        format!("| {subject} | {value:.2} of {base} | {} |\n", other.unwrap_or_default())
    });
    let rows: String = rows.collect();
    format!("| Workload | Ratio | Against peers that copy |\n|---|---|---|\n{rows}\n{FOOTNOTE}")
}

pub(super) fn svg(ratios: &[Ratio]) -> String {
    let kinds = [(true, "Rates: above 1 is better"), (false, "Latency and CPU: below 1 is better")];
    let [rates, costs] = kinds.map(|(more_is_better, title)| {
        let ratios = ratios.iter().filter(|it| it.metric.more_is_better() == more_is_better);
        let bars = ratios.map(|it| Bar {
            name: format!("{} ({})", it.subject, it.base),
            start: 0.0,
            length: it.value,
        });
        Chart::bars(title, Axis::linear("Ratio", Unit::Number), bars)
    });
    let title = "Vestibule as a ratio of the best peer, or of direct";
    chart::sheet(title, &format!("Simulated, not Nitro. {FOOTNOTE}"), &[&rates, &costs]).to_string()
}

#[cfg(test)]
mod tests {
    use vestibule_measure::rounds::Rounds;

    use super::*;
    use crate::peers::load::Sample;

    #[test]
    fn each_metric_is_compared_with_the_peer_that_is_best_at_it() {
        let workload = Workload::Download;
        // Links, raw, socat, HAProxy, HAProxy with splice, and nginx.
        let mut samples = [(120, 30), (110, 10), (50, 90), (80, 40), (100, 50), (60, 20)];
        let rounds = Rounds::measure(1, &mut samples, |&mut (rate, cpu)| {
            let sample = Sample { units_per_second: rate.into(), ..Sample::default() };
            anyhow::Ok(Sample { proxy_cpu_per_unit: cpu.into(), ..sample })
        });
        let results =
            Results { workload, contenders: Contender::of(workload), rounds: rounds.unwrap() };
        let table = table(&of(&results).collect::<Vec<_>>());
        for row in [
            "raw: rate | 1.10 of HAProxy with splice † | 1.38 of HAProxy |",
            "raw: proxy CPU per byte | 0.50 of nginx |  |",
            "links: rate | 1.20 of HAProxy with splice † | 1.50 of HAProxy |",
            "links: proxy CPU per byte | 1.50 of nginx |  |",
        ] {
            assert!(table.contains(row), "{table}");
        }
    }
}
