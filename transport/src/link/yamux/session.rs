//! The link's protocol as a state machine: bytes in, bytes out, no socket, and no clock of its own.

use std::io;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::error::{OpenError, Violation};
use super::flood_guard::{FloodGuard, MAX_UNACKED_OPENS};
use super::frame::{
    ACK, Decoder, FIN, FrameKind, HEADER_LEN, Header, Piece, RECALL, RETURN, RST, SYN,
};
use super::outbox::Outbox;
use super::scheduler::{BULK_SIZE, QueueState, SMALL_BACKLOG, Scheduler, Traffic};
use super::state::{Abort, StreamState, length, wake};
use super::window::{Budget, MAX_WINDOW, ReceiveWindow};
use crate::buffer::{ByteQueue, first_bytes};

/// Nearly a pipe's worth, in whole writes of the default cap. With the bulk that may wait before
/// it, a frame stays under the backlog at which small messages are held back.
const MAX_BODY: usize = 16 * 28 * 1024;

/// Less than this of a frame that a read has split waits for the rest, which is on its way. Alone it
/// would cost a packet, and could end within a reply's head.
const SMALLEST_PIECE: usize = 4096;

/// No stream is opened while this much waits to be written.
const OPEN_BACKLOG: usize = 2 * SMALL_BACKLOG;

/// Data stops queueing far below this. Only a peer that provokes acknowledgements (pings, opens)
/// and does not read them gets here.
const HOSTILE_BACKLOG: usize = 4 * SMALL_BACKLOG;

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) outbox: Outbox,
    /// Streams that the peer has opened, for the caller to take after each [`Self::receive`].
    pub(crate) incoming: Vec<u32>,
    /// The tokens of streams that may be able to go on, for the caller to take. One may repeat.
    pub(crate) changed: Vec<u32>,
    /// When the peer last answered an open with a refusal.
    pub(crate) last_refusal: Option<Instant>,
    /// Whether any window may need [`Self::review_windows`].
    pub(crate) needs_review: bool,
    pub(crate) round_trip: Option<Duration>,
    /// The value of our latest ping, and when it was sent.
    ping: Option<(u32, Instant)>,
    unacked_opens: usize,
    flood_guard: FloodGuard,
    streams: Streams,
    decoder: Decoder,
    /// Whether the frame being read passed its stream's checks. If the stream did not exist when
    /// the frame began, the frame is skipped even if we open that stream meanwhile.
    frame_checked: bool,
    /// The streams that borrowed from the latest block.
    borrowers: Vec<u32>,
    scheduler: Scheduler,
    settings: Settings,
    pub(super) next_id: u32,
    sent_go_away: bool,
    received_go_away: bool,
    ended: bool,
}

/// Which end of a link this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The side that connects: yamux's client, with odd stream ids.
    Parent,
    /// The side that listens: yamux's server, with even stream ids.
    Enclave,
}

impl Role {
    fn first_stream(self) -> u32 {
        match self {
            Self::Parent => 1,
            Self::Enclave => 2,
        }
    }
}

/// What was agreed before the first frame.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) role: Role,
    pub(crate) first_window: u32,
    pub(crate) budget: Budget,
}

/// A stream stays here until its owner releases it, whatever the peer does.
#[derive(Debug, Default)]
struct Streams(foldhash::HashMap<u32, StreamState>);

impl Streams {
    fn owned(&mut self, id: u32) -> &mut StreamState {
        self.0.get_mut(&id).expect("a stream outlives its handle")
    }
}

impl Session {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            outbox: Outbox::default(),
            incoming: Vec::new(),
            changed: Vec::new(),
            last_refusal: None,
            needs_review: false,
            round_trip: None,
            ping: None,
            unacked_opens: 0,
            flood_guard: FloodGuard::default(),
            streams: Streams::default(),
            decoder: Decoder::default(),
            frame_checked: false,
            borrowers: Vec::new(),
            scheduler: Scheduler::default(),
            next_id: settings.role.first_stream(),
            settings,
            sent_go_away: false,
            received_go_away: false,
            ended: false,
        }
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.streams.0.len()
    }

    /// Takes any bytes from the peer. After an error the session must be ended.
    ///
    /// Large bodies are lent to their streams and not copied, until [`Self::recall_loans`].
    pub(crate) fn receive(&mut self, block: &Bytes, now: Instant) -> Result<(), Violation> {
        let mut input = &block[..];
        while let Some(piece) = self.decoder.next(&mut input)? {
            match piece {
                Piece::Begin(header) => self.begin_frame(header, now)?,
                _ if !self.frame_checked => {}
                Piece::Body { stream, bytes } => {
                    if let Some(state) = self.streams.0.get_mut(&stream) {
                        if bytes.len() >= SMALLEST_PIECE || !self.decoder.is_within_body() {
                            state.report_change(&mut self.changed);
                        }
                        if state.receive_body(bytes, block) {
                            self.borrowers.push(stream);
                        }
                    }
                }
                Piece::End(header) => self.end_frame(header),
            }
        }
        match self.outbox.len() {
            bytes if bytes > HOSTILE_BACKLOG => Err(Violation::UnreadAcks { bytes }),
            _ => Ok(()),
        }
    }

    /// Has the streams copy what they have not yet read, so that a slow one keeps no block in use.
    pub(crate) fn recall_loans(&mut self) {
        for id in self.borrowers.drain(..) {
            if let Some(state) = self.streams.0.get_mut(&id) {
                state.received.return_loans();
            }
        }
    }

    fn begin_frame(&mut self, header: Header, now: Instant) -> Result<(), Violation> {
        let Header { stream, value, .. } = header;
        self.frame_checked = false;
        match header.kind {
            FrameKind::Ping => {
                self.flood_guard.count_ping(now)?;
                if header.has(SYN) {
                    self.outbox.push_control(Header::ping(ACK, value));
                } else if let Some((_, sent)) = self.ping.filter(|&(latest, _)| latest == value) {
                    self.round_trip = Some(now.duration_since(sent));
                }
            }
            FrameKind::GoAway if value != 0 => return Err(Violation::GoAway { code: value }),
            FrameKind::GoAway => {
                self.received_go_away = true;
                self.retire();
            }
            FrameKind::Data | FrameKind::WindowUpdate => {
                if header.has(SYN) {
                    self.accept(stream)?;
                }
                if header.has(ACK) {
                    self.unacked_opens = self.unacked_opens.saturating_sub(1);
                }
                if header.has(RST) {
                    self.flood_guard.count_reset()?;
                }
                if header.has(ACK) && header.has(RST) {
                    self.last_refusal = Some(now);
                }
                match self.streams.0.get_mut(&stream) {
                    Some(state) => {
                        state.begin_frame(header)?;
                        self.frame_checked = true;
                    }
                    None if header.kind == FrameKind::Data && value > MAX_WINDOW => {
                        return Err(Violation::WindowExceeded { stream, length: value, credit: 0 });
                    }
                    // It crossed our reset.
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn end_frame(&mut self, header: Header) {
        if header.kind == FrameKind::Data && header.flags == 0 {
            return;
        }
        if let Some(state) = self.streams.0.get_mut(&header.stream) {
            state.end_frame(header);
            state.report_change(&mut self.changed);
            if header.has(RECALL)
                && let credit @ 1.. = state.give_up_credit()
            {
                self.outbox.push_control(Header::window_update(header.stream, RETURN, credit));
            }
            self.needs_review |= grant(header.stream, state, &mut self.outbox);
        }
    }

    /// Recalls the credit that streams have stopped using.
    pub(crate) fn review_windows(&mut self) {
        self.needs_review = false;
        for (&id, state) in &mut self.streams.0 {
            if state.window.review(length(state.received.len())) {
                self.outbox.push_control(Header::window_update(id, RECALL, 0));
            }
            self.needs_review |= state.window.needs_review();
        }
    }

    fn accept(&mut self, id: u32) -> Result<(), Violation> {
        let is_ours = id % 2 == self.settings.role.first_stream() % 2;
        if id == 0 || is_ours || self.received_go_away || self.streams.0.contains_key(&id) {
            return Err(Violation::BadOpen { stream: id });
        }
        if self.outbox.unsent_acks() >= MAX_UNACKED_OPENS {
            return Err(Violation::Flood { of: "opens" });
        }
        self.flood_guard.count_stream();
        self.insert(id);
        self.incoming.push(id);
        self.outbox.push_ack(Header::window_update(id, ACK, 0));
        Ok(())
    }

    fn insert(&mut self, id: u32) {
        let window = ReceiveWindow::new(self.settings.first_window, &self.settings.budget);
        self.streams.0.insert(id, StreamState::new(window));
    }

    /// Opens a stream that begins with `opening`, without waiting for the peer's acknowledgement.
    pub(crate) fn open(&mut self, opening: &[u8]) -> Result<u32, OpenError> {
        if !self.takes_streams() {
            return Err(OpenError::Closed);
        }
        if opening.len() > self.settings.first_window as usize {
            return Err(OpenError::TooLong);
        }
        if self.outbox.len() >= OPEN_BACKLOG || self.unacked_opens >= MAX_UNACKED_OPENS {
            return Err(OpenError::Full);
        }
        let id = self.next_id;
        self.insert(id);
        self.unacked_opens += 1;
        self.flood_guard.count_stream();
        let header = self.spend(id, SYN, opening.len());
        self.outbox.push_data(header, [opening].into_iter());
        match id.checked_add(2) {
            Some(next) => self.next_id = next,
            None => self.retire(),
        }
        Ok(id)
    }

    pub(crate) fn poll_readable(&mut self, id: u32, waker: &Waker) -> Poll<io::Result<&ByteQueue>> {
        let state = self.streams.owned(id);
        state.poll_readable(waker).map_ok(|()| &state.received)
    }

    /// What a stream has to read, if that can be passed on in one write with nothing else to do.
    pub(crate) fn sole_slice(&self, id: u32) -> Option<&[u8]> {
        self.streams.0.get(&id)?.sole_slice()
    }

    /// Whether the peer has ended its direction cleanly, so that no more will arrive.
    pub(crate) fn has_received_end(&mut self, id: u32) -> bool {
        self.streams.owned(id).received_end
    }

    pub(crate) fn consume(&mut self, id: u32, count: usize) {
        let state = self.streams.owned(id);
        state.received.consume(count);
        self.needs_review |= grant(id, state, &mut self.outbox);
    }

    /// Fails once the stream can send no more, and arranges a wake-up for that moment.
    pub(crate) fn watch_writable(&mut self, id: u32, waker: &Waker) -> io::Result<()> {
        let state = self.streams.owned(id);
        state.writer = Some(waker.clone());
        state.check_writable()
    }

    /// Waits for credit and the scheduler, and returns the most that the next frame may hold.
    pub(crate) fn poll_capacity(
        &mut self,
        id: u32,
        traffic: Traffic,
        waker: &Waker,
    ) -> Poll<io::Result<usize>> {
        let state = self.streams.owned(id);
        state.check_writable()?;
        if state.send_credit == 0 {
            if !std::mem::replace(&mut state.sent_blocked, true) {
                self.outbox.push_in_order(Header::window_update(id, 0, 0));
            }
        } else if self.scheduler.admit(id, &mut state.queue_state, traffic, self.outbox.len()) {
            let most = if traffic == Traffic::Bulk { MAX_BODY } else { BULK_SIZE };
            return Poll::Ready(Ok(most.min(state.send_credit as usize)));
        }
        state.writer = Some(waker.clone());
        Poll::Pending
    }

    /// Queues the first `count` bytes of `slices`, within what [`Self::poll_capacity`] allowed.
    pub(crate) fn send<'a>(
        &mut self,
        id: u32,
        slices: impl Iterator<Item = &'a [u8]>,
        count: usize,
    ) {
        let header = self.spend(id, 0, count);
        self.outbox.push_data(header, first_bytes(slices, count));
    }

    /// As [`Self::send`], for a body that the caller holds in a pipe.
    pub(crate) fn send_spliced(&mut self, id: u32, count: usize) {
        let header = self.spend(id, 0, count);
        self.outbox.push_spliced(header);
    }

    /// As [`Self::send`], but it only returns the frame's header. See [`Outbox::push_rest`].
    pub(crate) fn begin_send(&mut self, id: u32, count: usize) -> [u8; HEADER_LEN] {
        self.spend(id, 0, count).encode()
    }

    fn spend(&mut self, id: u32, flags: u16, count: usize) -> Header {
        self.streams.owned(id).send_credit -= length(count);
        Header::data(id, flags, length(count))
    }

    /// Ends our direction of a stream cleanly.
    pub(crate) fn finish(&mut self, id: u32) -> io::Result<()> {
        let state = self.streams.owned(id);
        if !state.sent_end {
            state.check_writable()?;
            state.sent_end = true;
            self.outbox.push_in_order(Header::data(id, FIN, 0));
        }
        Ok(())
    }

    /// The state of a stream that may have been released.
    pub(crate) fn find(&mut self, id: u32) -> Option<&mut StreamState> {
        self.streams.0.get_mut(&id)
    }

    /// Forgets a stream, and resets it unless both directions ran to their end.
    pub(crate) fn release(&mut self, id: u32) {
        if let Some(state) = self.streams.0.remove(&id) {
            self.scheduler.remove(id, state.queue_state);
            if state.is_open() {
                self.outbox.push_in_order(Header::data(id, RST, 0));
            }
        }
    }

    pub(crate) fn can_schedule_writers(&self) -> bool {
        self.scheduler.can_schedule(self.outbox.len())
    }

    /// Wakes the writers that the outbox now has space for.
    pub(crate) fn schedule_writers(&mut self) {
        for id in self.scheduler.schedule(self.outbox.len()) {
            let state = self.streams.owned(id);
            state.queue_state = QueueState::Scheduled;
            state.report_change(&mut self.changed);
            wake(&mut state.writer);
        }
    }

    pub(crate) fn ping(&mut self, now: Instant) {
        let value = self.ping.map_or(0, |(latest, _)| latest.wrapping_add(1));
        self.ping = Some((value, now));
        self.outbox.push_control(Header::ping(SYN, value));
    }

    pub(crate) fn has_retired(&self) -> bool {
        self.ended || self.is_retiring()
    }

    /// Promises to open no more streams. The peer answers with the same promise.
    pub(crate) fn retire(&mut self) {
        if !std::mem::replace(&mut self.sent_go_away, true) {
            self.outbox.push_in_order(Header::go_away());
        }
    }

    pub(crate) fn takes_streams(&self) -> bool {
        !self.sent_go_away && !self.ended
    }

    /// Whether both sides have promised to open no more streams.
    pub(crate) fn is_retiring(&self) -> bool {
        self.sent_go_away && self.received_go_away
    }

    /// Whether the link has retired and has nothing left to do.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_retiring() && self.streams.0.is_empty() && self.outbox.is_empty()
    }

    /// Aborts every stream. Each can still read what it had received.
    pub(crate) fn end(&mut self) {
        self.ended = true;
        self.recall_loans();
        self.outbox = Outbox::default();
        for id in self.incoming.drain(..) {
            self.streams.0.remove(&id);
        }
        for state in self.streams.0.values_mut() {
            state.abort(Abort::LinkEnded);
            state.report_change(&mut self.changed);
        }
    }
}

/// Queues the credit that a stream has to grant, and says whether its window needs reviews.
fn grant(id: u32, state: &mut StreamState, outbox: &mut Outbox) -> bool {
    if let Some(credit) = state.grant() {
        outbox.push_control(Header::window_update(id, 0, credit));
    }
    state.window.needs_review()
}
