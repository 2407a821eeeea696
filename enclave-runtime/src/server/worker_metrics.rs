//! What one worker counts.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use vestibule_transport::Counters;

#[derive(Default)]
#[repr(align(128))] // No two workers write to one cache line.
pub(super) struct WorkerMetrics {
    pub(super) requests: AtomicU64,
    pub(super) transport: Arc<Counters>,
}
