//! Standard error, written by a thread of its own so that a stalled reader stops nothing else.
//!
//! The descriptor cannot be made non-blocking, since other processes share that flag.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::lock;

/// Past this, lines are dropped and counted.
const MAX_QUEUED: usize = 2048;

/// A reader that keeps a flush waiting for this long counts as stalled.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    queued: 0,
    finished: 0,
    dropped: 0,
    has_thread: false,
    is_stalled: false,
});
static LINE_QUEUED: Condvar = Condvar::new();
static LINE_FINISHED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    queued: u64,
    /// How many of the queued lines have been written, or have failed.
    finished: u64,
    dropped: u64,
    has_thread: bool,
    /// A flush has timed out, and no line has been written since.
    is_stalled: bool,
}

/// A writer to standard error that never fails. Each write is kept or dropped whole.
///
/// A write never waits. A flush waits for up to a second, and not at all while the reader is
/// stalled. What has not been flushed when the process exits may be lost.
#[derive(Clone, Copy, Debug)]
pub struct QueuedStderr;

impl QueuedStderr {
    /// How many writes were lost, to a full queue or to an error.
    pub fn dropped() -> u64 {
        lock(&QUEUE).dropped
    }

    /// Prints the message with which a program ends, after all that is queued.
    pub fn print_last(message: impl std::fmt::Display) {
        // A full queue would drop the message.
        let _ = Self.flush();
        let _ = Self.write(format!("{message}\n").as_bytes());
        let _ = Self.flush();
    }
}

impl Write for QueuedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = lock(&QUEUE);
        if !queue.has_thread {
            queue.has_thread = thread::Builder::new().name("stderr".into()).spawn(drain).is_ok();
        }
        if !queue.has_thread {
            // The line may be the only word of why a process with no threads to spare has failed.
            drop(queue);
            let _ = io::stderr().write_all(line);
        } else if queue.lines.len() < MAX_QUEUED {
            queue.lines.push_back(line.to_vec());
            queue.queued += 1;
            LINE_QUEUED.notify_one();
        } else {
            queue.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let queue = lock(&QUEUE);
        let last = queue.queued;
        let is_pending = |queue: &mut Queue| queue.finished < last && !queue.is_stalled;
        let waited = LINE_FINISHED.wait_timeout_while(queue, FLUSH_TIMEOUT, is_pending);
        let (mut queue, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.is_stalled |= outcome.timed_out();
        Ok(())
    }
}

fn drain() {
    let mut queue = lock(&QUEUE);
    loop {
        let Some(line) = queue.lines.pop_front() else {
            queue = LINE_QUEUED.wait(queue).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        drop(queue);
        let written = io::stderr().write_all(&line);
        queue = lock(&QUEUE);
        queue.finished += 1;
        queue.dropped += u64::from(written.is_err());
        queue.is_stalled = false;
        LINE_FINISHED.notify_all();
    }
}
