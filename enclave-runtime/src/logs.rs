//! The queue that carries this process's logs and panics toward the parent.
//!
//! It is global, as a subscriber and a panic hook are. Writing to it never waits: when the parent
//! is slow, records are dropped and counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::Notify;
use vestibule_transport::protocol::control::{Exit, MAX_RECORD, Message};
use vestibule_transport::{QueuedStderr, lock};

/// At most 8 MiB, and usually a few hundred KiB.
const MAX_QUEUED: usize = 1024;

/// Places that logs leave free, so that a flood of them cannot hide the panic that follows.
const KEPT_FOR_PANICS: usize = 16;

static FORWARDING: AtomicBool = AtomicBool::new(false);
static HAS_HAD_READER: AtomicBool = AtomicBool::new(false);
static QUEUE: Mutex<Queue> = Mutex::new(Queue { records: VecDeque::new(), dropped: 0 });
static ARRIVAL: Notify = Notify::const_new();

/// Held by the one control stream that takes the logs, which keeps them in order.
pub(crate) static READER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

struct Queue {
    records: VecDeque<Message>,
    dropped: u64,
}

/// A writer for one log record. It goes to the parent's log if the manifest has
/// `logs: {forward: true}` and a runtime has started, and otherwise to standard error. If the
/// reader of that stalls for a second, records are queued, and then dropped and counted.
///
/// ```
/// tracing_subscriber::fmt().with_writer(enclave_runtime::log_writer).with_ansi(false).init();
/// ```
pub fn log_writer() -> impl Write {
    Record(Vec::new())
}

struct Record(Vec<u8>);

impl Write for Record {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !FORWARDING.load(Relaxed) {
            // Flushed at once, since the app may exit at any moment.
            QueuedStderr.write_all(bytes)?;
            return QueuedStderr.flush().map(|()| bytes.len());
        }
        self.0.extend_from_slice(&bytes[..bytes.len().min(MAX_RECORD - self.0.len())]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.0.is_empty() {
            push(Message::Log(std::mem::take(&mut self.0)), MAX_QUEUED - KEPT_FOR_PANICS);
        }
        Ok(())
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}

/// Sends logs to the parent from now on.
pub(crate) fn start_forwarding() {
    FORWARDING.store(true, Relaxed);
}

pub(crate) fn is_forwarding() -> bool {
    FORWARDING.load(Relaxed)
}

/// Queues a panic, or the reason why a start has failed.
pub(crate) fn push_failure(message: &str) {
    push(Message::Panic(message.bytes().take(MAX_RECORD).collect()), MAX_QUEUED);
}

/// Tells the parent's operator something that holds no secret, whether or not logs are forwarded.
pub fn announce(message: &str) {
    if !FORWARDING.load(Relaxed) {
        tracing::info!("{}", message.replace(char::is_control, " "));
    }
    push(Message::Log(message.into()), MAX_QUEUED - KEPT_FOR_PANICS);
}

/// Tells the parent how a supervised program ended, after its last logs.
pub fn report_exit(exit: Exit) {
    push(Message::Exit(exit), usize::MAX);
}

fn push(record: Message, limit: usize) {
    let mut queue = lock(&QUEUE);
    if queue.records.len() < limit {
        queue.records.push_back(record);
        ARRIVAL.notify_one();
    } else {
        queue.dropped += 1;
    }
}

/// Waits for a record. It is cancel safe.
pub(crate) async fn next() -> Message {
    HAS_HAD_READER.store(true, Relaxed);
    loop {
        if let Some(record) = lock(&QUEUE).records.pop_front() {
            return record;
        }
        ARRIVAL.notified().await;
    }
}

pub(crate) fn take_all() -> Vec<Message> {
    lock(&QUEUE).records.drain(..).collect()
}

/// Whether something has failed, and no parent has ever asked for the logs.
pub(crate) fn has_unread_failure() -> bool {
    const STOPPED_BY_USER: [u8; 2] = [130, 143];
    let is_failure = |record: &Message| match record {
        Message::Exit(exit) => exit.code() != 0 && !STOPPED_BY_USER.contains(&exit.code()),
        other => matches!(other, Message::Panic(_)),
    };
    !HAS_HAD_READER.load(Relaxed) && lock(&QUEUE).records.iter().any(is_failure)
}

pub(crate) fn is_empty() -> bool {
    lock(&QUEUE).records.is_empty()
}

pub(crate) fn dropped() -> u64 {
    lock(&QUEUE).dropped + QueuedStderr::dropped()
}
