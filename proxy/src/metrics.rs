//! The sum of the workers' counts, and what the enclaves report, in Prometheus's format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use vestibule_transport::link::control::Figure;
use vestibule_transport::{BATCH_SIZES, Kind, Method, Route};

use crate::counts::{Counts, Fault};
use crate::links::Member;
use crate::worker::Proxy;

pub(crate) fn render(proxy: Arc<Proxy>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("vestibule");
    registry.register_collector(Box::new(Totals(proxy)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

#[derive(Debug)]
struct Totals(Arc<Proxy>);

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
    fn sum(&self, read: impl Fn(&Counts) -> u64) -> u64 {
        self.0.workers.iter().map(|worker| read(&worker.counts)).sum()
    }

    fn connections(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, kind, value) in [
            (
                "connections",
                "Connections accepted.",
                Counter,
                self.sum(|counts| counts.accepted.load(Relaxed)),
            ),
            ("connections_open", "Connections open now.", Gauge, self.0.open_connections() as u64),
            ("egress_open", "Enclaves' connections out, now.", Gauge, self.0.open_egress() as u64),
            (
                "link_writes",
                "System calls that wrote to links.",
                Counter,
                self.sum(|counts| counts.transport.link_writes()),
            ),
            (
                "logs_dropped",
                "Enclave log records past the rate limit.",
                Counter,
                self.sum(|counts| counts.logs_dropped.load(Relaxed)),
            ),
        ] {
            number(page.encode_descriptor(name, help, None, kind)?, kind, value)?;
        }
        let faults = Fault::ALL.map(|(fault, side, cause)| {
            ([("side", side), ("cause", cause)], self.sum(|counts| counts.get(fault)))
        });
        family(page, "errors", "Connections and links that were refused or cut.", Counter, faults)
    }

    fn decisions(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let counts = self.0.decisions.counts().clone();
        let series = counts.into_iter().map(|((program, subject, verdict), count)| {
            // The encoder escapes nothing, and a manifest's name is any line of text.
            let program = program.replace('\\', "\\\\").replace('"', "\\\"");
            let (subject, verdict) = (subject.label().to_owned(), verdict.label().to_owned());
            ([("program", program), ("subject", subject), ("verdict", verdict)], count)
        });
        family(page, "decisions", "Links and egress, allowed or not.", Counter, series)?;
        let signatures = [
            ([("outcome", "signed")], self.sum(|counts| counts.signed.load(Relaxed))),
            ([("outcome", "refused")], self.sum(|counts| counts.unsigned.load(Relaxed))),
        ];
        family(page, "signatures", "Handshakes put to an enclave.", Counter, signatures)
    }

    fn bytes(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut series = Vec::new();
        for (route, route_name) in [(Route::Link, "link"), (Route::Raw, "raw")] {
            for (toward, toward_name) in
                [(Kind::Tcp, "tcp"), (Kind::Unix, "unix"), (Kind::Vsock, "vsock")]
            {
                for (method, method_name) in
                    [(Method::Copied, "copied"), (Method::Spliced, "spliced")]
                {
                    let labels =
                        [("route", route_name), ("toward", toward_name), ("method", method_name)];
                    series.push((
                        labels,
                        self.sum(|counts| counts.transport.bytes(route, toward, method)),
                    ));
                }
            }
        }
        family(
            page,
            "bytes",
            "Payload bytes sent, by route, kind of socket and method.",
            Counter,
            series,
        )
    }

    fn batches(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        // The encoder writes the largest float as +Inf.
        let bound = |class: usize| u32::try_from(BATCH_SIZES[class]).map_or(f64::MAX, f64::from);
        let buckets: [_; BATCH_SIZES.len()] = std::array::from_fn(|class| {
            (bound(class), self.sum(|counts| counts.transport.batches()[class]))
        });
        let (frames, count) = (
            self.sum(|counts| counts.transport.link_frames()),
            buckets.iter().map(|bucket| bucket.1).sum(),
        );
        page.encode_descriptor(
            "link_batch_frames",
            "Data frames in each batch.",
            None,
            MetricType::Histogram,
        )?
        .encode_histogram::<NoLabelSet>(frames as f64, count, &buckets, None)
    }

    fn enclaves(&self, page: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut enclaves = BTreeMap::<u32, Vec<Member>>::new();
        for member in self.0.workers.iter().flat_map(|worker| worker.links.members().clone()) {
            enclaves.entry(member.cid).or_default().push(member);
        }
        let each = |read: &dyn Fn(&[Member]) -> u64| -> Vec<_> {
            enclaves.iter().map(|(&cid, links)| ([("cid", cid)], read(links))).collect()
        };
        let ready = each(&|links| links.iter().filter(|link| link.is_ready()).count() as u64);
        family(page, "links_ready", "Links that take new clients.", Gauge, ready)?;
        for figure in Figure::ALL {
            let (name, help, kind) = describe(figure);
            // Every link brings the same figures, at slightly different times.
            let values =
                each(&|links| links.iter().map(|link| link.status.get(figure)).max().unwrap_or(0));
            family(page, name, help, kind, values)?;
        }
        let mut round_trips = page.encode_descriptor(
            "link_round_trip_seconds",
            "The latest ping on the slowest link.",
            None,
            Gauge,
        )?;
        for (&cid, links) in &enclaves {
            if let Some(slowest) = links.iter().filter_map(|member| member.link.round_trip()).max()
            {
                ConstGauge::new(slowest.as_secs_f64())
                    .encode(round_trips.encode_family(&[("cid", cid)])?)?;
            }
        }
        Ok(())
    }
}

fn describe(figure: Figure) -> (&'static str, &'static str, MetricType) {
    match figure {
        Figure::Requests => ("enclave_requests", "HTTP requests begun.", Counter),
        Figure::Connections => ("enclave_connections_open", "Connections open now.", Gauge),
        Figure::Refused => {
            ("enclave_connections_refused", "Connections refused at a limit.", Counter)
        }
        Figure::TimedOut => {
            ("enclave_connections_timed_out", "Connections cut by a time-out.", Counter)
        }
        Figure::Shed => ("enclave_connections_shed", "Connections cut to free memory.", Counter),
        Figure::NsmQueue => ("enclave_nsm_queue", "Requests that wait for the NSM.", Gauge),
        Figure::MemoryUsed => {
            ("enclave_memory_used_bytes", "The runtime's resident memory.", Gauge)
        }
        Figure::MemoryAvailable => {
            ("enclave_memory_available_bytes", "Memory that it could still use.", Gauge)
        }
        Figure::LogsDropped => {
            ("enclave_logs_dropped", "Log records that it could not queue.", Counter)
        }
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

fn number(
    encoder: prometheus_client::encoding::MetricEncoder<'_>,
    kind: MetricType,
    value: u64,
) -> fmt::Result {
    match kind {
        Counter => ConstCounter::new(value).encode(encoder),
        // The encoder refuses a larger gauge, and a broken enclave must not spoil the page.
        _ => ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)).encode(encoder),
    }
}
