//! An enclave's report on itself.

/// What an enclave says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Whether it wants new clients.
    pub ready: bool,
    /// Whether it is at a limit, so that a new client would do better elsewhere.
    pub full: bool,
    /// Whether it waits for its fleet's keys.
    pub lacks_keys: bool,
    metrics: [u64; Metric::ALL.len()],
}

/// A number in a [`Status`]. The order is the order on the wire, and only grows at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// Requests begun.
    Requests,
    /// Connections open now.
    Connections,
    /// Connections refused at a limit.
    Refused,
    /// Connections ended by a time-out.
    TimedOut,
    /// Connections cut to free memory.
    Shed,
    /// Requests that wait for the NSM now.
    NsmQueue,
    /// The resident memory of the runtime and any supervised program, in bytes.
    MemoryUsed,
    /// How many more bytes it could use.
    MemoryAvailable,
    /// Log records dropped because the parent was slow.
    LogsDropped,
    /// Requests that the supervisor answered with 502.
    BadGateways,
}

impl Metric {
    /// Every metric, in order.
    pub const ALL: [Self; 10] = [
        Self::Requests,
        Self::Connections,
        Self::Refused,
        Self::TimedOut,
        Self::Shed,
        Self::NsmQueue,
        Self::MemoryUsed,
        Self::MemoryAvailable,
        Self::LogsDropped,
        Self::BadGateways,
    ];
}

impl Status {
    /// A status that is not full, with the value that `read` gives for each metric.
    pub fn new(ready: bool, read: impl FnMut(Metric) -> u64) -> Self {
        Self { ready, full: false, lacks_keys: false, metrics: Metric::ALL.map(read) }
    }

    /// One metric. An older enclave's missing metrics are zero.
    pub fn get(&self, metric: Metric) -> u64 {
        self.metrics[metric as usize]
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [u8::from(self.ready) | u8::from(self.full) << 1 | u8::from(self.lacks_keys) << 2]
            .into_iter()
            .chain(self.metrics.into_iter().flat_map(u64::to_be_bytes))
            .collect()
    }

    pub(super) fn decode(body: &[u8]) -> Self {
        let (flags, metrics) = body.split_first().unwrap_or((&0, &[]));
        let (metrics, _) = metrics.as_chunks();
        let status = Self::new(flags & 1 != 0, |metric| {
            metrics.get(metric as usize).copied().map_or(0, u64::from_be_bytes)
        });
        Self { full: flags & 2 != 0, lacks_keys: flags & 4 != 0, ..status }
    }
}
