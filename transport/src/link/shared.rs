//! The session with its socket, shared by a link's driver and its streams.

use std::collections::VecDeque;
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Instant;

use super::yamux::{BULK_SIZE, Session, Transmit};
use crate::buffer::first_bytes;
use crate::pipe::Pipe;
use crate::{BareSocket, Counters, Kind, Method, Route};

/// The lock makes streams `Send`, as hyper needs. One thread takes it for all but the control
/// stream, so it is hardly ever contended.
#[derive(Clone, Debug)]
pub(crate) struct Shared(Arc<Mutex<Core>>);

#[derive(Debug)]
pub(crate) struct Core {
    pub(crate) session: Session,
    /// `None` once the link has ended, so that a slow stream does not keep the socket open.
    socket: Option<Arc<BareSocket>>,
    kind: Kind,
    /// The bodies of the outbox's spliced frames, oldest first.
    pipes: VecDeque<Pipe>,
    /// The socket took no more, and the driver has yet to find it writable.
    pub(crate) is_full: bool,
    /// When the socket filled, if it has taken nothing since.
    pub(crate) stalled_since: Option<Instant>,
    pub(crate) write_error: Option<io::Error>,
    pub(crate) driver: Option<Waker>,
    counters: Arc<Counters>,
}

impl Shared {
    pub(crate) fn new(session: Session, socket: Arc<BareSocket>, counters: Arc<Counters>) -> Self {
        Self(Arc::new(Mutex::new(Core {
            session,
            kind: socket.kind(),
            socket: Some(socket),
            pipes: VecDeque::new(),
            is_full: false,
            stalled_since: None,
            write_error: None,
            driver: None,
            counters,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Core> {
        crate::lock(&self.0)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Locks for a change, and afterwards writes or schedules what the change has queued.
    pub(crate) fn change(&self) -> BatchGuard<'_> {
        BatchGuard(self.lock())
    }
}

impl Core {
    pub(crate) fn send<'a>(
        &mut self,
        id: u32,
        slices: impl Iterator<Item = &'a [u8]> + Clone,
        count: usize,
    ) {
        self.counters.add_bytes(Route::Link, self.kind, Method::Copied, count);
        if count < BULK_SIZE {
            return self.session.send(id, slices, count);
        }
        // Bulk has a write to itself, so it need not be copied into the outbox first.
        self.flush();
        let Some(socket) = self.socket.as_ref().filter(|_| self.session.outbox.is_empty()) else {
            return self.session.send(id, slices, count);
        };
        let header = self.session.begin_send(id, count);
        let body = || first_bytes(slices.clone(), count).map(|slice| -> &[u8] { slice });
        let frame = || std::iter::once(&header[..]).chain(body());
        // After a failure the next flush fails too.
        let written = socket.try_send_slices(frame(), false).unwrap_or(0);
        self.session.outbox.push_rest(frame(), written);
        self.counters.add_link_write();
        self.counters.add_batch(1);
    }

    pub(crate) fn send_pipe(&mut self, id: u32, pipe: Pipe) {
        self.session.send_spliced(id, pipe.len());
        self.pipes.push_back(pipe);
    }

    /// Writes until the outbox is empty or the socket is full.
    pub(crate) fn flush(&mut self) {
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
        }
        Ok(true)
    }

    pub(crate) fn end(&mut self) {
        self.session.end();
        self.socket = None;
        self.stalled_since = None;
        self.pipes.clear();
    }
}

/// The batching rule, applied when the lock is given up.
///
/// A full batch is written on the spot. Anything less wakes the driver, which goes to the back of
/// the worker's queue: it writes when nothing else is ready, and no timer is involved.
#[derive(Debug)]
pub(crate) struct BatchGuard<'a>(MutexGuard<'a, Core>);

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
