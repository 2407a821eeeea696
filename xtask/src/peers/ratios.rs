//! Vestibule's results as ratios to HAProxy's, and to the best peer's where that is another.

use vestibule_measure::chart::{self, Axis, Bar, Chart, Unit};

use super::contenders::Contender::{self, Direct, Haproxy};
use super::results::Metric::{self, BulkRate, EnclaveCpu, P99, ParentCpu, Rate};
use super::results::Results;

const FOOTNOTE: &str = "† Splices out of a Unix socket, which real VSOCK does not allow.";

const COLUMNS: [(&str, Metric); 5] = [
    ("Rate", Rate),
    ("p99", P99),
    ("Parent CPU", ParentCpu),
    ("Enclave CPU", EnclaveCpu),
    ("Bulk beside", BulkRate),
];

/// A Markdown table.
pub(super) fn table(all: &[Results]) -> String {
    let headings = COLUMNS.map(|(heading, _)| heading).join(" | ");
    let mut table = format!("| Ratio to HAProxy | Contender | {headings} | Rate, of direct |\n");
    table += &format!("|{}\n", "---|".repeat(COLUMNS.len() + 3));
    for (results, ours) in rows(all) {
        let cells = COLUMNS.map(|(_, metric)| cell(results, ours, metric)).join(" | ");
        let direct = match results.contenders.contains(&Direct) {
            true => format!("{:.2}", results.ratio(Rate, ours, Direct)),
            false => String::new(),
        };
        table += &format!("| {} | {ours} | {cells} | {direct} |\n", results.workload);
    }
    format!("{table}\nIn brackets: the ratio to the best peer, where that is another. {FOOTNOTE}")
}

pub(super) fn svg(all: &[Results]) -> String {
    let [rate, p99, cpu] = [
        (Rate, "Rate: above 1 is better"),
        (P99, "p99: below 1 is better"),
        (ParentCpu, "The parent's CPU: below 1 is better"),
    ]
    .map(|(metric, title)| {
        let measured = rows(all).filter(|(results, _)| results.has(metric));
        let bars = Vec::from_iter(measured.map(|(results, ours)| Bar {
            name: format!("{}: {ours}", results.workload),
            start: 0.0,
            length: results.ratio(metric, ours, Haproxy),
        }));
        (!bars.is_empty()).then(|| Chart::bars(title, Axis::linear("Ratio", Unit::Number), bars))
    });
    let charts = Vec::from_iter([&rate, &p99, &cpu].into_iter().flatten());
    chart::sheet("Vestibule as a ratio of HAProxy", "Simulated, not Nitro.", &charts).to_string()
}

fn rows(all: &[Results]) -> impl Iterator<Item = (&Results, Contender)> {
    all.iter().flat_map(|results| {
        results.contenders.iter().filter(|it| it.is_ours()).map(move |&ours| (results, ours))
    })
}

fn cell(results: &Results, ours: Contender, metric: Metric) -> String {
    if !results.has(metric) {
        return String::new();
    }
    let ratio = |peer| results.ratio(metric, ours, peer);
    // The best peer is the one that we compare worst with, so it comes first.
    let sign = if metric.more_is_better() { 1.0 } else { -1.0 };
    let mut peers = Vec::from_iter(results.contenders.iter().copied().filter(|it| it.is_peer()));
    peers.sort_by(|&a, &b| (sign * ratio(a)).total_cmp(&(sign * ratio(b))));
    // A peer that could not run on real VSOCK does not hide the best one that could.
    let shown = if peers[0].splices_out_of_unix(results.workload) { 2 } else { 1 };
    let others = peers.into_iter().take(shown).filter(|&peer| peer != Haproxy);
    let others = others.map(|peer| format!("{:.2} of {}", ratio(peer), results.name(peer)));
    match others.collect::<Vec<_>>().join("; ").as_str() {
        "" => format!("{:.2}", ratio(Haproxy)),
        others => format!("{:.2} ({others})", ratio(Haproxy)),
    }
}

#[cfg(test)]
mod tests {
    use vestibule_measure::rounds::Rounds;
    use vestibule_measure::turns::Turn;

    use super::*;
    use crate::peers::contenders::Driver;
    use crate::peers::load::Sample;
    use crate::peers::workload::Workload;

    /// `samples` has each contender's rate and parent's CPU.
    fn table_of(workload: Workload, samples: &mut [(u8, u8)]) -> String {
        let rounds = Rounds::measure(1, samples, |&mut (rate, cpu)| {
            let turn = Turn { units: rate.into(), seconds: 1.0, p50: 1.0, p99: 1.0 };
            anyhow::Ok(Sample { turn, parent_cpu: cpu.into(), enclave_cpu: 1.0, bulk_rate: 0.0 })
        });
        let contenders = Contender::of(workload, &[Driver::Epoll]);
        table(&[Results { workload, contenders, rounds: rounds.unwrap() }])
    }

    #[test]
    fn each_metric_is_compared_with_haproxy_and_with_the_peer_that_is_best_at_it() {
        // Links, raw, HAProxy, HAProxy with splice, nginx and socat.
        let mut samples = [(120, 30), (110, 10), (80, 40), (100, 50), (60, 20), (90, 90)];
        let table = table_of(Workload::Download, &mut samples);
        for row in [
            "epoll | 1.50 (1.20 of HAProxy with splice †; 1.33 of socat) |  | 0.75 (1.50 of nginx) |",
            "raw | 1.38 (1.10 of HAProxy with splice †; 1.22 of socat) |  | 0.25 (0.50 of nginx) |",
        ] {
            assert!(table.contains(row), "{table}");
        }
    }

    #[test]
    fn the_direct_path_is_no_peer() {
        // Links, HAProxy, nginx and direct.
        let table = table_of(Workload::TenClients, &mut [(120, 30), (80, 40), (60, 50), (200, 0)]);
        assert!(table.contains("epoll | 1.50 | 1.00 | 0.75 | 1.00 |  | 0.60 |"), "{table}");
    }
}
