//! A loop's relays: their slab, the queue of those that can go on, and the batches of small messages.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};
use std::os::fd::AsFd;
use std::task::Waker;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use slab::Slab;
use smallvec::SmallVec;

use super::batch::Batcher;
use super::poller::{self, Poller, Token, short};
use super::{Ends, Owner};
use crate::BareSocket;
use crate::buffer::with_scratch;
use crate::link::{BULK_SIZE, Core, Shared, Stream};
use crate::net::socket::RECHECK_PERIOD;
use crate::relay::{End, Relay, RelayError, RelayState, Side, Wait};

/// As many reads as fill a link's batch, and the thread's buffer.
const READS_PER_BATCH: usize = 32;

/// The loop looks at its sockets again after this many turns, or this many that left work undone.
const TURNS: usize = 256;
const BULK_TURNS: usize = 2;

pub(super) struct Relays<'a> {
    limits: Relay<'a>,
    slab: Slab<Entry>,
    batcher: Batcher,
    runnable: VecDeque<u32>,
    /// Sockets that have input, and no other news.
    readable: Vec<(u32, Side)>,
    /// The reads or writes of the batch under way, each with its length.
    batch: Vec<(u32, Side, usize)>,
    next_serial: u16,
}

struct Entry {
    state: RelayState<BareSocket, Stream>,
    owner: Box<dyn Owner>,
    serial: u16,
    is_runnable: bool,
    watches_output: [bool; 2],
    reminder: Option<Instant>,
    /// When to ask a full VSOCK socket whether its peer has closed.
    recheck: Option<Instant>,
}

impl<'a> Relays<'a> {
    pub(super) fn new(limits: Relay<'a>, batcher: Batcher) -> Self {
        Self {
            limits,
            slab: Slab::new(),
            batcher,
            runnable: VecDeque::new(),
            readable: Vec::new(),
            batch: Vec::new(),
            next_serial: 0,
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub(super) fn insert(&mut self, ends: Ends, owner: Box<dyn Owner>, poller: &mut Poller) {
        let state = match ends {
            Ends::Sockets(client, target) => {
                RelayState::new(End::socket(client), End::socket(target))
            }
            Ends::OverLink(client, target) => {
                RelayState::new(End::socket(client), End::Stream(target))
            }
            Ends::FromLink(client, target) => {
                RelayState::new(End::Stream(client), End::socket(target))
            }
        };
        let state = match state {
            Ok(state) if owner.is_revoked() => return drop(state),
            Ok(state) => state,
            Err(error) => return owner.ended(Err(error)),
        };
        self.next_serial = self.next_serial.wrapping_add(1);
        let key = short(self.slab.insert(Entry {
            state,
            owner,
            serial: self.next_serial,
            is_runnable: false,
            watches_output: [false; 2],
            reminder: None,
            recheck: None,
        }));
        match self.slab[key as usize].register(key, poller) {
            Ok(()) => self.advance(key, poller),
            Err(error) => self.remove(key, Err(error)),
        }
    }

    fn remove(&mut self, key: u32, outcome: Result<(), RelayError>) {
        let Entry { state, owner, .. } = self.slab.remove(key as usize);
        drop(state);
        owner.ended(outcome);
    }

    pub(super) fn reset_revoked(&mut self) {
        self.slab.retain(|_, entry| {
            let is_revoked = entry.owner.is_revoked();
            for end in entry.state.ends.iter().filter_map(End::as_socket).filter(|_| is_revoked) {
                let _ = end.socket().reset_unless_finished();
            }
            !is_revoked
        });
    }

    pub(super) fn take_event(&mut self, key: u32, serial: u16, is_target: bool, flags: EventFlags) {
        let side = if is_target { Side::Target } else { Side::Client };
        let entry = self.slab.get_mut(key as usize).filter(|entry| entry.serial == serial);
        if let Some(end) = entry.and_then(|it| it.state.ends[side as usize].as_socket_mut()) {
            match poller::apply(flags, &mut end.readiness) {
                true => self.readable.push((key, side)),
                false => self.schedule(key),
            }
        }
    }

    pub(super) fn take_deadline(&mut self, key: u32, now: Instant) {
        if let Some(entry) = self.slab.get_mut(key as usize)
            && entry.recheck.take_if(|time| *time <= now).is_some()
        {
            for end in entry.state.ends.iter_mut().filter_map(End::as_socket_mut) {
                if end.is_full_vsock() {
                    end.readiness.writable = end.socket().check_writable().is_err();
                }
            }
        }
        self.schedule(key);
    }

    /// A key that has been used again does no harm: a relay does only what its readiness allows.
    pub(super) fn schedule(&mut self, key: u32) {
        if let Some(entry) = self.slab.get_mut(key as usize)
            && !std::mem::replace(&mut entry.is_runnable, true)
        {
            self.runnable.push_back(key);
        }
    }

    /// Checks every relay for idleness, and returns the time of the next check.
    pub(super) fn sweep(&mut self, now: Instant) -> Instant {
        let has_expired = |(key, entry): (usize, &mut Entry)| {
            entry.state.check_idle(&self.limits, now).then_some(short(key))
        };
        let expired: Vec<_> = self.slab.iter_mut().filter_map(has_expired).collect();
        expired.into_iter().for_each(|key| self.schedule(key));
        now + self.limits.check_period()
    }

    /// Gives the relays that can go on a turn each, round-robin.
    pub(super) fn run(&mut self, poller: &mut Poller) {
        let mut bulk_turns = 0;
        for _ in 0..self.runnable.len().min(TURNS) {
            let Some(key) = self.runnable.pop_front() else { return };
            let Some(entry) = self.slab.get_mut(key as usize) else { continue };
            entry.is_runnable = false;
            self.advance(key, poller);
            bulk_turns += usize::from(self.runnable.back() == Some(&key));
            if bulk_turns == BULK_TURNS {
                return;
            }
        }
    }

    pub(super) fn advance(&mut self, key: u32, poller: &mut Poller) {
        let Some(entry) = self.slab.get_mut(key as usize) else { return };
        let wait = match entry.state.advance(&self.limits, Waker::noop(), Instant::now) {
            Continue(wait) => wait,
            Break(outcome) => return self.remove(key, outcome),
        };
        if let Err(error) = entry.watch_full_sockets(key, poller) {
            return self.remove(key, Err(error));
        }
        match wait {
            Wait::Turn => self.schedule(key),
            Wait::EventOr(time) if entry.reminder.replace(time) != Some(time) => {
                poller.remind(time, entry.token(key, Side::Client));
            }
            Wait::EventOr(_) | Wait::Event => {}
        }
    }

    /// Reads the sockets that have only input, in batches, and passes their messages on.
    pub(super) fn read_small_messages(&mut self) {
        let mut readable = std::mem::take(&mut self.readable);
        for sources in readable.chunks(READS_PER_BATCH) {
            with_scratch(|scratch| self.read_batch(sources, scratch));
            for &(key, side) in sources {
                if !self.slab[key as usize].state.is_drained(side) {
                    self.schedule(key);
                }
            }
        }
        readable.clear();
        self.readable = readable;
    }

    fn read_batch(&mut self, sources: &[(u32, Side)], scratch: &mut [u8]) {
        self.batch.clear();
        let mut reads = SmallVec::<[_; READS_PER_BATCH]>::new();
        let offers = sources.iter().filter_map(|&(key, side)| {
            Some((key, side, self.slab[key as usize].state.offer_read(side)?))
        });
        for (buffer, (key, side, (socket, limit))) in scratch.chunks_mut(BULK_SIZE).zip(offers) {
            let length = limit.min(buffer.len());
            reads.push((socket.as_fd(), &mut buffer[..length]));
            self.batch.push((key, side, length));
        }
        let results = self.batcher.receive_all(&mut reads);
        drop(reads);

        let mut for_sockets = Vec::new();
        let buffers = scratch.chunks(BULK_SIZE);
        for ((&(key, side, length), &result), buffer) in self.batch.iter().zip(results).zip(buffers)
        {
            let state = &mut self.slab[key as usize].state;
            let bytes = state.report_read(side, &buffer[..length], result);
            for_sockets.extend(bytes.map(|bytes| (key, side, bytes)));
        }
        if !for_sockets.is_empty() {
            self.write_to_sockets(&for_sockets);
        }
    }

    fn write_to_sockets(&mut self, messages: &[(u32, Side, &[u8])]) {
        let write = |&(key, side, bytes): &(u32, Side, _)| {
            let sink = self.slab[key as usize].state.ends[side.other() as usize].as_socket();
            let sink = sink.expect("a stream has been given its bytes").socket();
            (sink.as_fd(), sink.capped(bytes))
        };
        let results = self.batcher.send_all(&Vec::from_iter(messages.iter().map(write)));
        let mut unsettled = Vec::new();
        for (&(key, side, bytes), &result) in messages.iter().zip(results) {
            let state = &mut self.slab[key as usize].state;
            let count = state.report_write(side, result, self.limits.counters);
            if count < bytes.len() {
                state.keep_unwritten(side, &bytes[count..]);
                unsettled.push(key);
            }
        }
        unsettled.into_iter().for_each(|key| self.schedule(key));
    }

    /// Writes what a link has just brought for its `changed` relays, in one batch where it is small
    /// messages. Those that have more to do are left in `changed`.
    pub(super) fn write_small_messages(
        &mut self,
        link: &Shared,
        core: &mut Core,
        changed: &mut Vec<u32>,
    ) {
        // A socket may be in a batch only once.
        changed.sort_unstable();
        changed.dedup();
        self.batch.clear();
        let mut writes = SmallVec::<[_; READS_PER_BATCH]>::new();
        changed.retain(|&key| {
            let Some(entry) = self.slab.get(key as usize) else { return false };
            let offer = entry.state.offer_write().filter(|(_, stream, _)| stream.shared.is(link));
            let Some((side, stream, sink)) = offer else { return true };
            let Some(bytes) = core.session.sole_slice(stream.id) else { return true };
            writes.push((sink.as_fd(), sink.capped(bytes)));
            self.batch.push((key, side, bytes.len()));
            false
        });
        let results = self.batcher.send_all(&writes);
        drop(writes);

        for (&(key, side, length), &result) in self.batch.iter().zip(results) {
            let state = &mut self.slab[key as usize].state;
            let count = state.report_write(side, result, self.limits.counters);
            if let End::Stream(stream) = &state.ends[side as usize] {
                core.session.consume(stream.id, count);
            }
            // The change may also have been credit for input that waits.
            if count < length || !state.is_drained(side.other()) {
                changed.push(key);
            }
        }
    }
}

impl Entry {
    fn token(&self, key: u32, side: Side) -> Token {
        Token::Relay { key, serial: self.serial, is_target: side == Side::Target }
    }

    fn register(&self, key: u32, poller: &Poller) -> Result<(), RelayError> {
        for (side, end) in Side::BOTH.into_iter().zip(&self.state.ends) {
            match end {
                End::Socket(end) => {
                    poller
                        .add(end.socket(), self.token(key, side))
                        .map_err(|it| side.failed(it))?;
                }
                End::Stream(stream) => stream.set_token(key),
            }
        }
        Ok(())
    }

    fn watch_full_sockets(&mut self, key: u32, poller: &mut Poller) -> Result<(), RelayError> {
        for side in Side::BOTH {
            let end = self.state.ends[side as usize].as_socket();
            let Some(end) = end.filter(|end| !end.readiness.writable) else { continue };
            let token = self.token(key, side);
            if !std::mem::replace(&mut self.watches_output[side as usize], true) {
                let watched = poller.watch_output(end.socket(), token, true);
                watched.map_err(|cause| side.failed(cause))?;
            }
            if self.recheck.is_none() && end.is_full_vsock() {
                poller.remind(*self.recheck.insert(Instant::now() + RECHECK_PERIOD), token);
            }
        }
        Ok(())
    }
}
