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
    figures: [u64; Figure::ALL.len()],
}

/// A number in a [`Status`]. The order is the order on the wire, and only grows at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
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
    /// The process's resident memory, in bytes.
    MemoryUsed,
    /// How many more bytes it could use.
    MemoryAvailable,
    /// Log records dropped because the parent was slow.
    LogsDropped,
}

impl Figure {
    /// Every figure, in order.
    pub const ALL: [Self; 9] = [
        Self::Requests,
        Self::Connections,
        Self::Refused,
        Self::TimedOut,
        Self::Shed,
        Self::NsmQueue,
        Self::MemoryUsed,
        Self::MemoryAvailable,
        Self::LogsDropped,
    ];
}

impl Status {
    /// A status that is not full, with the value that `read` gives for each figure.
    pub fn new(ready: bool, read: impl FnMut(Figure) -> u64) -> Self {
        Self { ready, full: false, lacks_keys: false, figures: Figure::ALL.map(read) }
    }

    /// One figure. An older enclave's missing figures are zero.
    pub fn get(&self, figure: Figure) -> u64 {
        self.figures[figure as usize]
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [u8::from(self.ready) | u8::from(self.full) << 1 | u8::from(self.lacks_keys) << 2]
            .into_iter()
            .chain(self.figures.into_iter().flat_map(u64::to_be_bytes))
            .collect()
    }

    pub(super) fn decode(body: &[u8]) -> Self {
        let (flags, figures) = body.split_first().unwrap_or((&0, &[]));
        let (figures, _) = figures.as_chunks();
        let status = Self::new(flags & 1 != 0, |figure| {
            figures.get(figure as usize).copied().map_or(0, u64::from_be_bytes)
        });
        Self { full: flags & 2 != 0, lacks_keys: flags & 4 != 0, ..status }
    }
}
