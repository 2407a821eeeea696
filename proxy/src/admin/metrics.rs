//! The sum of the workers' counts, and what the enclaves report, in Prometheus's format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelSet, EncodeMetric, MetricEncoder, NoLabelSet,
};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use vestibule_transport::protocol::control::Metric;
use vestibule_transport::{BATCH_SIZES, Kind, Method, QueuedStderr, Route, lock};

use crate::link::{Links, PoolEntry};
use crate::stats::{Fault, Stats};

pub(super) fn render(links: Arc<Links>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("vestibule");
    registry.register_collector(Box::new(Totals(links)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

#[derive(Debug)]
struct Totals(Arc<Links>);

impl Collector for Totals {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        self.connections(&mut page)?;
        self.decisions(&mut page)?;
        self.bytes(&mut page)?;
        self.batches(&mut page)?;
        self.enclaves(&mut page)
    }
}

impl Totals {
    fn sum(&self, read: impl Fn(&Stats) -> u64) -> u64 {
        self.0.proxy.stats.iter().map(read).sum()
    }

    fn connections(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut single = |name, help, kind, value| {
            number(page.encode_descriptor(name, help, None, kind)?, kind, value)
        };
        let accepted = self.sum(|stats| stats.accepted.load(Relaxed));
        single("connections", "Connections accepted.", Counter, accepted)?;
        let open = self.0.proxy.open_connections() as u64;
        single("connections_open", "Connections open now.", Gauge, open)?;
        let egress = self.0.proxy.open_egress() as u64;
        single("egress_open", "Enclaves' connections out, now.", Gauge, egress)?;
        let writes = self.sum(|stats| stats.transport.link_writes());
        single("link_writes", "System calls that wrote to links.", Counter, writes)?;
        let dropped = self.sum(|stats| stats.logs_dropped.load(Relaxed)) + QueuedStderr::dropped();
        single("logs_dropped", "Log lines that the proxy dropped.", Counter, dropped)?;
        let faults = Fault::ALL.map(|(fault, side, cause)| {
            ([("side", side), ("cause", cause)], self.sum(|stats| stats.get(fault)))
        });
        family(page, "errors", "Connections and links that were refused or cut.", Counter, faults)
    }

    fn decisions(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let counts = lock(&self.0.proxy.audit.counts).clone();
        let series = counts.into_iter().map(|((program, subject, verdict), count)| {
            // The encoder escapes nothing, and a manifest's name is any line of text.
            let program = program.replace('\\', "\\\\").replace('"', "\\\"");
            let subject = subject.label().to_owned();
            let verdict = verdict.label().to_owned();
            ([("program", program), ("subject", subject), ("verdict", verdict)], count)
        });
        family(page, "decisions", "Links and egress, allowed or not.", Counter, series)?;
        let signatures = [
            ([("outcome", "signed")], self.sum(|stats| stats.signed.load(Relaxed))),
            ([("outcome", "refused")], self.sum(|stats| stats.unsigned.load(Relaxed))),
        ];
        family(page, "signatures", "Handshakes put to an enclave.", Counter, signatures)
    }

    fn bytes(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let routes = [(Route::Link, "link"), (Route::Raw, "raw")];
        let kinds = [(Kind::Tcp, "tcp"), (Kind::Unix, "unix"), (Kind::Vsock, "vsock")];
        let methods = [(Method::Copied, "copied"), (Method::Spliced, "spliced")];
        let mut series = Vec::new();
        for route in routes {
            for toward in kinds {
                for method in methods {
                    let labels = [("route", route.1), ("toward", toward.1), ("method", method.1)];
                    let sent = self.sum(|stats| stats.transport.bytes(route.0, toward.0, method.0));
                    series.push((labels, sent));
                }
            }
        }
        let help = "Payload bytes sent, by route, kind of socket and method.";
        family(page, "bytes", help, Counter, series)
    }

    fn batches(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        // The encoder writes the largest float as +Inf.
        let bound = |class: usize| u32::try_from(BATCH_SIZES[class]).map_or(f64::MAX, f64::from);
        let buckets: [_; BATCH_SIZES.len()] = std::array::from_fn(|class| {
            (bound(class), self.sum(|stats| stats.transport.batches()[class]))
        });
        let frames = self.sum(|stats| stats.transport.link_frames());
        let count = buckets.iter().map(|bucket| bucket.1).sum();
        let help = "Data frames in each batch.";
        page.encode_descriptor("link_batch_frames", help, None, Histogram)?
            .encode_histogram::<NoLabelSet>(frames as f64, count, &buckets, None)
    }

    fn enclaves(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut enclaves = BTreeMap::<u32, Vec<PoolEntry>>::new();
        for entry in self.0.pools.iter().flat_map(|pool| pool.entries().clone()) {
            enclaves.entry(entry.cid).or_default().push(entry);
        }
        let each = |read: &dyn Fn(&[PoolEntry]) -> u64| -> Vec<_> {
            enclaves.iter().map(|(&cid, links)| ([("cid", cid)], read(links))).collect()
        };
        let ready = each(&|links| links.iter().filter(|link| link.is_ready()).count() as u64);
        family(page, "links_ready", "Links that take new clients.", Gauge, ready)?;
        for metric in Metric::ALL {
            let (name, help, kind) = describe(metric);
            // Every link brings the same metrics, at slightly different times.
            let values =
                each(&|links| links.iter().map(|link| link.status.get(metric)).max().unwrap_or(0));
            family(page, &format!("enclave_{name}"), help, kind, values)?;
        }
        let help = "The latest ping on the slowest link.";
        let mut round_trips =
            page.encode_descriptor("link_round_trip_seconds", help, None, Gauge)?;
        for (&cid, links) in &enclaves {
            if let Some(slowest) = links.iter().filter_map(|entry| entry.link.round_trip()).max() {
                ConstGauge::new(slowest.as_secs_f64())
                    .encode(round_trips.encode_family(&[("cid", cid)])?)?;
            }
        }
        Ok(())
    }
}

fn describe(metric: Metric) -> (&'static str, &'static str, MetricType) {
    match metric {
        Metric::Requests => ("requests", "HTTP requests begun.", Counter),
        Metric::Connections => ("connections_open", "Connections open now.", Gauge),
        Metric::Refused => ("connections_refused", "Connections refused at a limit.", Counter),
        Metric::TimedOut => ("connections_timed_out", "Connections cut by a time-out.", Counter),
        Metric::Shed => ("connections_shed", "Connections cut to free memory.", Counter),
        Metric::NsmQueue => ("nsm_queue", "Requests that wait for the NSM.", Gauge),
        Metric::MemoryUsed => ("memory_used_bytes", "Resident memory, with any program's.", Gauge),
        Metric::MemoryAvailable => {
            ("memory_available_bytes", "Memory that it could still use.", Gauge)
        }
        Metric::LogsDropped => ("logs_dropped", "Log records that it could not queue.", Counter),
        Metric::BadGateways => ("bad_gateways", "The supervisor's replies of 502.", Counter),
    }
}

fn family(
    page: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    kind: MetricType,
    series: impl IntoIterator<Item = (impl EncodeLabelSet, u64)>,
) -> fmt::Result {
    let mut family = page.encode_descriptor(name, help, None, kind)?;
    series
        .into_iter()
        .try_for_each(|(labels, value)| number(family.encode_family(&labels)?, kind, value))
}

fn number(encoder: MetricEncoder<'_>, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        Counter => ConstCounter::new(value).encode(encoder),
        // The encoder refuses a larger gauge, and a broken enclave must not spoil the page.
        _ => ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)).encode(encoder),
    }
}
