//! Counts of which way the bytes went.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Kind;

/// What the relays and links of one worker have moved. Sum the workers' for a total.
#[derive(Debug, Default)]
#[repr(align(128))] // No two workers write to one cache line.
pub struct Counters {
    bytes: [[[AtomicU64; 2]; 3]; 2],
    link_frames: AtomicU64,
    link_writes: AtomicU64,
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

    /// Data frames queued on links.
    pub fn link_frames(&self) -> u64 {
        self.link_frames.load(Relaxed)
    }

    /// System calls that wrote to links. Frames over writes is the mean size of a batch.
    pub fn link_writes(&self) -> u64 {
        self.link_writes.load(Relaxed)
    }

    pub(crate) fn add_bytes(&self, route: Route, toward: Kind, method: Method, count: usize) {
        self.bytes[route as usize][toward as usize][method as usize]
            .fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn add_link_frame(&self) {
        self.link_frames.fetch_add(1, Relaxed);
    }

    pub(crate) fn add_link_write(&self) {
        self.link_writes.fetch_add(1, Relaxed);
    }
}
