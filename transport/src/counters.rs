//! Counts of which way the bytes went.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Kind;

/// The upper bounds of the classes that [`Counters::batches`] sorts batches into, in frames.
pub const BATCH_SIZES: [usize; 7] = [1, 2, 4, 8, 16, 32, usize::MAX];

/// What the relays and links of one worker have moved. Sum the workers' for a total.
#[derive(Debug, Default)]
#[repr(align(128))] // No two workers write to one cache line.
pub struct Counters {
    bytes: [[[AtomicU64; 2]; 3]; 2],
    link_frames: AtomicU64,
    link_writes: AtomicU64,
    batches: [AtomicU64; BATCH_SIZES.len()],
}

/// How a connection crosses to the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// As a stream on a link.
    Link,
    /// As a connection of its own.
    Raw,
}

/// How bytes got from one socket to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Through this process's memory.
    Copied,
    /// Through a pipe, inside the kernel.
    Spliced,
}

impl Counters {
    /// Payload bytes sent toward sockets of one kind. Frame headers are not counted.
    pub fn bytes(&self, route: Route, toward: Kind, method: Method) -> u64 {
        self.bytes[route as usize][toward as usize][method as usize].load(Relaxed)
    }

    /// Data frames sent on links.
    pub fn link_frames(&self) -> u64 {
        self.link_frames.load(Relaxed)
    }

    /// System calls that wrote to links.
    pub fn link_writes(&self) -> u64 {
        self.link_writes.load(Relaxed)
    }

    /// How many batches of data frames were of each of the [`BATCH_SIZES`].
    pub fn batches(&self) -> [u64; BATCH_SIZES.len()] {
        self.batches.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn add_bytes(&self, route: Route, toward: Kind, method: Method, count: usize) {
        self.bytes[route as usize][toward as usize][method as usize]
            .fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn add_batch(&self, frames: usize) {
        self.link_frames.fetch_add(frames as u64, Relaxed);
        self.batches[BATCH_SIZES.partition_point(|&bound| bound < frames)].fetch_add(1, Relaxed);
    }

    pub(crate) fn add_link_write(&self) {
        self.link_writes.fetch_add(1, Relaxed);
    }
}
