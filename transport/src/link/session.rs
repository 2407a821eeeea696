//! The link's protocol as a state machine: bytes in, bytes out, no socket, and no clock of its own.

use std::io;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::floods::{Floods, UNANSWERED_OPENS};
use super::frame::{ACK, Decoder, FIN, FrameKind, Header, Piece, RST, SYN};
use super::outbox::Outbox;
use super::state::{Cut, StreamState, length};
use super::turns::{BULK_SIZE, Place, SMALL_BACKLOG, Traffic, Turns};
use super::window::{MAX_WINDOW, ReceiveWindow};
use super::{Budget, OpenError, Role, Violation};
use crate::buffer::ByteQueue;
use crate::socket::first_bytes;

/// Nearly a pipe's worth, in whole writes of the default cap. With the bulk that may wait before
/// it, a frame stays under the backlog at which small messages are held back.
const MAX_BODY: usize = 16 * 28 * 1024;

/// No stream is opened while this much waits to be written.
const OPEN_BACKLOG: usize = 2 * SMALL_BACKLOG;

/// Data stops queueing far below this. Only a peer that asks for answers (pings, opens) and does
/// not read them gets here.
const HOSTILE_BACKLOG: usize = 4 * SMALL_BACKLOG;

#[derive(Debug)]
pub(super) struct Session {
    pub(super) outbox: Outbox,
    /// Streams that the peer has opened, for the caller to take after each [`Self::receive`].
    pub(super) incoming: Vec<u32>,
    /// How many of its streams were refused, for the caller to take likewise.
    pub(super) refused: u64,
    pub(super) round_trip: Option<Duration>,
    /// The value of our latest ping, and when it was sent.
    ping: Option<(u32, Instant)>,
    unanswered_opens: usize,
    floods: Floods,
    streams: Streams,
    decoder: Decoder,
    /// Whether the frame being read passed its stream's checks. If the stream did not exist when
    /// the frame began, the frame is skipped even if we open that stream meanwhile.
    frame_checked: bool,
    /// The streams that borrowed from the latest block.
    borrowers: Vec<u32>,
    turns: Turns,
    terms: Terms,
    pub(super) next_id: u32,
    sent_go_away: bool,
    received_go_away: bool,
    ended: bool,
}

/// What was settled before the first frame.
#[derive(Debug)]
pub(super) struct Terms {
    pub(super) role: Role,
    pub(super) first_window: u32,
    pub(super) max_streams: usize,
    pub(super) budget: Budget,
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
    pub(super) fn new(terms: Terms) -> Self {
        Self {
            outbox: Outbox::default(),
            incoming: Vec::new(),
            refused: 0,
            round_trip: None,
            ping: None,
            unanswered_opens: 0,
            floods: Floods::default(),
            streams: Streams::default(),
            decoder: Decoder::default(),
            frame_checked: false,
            borrowers: Vec::new(),
            turns: Turns::default(),
            next_id: terms.role.first_stream(),
            terms,
            sent_go_away: false,
            received_go_away: false,
            ended: false,
        }
    }

    pub(super) fn stream_count(&self) -> usize {
        self.streams.0.len()
    }

    /// Takes any bytes from the peer. After an error the session must be ended.
    ///
    /// Large bodies are lent to their streams and not copied, until [`Self::recall_loans`].
    pub(super) fn receive(&mut self, block: &Bytes, now: Instant) -> Result<(), Violation> {
        let mut input = &block[..];
        while let Some(piece) = self.decoder.next(&mut input)? {
            match piece {
                Piece::Begin(header) => self.begin_frame(header, now)?,
                _ if !self.frame_checked => {}
                Piece::Body { stream, bytes } => {
                    if let Some(state) = self.streams.0.get_mut(&stream)
                        && state.receive_body(bytes, block)
                    {
                        self.borrowers.push(stream);
                    }
                }
                Piece::End(header) => self.end_frame(header),
            }
        }
        match self.outbox.len() {
            bytes if bytes > HOSTILE_BACKLOG => Err(Violation::UnreadAnswers { bytes }),
            _ => Ok(()),
        }
    }

    /// Has the streams copy what they have not yet read, so that a slow one keeps no block in use.
    pub(super) fn recall_loans(&mut self) {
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
                self.floods.count_ping(now)?;
                if header.has(SYN) {
                    self.outbox.push_control(Header::ping(ACK, value));
                } else if let Some((_, sent)) = self.ping.filter(|&(latest, _)| latest == value) {
                    self.round_trip = Some(now.duration_since(sent));
                }
            }
            FrameKind::GoAway if value != 0 => return Err(Violation::GaveUp { code: value }),
            FrameKind::GoAway => {
                self.received_go_away = true;
                self.retire();
            }
            FrameKind::Data | FrameKind::WindowUpdate => {
                if header.has(SYN) {
                    self.accept(stream)?;
                }
                if header.has(ACK) {
                    self.unanswered_opens = self.unanswered_opens.saturating_sub(1);
                }
                if header.has(RST) {
                    self.floods.count_reset()?;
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
            if let Some(credit) = state.grant() {
                self.outbox.push_control(Header::window_update(header.stream, 0, credit));
            }
        }
    }

    fn accept(&mut self, id: u32) -> Result<(), Violation> {
        let is_ours = id % 2 == self.terms.role.first_stream() % 2;
        if id == 0 || is_ours || self.received_go_away || self.streams.0.contains_key(&id) {
            return Err(Violation::BadOpen { stream: id });
        }
        if self.outbox.unsent_answers() >= UNANSWERED_OPENS {
            return Err(Violation::Flood { of: "opens" });
        }
        self.floods.count_stream();
        let answer = match self.insert(id) {
            Ok(()) => {
                self.incoming.push(id);
                ACK
            }
            Err(_) => {
                self.refused += 1;
                ACK | RST
            }
        };
        self.outbox.push_answer(Header::window_update(id, answer, 0));
        Ok(())
    }

    fn insert(&mut self, id: u32) -> Result<(), OpenError> {
        if self.stream_count() >= self.terms.max_streams {
            return Err(OpenError::Full);
        }
        let window = ReceiveWindow::open(self.terms.first_window, &self.terms.budget);
        self.streams.0.insert(id, StreamState::new(window.ok_or(OpenError::NoMemory)?));
        Ok(())
    }

    /// Opens a stream that begins with `opening`, without waiting for the peer's answer.
    pub(super) fn open(&mut self, opening: &[u8]) -> Result<u32, OpenError> {
        if !self.takes_streams() {
            return Err(OpenError::Closed);
        }
        if opening.len() > self.terms.first_window as usize {
            return Err(OpenError::TooLong);
        }
        if self.outbox.len() >= OPEN_BACKLOG || self.unanswered_opens >= UNANSWERED_OPENS {
            return Err(OpenError::Full);
        }
        let id = self.next_id;
        self.insert(id)?;
        self.unanswered_opens += 1;
        self.floods.count_stream();
        let header = self.spend(id, SYN, opening.len());
        self.outbox.push_data(header, [opening].into_iter());
        match id.checked_add(2) {
            Some(next) => self.next_id = next,
            None => self.retire(),
        }
        Ok(id)
    }

    pub(super) fn poll_readable(&mut self, id: u32, waker: &Waker) -> Poll<io::Result<&ByteQueue>> {
        let state = self.streams.owned(id);
        state.poll_readable(waker).map_ok(|()| &state.received)
    }

    /// Whether the peer has ended its direction cleanly, so that no more will arrive.
    pub(super) fn has_received_end(&mut self, id: u32) -> bool {
        self.streams.owned(id).received_end
    }

    pub(super) fn consume(&mut self, id: u32, count: usize) {
        let state = self.streams.owned(id);
        state.received.consume(count);
        if let Some(credit) = state.grant() {
            self.outbox.push_control(Header::window_update(id, 0, credit));
        }
    }

    /// Fails once the stream can send no more, and arranges a wake-up for that moment.
    pub(super) fn watch_writable(&mut self, id: u32, waker: &Waker) -> io::Result<()> {
        let state = self.streams.owned(id);
        state.writer = Some(waker.clone());
        state.check_writable()
    }

    /// Waits for credit and a turn. The stream may then send one frame of up to the size returned.
    pub(super) fn poll_room(
        &mut self,
        id: u32,
        traffic: Traffic,
        waker: &Waker,
    ) -> Poll<io::Result<usize>> {
        let state = self.streams.owned(id);
        state.check_writable()?;
        if state.send_credit == 0 {
            if !std::mem::replace(&mut state.said_starved, true) {
                self.outbox.push_in_order(Header::window_update(id, 0, 0));
            }
        } else if self.turns.ask(id, &mut state.place, traffic, self.outbox.len()) {
            let most = if traffic == Traffic::Bulk { MAX_BODY } else { BULK_SIZE };
            return Poll::Ready(Ok(most.min(state.send_credit as usize)));
        }
        state.writer = Some(waker.clone());
        Poll::Pending
    }

    /// Queues the first `count` bytes of `slices`, within what [`Self::poll_room`] allowed.
    pub(super) fn send<'a>(
        &mut self,
        id: u32,
        slices: impl Iterator<Item = &'a [u8]>,
        count: usize,
    ) {
        let header = self.spend(id, 0, count);
        self.outbox.push_data(header, first_bytes(slices, count));
    }

    /// As [`Self::send`], for a body that the caller holds in a pipe.
    pub(super) fn send_spliced(&mut self, id: u32, count: usize) {
        let header = self.spend(id, 0, count);
        self.outbox.push_spliced(header);
    }

    fn spend(&mut self, id: u32, flags: u16, count: usize) -> Header {
        self.streams.owned(id).send_credit -= length(count);
        Header::data(id, flags, length(count))
    }

    /// Ends our direction of a stream cleanly.
    pub(super) fn finish(&mut self, id: u32) -> io::Result<()> {
        let state = self.streams.owned(id);
        if !state.sent_end {
            state.check_writable()?;
            state.sent_end = true;
            self.outbox.push_in_order(Header::data(id, FIN, 0));
        }
        Ok(())
    }

    /// The state of a stream that may have been released.
    pub(super) fn find(&mut self, id: u32) -> Option<&mut StreamState> {
        self.streams.0.get_mut(&id)
    }

    /// Forgets a stream, and resets it unless both directions ran to their end.
    pub(super) fn release(&mut self, id: u32) {
        if let Some(state) = self.streams.0.remove(&id) {
            self.turns.leave(id, state.place);
            if state.is_open() {
                self.outbox.push_in_order(Header::data(id, RST, 0));
            }
        }
    }

    pub(super) fn has_turns_to_call(&self) -> bool {
        self.turns.can_call(self.outbox.len())
    }

    /// Wakes the writers that the outbox now has room for.
    pub(super) fn call_turns(&mut self) {
        for id in self.turns.call(self.outbox.len()) {
            let state = self.streams.owned(id);
            state.place = Place::Called;
            state.wake_writer();
        }
    }

    pub(super) fn ping(&mut self, now: Instant) {
        let value = self.ping.map_or(0, |(latest, _)| latest.wrapping_add(1));
        self.ping = Some((value, now));
        self.outbox.push_control(Header::ping(SYN, value));
    }

    pub(super) fn has_retired(&self) -> bool {
        self.ended || self.is_retiring()
    }

    /// Promises to open no more streams. The peer answers with the same promise.
    pub(super) fn retire(&mut self) {
        if !std::mem::replace(&mut self.sent_go_away, true) {
            self.outbox.push_in_order(Header::go_away());
        }
    }

    pub(super) fn takes_streams(&self) -> bool {
        !self.sent_go_away && !self.ended
    }

    /// Whether both sides have promised to open no more streams.
    pub(super) fn is_retiring(&self) -> bool {
        self.sent_go_away && self.received_go_away
    }

    /// Whether the link has retired and has nothing left to do.
    pub(super) fn is_drained(&self) -> bool {
        self.is_retiring() && self.streams.0.is_empty() && self.outbox.is_empty()
    }

    /// Cuts every stream. Each can still read what it had received.
    pub(super) fn end(&mut self) {
        self.ended = true;
        self.recall_loans();
        self.outbox = Outbox::default();
        for id in self.incoming.drain(..) {
            self.streams.0.remove(&id);
        }
        self.streams.0.values_mut().for_each(|state| state.cut(Cut::LinkEnded));
    }
}
