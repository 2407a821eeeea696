//! What each worker counts, and the sum of it in Prometheus's format.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use vestibule_transport::relay::{RelayError, Side};
use vestibule_transport::{Counters, Kind, Method, Route, Socket};

use crate::server::Worker;

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    pub(crate) transport: Arc<Counters>,
    accepted: AtomicU64,
    open: AtomicU64,
    refused: AtomicU64,
    cut_by_client: AtomicU64,
    cut_by_target: AtomicU64,
}

/// A client's connection, counted as open until this is dropped.
#[derive(Debug)]
pub(crate) struct Connection<'a>(&'a Metrics);

impl Metrics {
    pub(crate) fn connection(&self) -> Connection<'_> {
        self.accepted.fetch_add(1, Relaxed);
        self.open.fetch_add(1, Relaxed);
        Connection(self)
    }
}

impl Connection<'_> {
    /// The client gets a reset, which it cannot take for an empty reply.
    pub(crate) fn refuse(self, client: &Socket, error: &dyn fmt::Display) {
        let _ = client.reset_unless_finished();
        self.0.refused.fetch_add(1, Relaxed);
        tracing::debug!(%error, "refused a connection");
    }

    pub(crate) fn end(self, outcome: Result<(), RelayError>) {
        let Err(error) = outcome else { return };
        let count = match error.side {
            Side::Client => &self.0.cut_by_client,
            Side::Target => &self.0.cut_by_target,
        };
        count.fetch_add(1, Relaxed);
        tracing::debug!(%error, "a connection was cut");
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

pub(crate) fn render(workers: Arc<[Arc<Worker>]>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("vestibule");
    registry.register_collector(Box::new(Totals(workers)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

#[derive(Debug)]
struct Totals(Arc<[Arc<Worker>]>);

impl Totals {
    fn sum(&self, read: impl Fn(&Metrics) -> u64) -> u64 {
        self.0.iter().map(|worker| read(&worker.metrics)).sum()
    }
}

impl Collector for Totals {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, value) in [
            ("connections", "Connections accepted.", self.sum(|m| m.accepted.load(Relaxed))),
            (
                "connections_refused",
                "Connections with no way to their target.",
                self.sum(|m| m.refused.load(Relaxed)),
            ),
            ("link_frames", "Data frames sent on links.", self.sum(|m| m.transport.link_frames())),
            (
                "link_writes",
                "System calls that wrote to links.",
                self.sum(|m| m.transport.link_writes()),
            ),
        ] {
            ConstCounter::new(value).encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        for (name, help, value) in [
            ("connections_open", "Connections open now.", self.sum(|m| m.open.load(Relaxed))),
            (
                "links",
                "Links that take new streams.",
                self.0.iter().map(|worker| worker.links.count() as u64).sum(),
            ),
        ] {
            ConstGauge::new(value).encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Gauge,
            )?)?;
        }

        let help = "Connections that did not end cleanly, by the side that failed.";
        let mut family =
            encoder.encode_descriptor("connections_cut", help, None, MetricType::Counter)?;
        for (side, value) in [
            ("client", self.sum(|m| m.cut_by_client.load(Relaxed))),
            ("target", self.sum(|m| m.cut_by_target.load(Relaxed))),
        ] {
            ConstCounter::new(value).encode(family.encode_family(&[("side", side)])?)?;
        }

        let help = "Payload bytes sent, by route, kind of socket and method.";
        let mut family = encoder.encode_descriptor("bytes", help, None, MetricType::Counter)?;
        for (route, route_name) in [(Route::Link, "link"), (Route::Raw, "raw")] {
            for (toward, toward_name) in
                [(Kind::Tcp, "tcp"), (Kind::Unix, "unix"), (Kind::Vsock, "vsock")]
            {
                for (method, method_name) in
                    [(Method::Copied, "copied"), (Method::Spliced, "spliced")]
                {
                    let labels =
                        [("route", route_name), ("toward", toward_name), ("method", method_name)];
                    let value = self.sum(|m| m.transport.bytes(route, toward, method));
                    ConstCounter::new(value).encode(family.encode_family(&labels)?)?;
                }
            }
        }
        Ok(())
    }
}
