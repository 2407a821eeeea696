//! The session with its socket, shared by a link's driver and its streams.

use std::collections::VecDeque;
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Instant;

use super::yamux::{Session, Transmit};
use crate::pipe::Pipe;
use crate::{Counters, Kind, Method, Route, Socket};

/// The lock makes streams `Send`, as hyper needs. One worker takes it, so it is never contended.
#[derive(Clone, Debug)]
pub(super) struct Shared(Arc<Mutex<Core>>);

#[derive(Debug)]
pub(super) struct Core {
    pub(super) session: Session,
    /// `None` once the link has ended, so that a slow stream does not keep the socket open.
    socket: Option<Arc<Socket>>,
    kind: Kind,
    /// The bodies of the outbox's spliced frames, oldest first.
    pipes: VecDeque<Pipe>,
    /// The socket took no more, and the driver has yet to find it writable.
    pub(super) is_full: bool,
    /// When the socket filled, if it has taken nothing since.
    pub(super) stalled_since: Option<Instant>,
    pub(super) write_error: Option<io::Error>,
    /// The data frames that have been written, until the driver takes the count.
    pub(super) frames_sent: usize,
    pub(super) driver: Option<Waker>,
    counters: Arc<Counters>,
}

impl Shared {
    pub(super) fn new(session: Session, socket: Arc<Socket>, counters: Arc<Counters>) -> Self {
        Self(Arc::new(Mutex::new(Core {
            session,
            kind: socket.kind(),
            socket: Some(socket),
            pipes: VecDeque::new(),
            is_full: false,
            stalled_since: None,
            write_error: None,
            frames_sent: 0,
            driver: None,
            counters,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Core> {
        crate::lock(&self.0)
    }

    /// Locks for a change, and afterwards writes or schedules what the change has queued.
    pub(super) fn change(&self) -> BatchGuard<'_> {
        BatchGuard(self.lock())
    }
}

impl Core {
    pub(super) fn send<'a>(
        &mut self,
        id: u32,
        slices: impl Iterator<Item = &'a [u8]>,
        count: usize,
    ) {
        self.session.send(id, slices, count);
        self.counters.add_bytes(Route::Link, self.kind, Method::Copied, count);
    }

    pub(super) fn send_pipe(&mut self, id: u32, pipe: Pipe) {
        self.session.send_spliced(id, pipe.len());
        self.pipes.push_back(pipe);
    }

    /// Writes until the outbox is empty or the socket is full.
    pub(super) fn flush(&mut self) {
        while !self.is_full && self.write_error.is_none() {
            match self.write_once() {
                Ok(true) => self.counters.add_link_write(),
                Ok(false) => return,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.is_full = true;
                    self.stalled_since.get_or_insert_with(Instant::now);
                }
                Err(error) => self.write_error = Some(error),
            }
        }
    }

    fn write_once(&mut self) -> io::Result<bool> {
        let (Some(socket), Some(next)) = (&self.socket, self.session.outbox.next()) else {
            return Ok(false);
        };
        let count = match next {
            Transmit::Bytes(bytes) => socket.try_send(bytes)?,
            Transmit::Spliced => {
                let pipe = self.pipes.front_mut().expect("each spliced frame has its pipe");
                let (count, method) = pipe.try_drain(socket)?;
                self.counters.add_bytes(Route::Link, self.kind, method, count);
                if let Some(pipe) = self.pipes.pop_front_if(|pipe| pipe.len() == 0) {
                    pipe.recycle();
                }
                count
            }
        };
        self.session.outbox.advance(count);
        self.stalled_since = None;
        if let frames @ 1.. = std::mem::take(&mut self.session.outbox.started_frames) {
            self.counters.add_batch(frames);
            self.frames_sent = self.frames_sent.saturating_add(frames);
        }
        Ok(true)
    }

    pub(super) fn end(&mut self) {
        self.session.end();
        self.socket = None;
        self.stalled_since = None;
        self.pipes.clear();
    }
}

/// The batching rule, applied when the lock is given up.
///
/// A full batch is written on the spot. Anything less wakes the driver, whose task goes to the
/// back of the worker's queue: it writes when nothing else is ready, and no timer is involved.
#[derive(Debug)]
pub(super) struct BatchGuard<'a>(MutexGuard<'a, Core>);

impl Drop for BatchGuard<'_> {
    fn drop(&mut self) {
        if self.session.outbox.is_due() {
            self.flush();
        }
        let session = &self.session;
        if (!session.outbox.is_empty() || session.can_schedule_writers() || session.is_drained())
            && let Some(driver) = self.driver.take()
        {
            driver.wake();
        }
    }
}

impl Deref for BatchGuard<'_> {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.0
    }
}

impl DerefMut for BatchGuard<'_> {
    fn deref_mut(&mut self) -> &mut Core {
        &mut self.0
    }
}
