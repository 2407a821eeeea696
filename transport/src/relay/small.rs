//! The common case of a flow, in two halves, so that a caller can make the calls of many relays at once.
//!
//! A relay offers a read or a write only while nothing else is going on. The caller reports the
//! result, and is told whether the relay has settled. If not, [`RelayState::advance`] takes over.

use std::io;
use std::task::{Poll, Waker};

use super::end::{End, SocketEnd};
use super::{RelayState, Side};
use crate::link::{Stream, Traffic};
use crate::{BareSocket, Counters, Method, Route};

impl RelayState<BareSocket, Stream> {
    /// The socket of `side` and the most to read from it, if all that is read can be passed on.
    pub(crate) fn offer_read(&self, side: Side) -> Option<(&BareSocket, usize)> {
        let source = self.ends[side as usize].as_socket()?;
        let is_small = source.reader.traffic() == Traffic::Small && !source.readiness.must_drain;
        if !(is_small && self.is_running(side)) {
            return None;
        }
        let limit = match &self.ends[side.other() as usize] {
            End::Socket(sink) => is_clear(sink).then_some(usize::MAX)?,
            End::Stream(sink) => match sink.poll_capacity(Waker::noop(), Traffic::Small) {
                Poll::Ready(capacity) => capacity.ok()?,
                Poll::Pending => return None,
            },
        };
        Some((&source.socket, limit))
    }

    /// Takes the result of an offered read into `buffer`. It sends the bytes if the sink is a stream,
    /// and otherwise returns them, for the caller to write and [report](Self::report_write).
    pub(crate) fn report_read<'a>(
        &mut self,
        side: Side,
        buffer: &'a [u8],
        result: rustix::io::Result<usize>,
    ) -> Option<&'a [u8]> {
        let (source, sink) = side.split(&mut self.ends);
        let SocketEnd { socket, readiness, reader, is_blocked, .. } = source.as_socket_mut()?;
        *is_blocked = false;
        // An end or a failure leaves the socket readable, and the next read finds it again.
        let result = socket.check_read(result.map_err(io::Error::from));
        let Poll::Ready(Ok(count @ 1..)) = readiness.read(|| result) else { return None };
        readiness.observe_read(count, buffer.len());
        reader.observe(count, buffer.len());
        self.has_moved = true;
        match sink {
            End::Socket(_) => return Some(&buffer[..count]),
            End::Stream(sink) => sink.send(&buffer[..count]),
        }
        None
    }

    /// The stream of this relay and the socket that its bytes can go to at once, with the stream's side.
    pub(crate) fn offer_write(&self) -> Option<(Side, &Stream, &BareSocket)> {
        let (side, stream, sink) = match &self.ends {
            [End::Socket(sink), End::Stream(stream)] => (Side::Target, stream, sink),
            [End::Stream(stream), End::Socket(sink)] => (Side::Client, stream, sink),
            _ => return None,
        };
        (self.is_running(side) && is_clear(sink)).then_some((side, stream, &sink.socket))
    }

    /// Takes the result of a write for the flow from `side`, and returns how many bytes went.
    pub(crate) fn report_write(
        &mut self,
        side: Side,
        result: rustix::io::Result<usize>,
        counters: &Counters,
    ) -> usize {
        let (source, sink) = side.split(&mut self.ends);
        let Some(SocketEnd { socket, readiness, .. }) = sink.as_socket_mut() else { return 0 };
        // After a failure, the next write fails too.
        let Poll::Ready(Ok(count)) = readiness.write(|| socket.check_write(result)) else {
            return 0;
        };
        let route = if source.as_socket().is_some() { Route::Raw } else { Route::Link };
        counters.add_bytes(route, socket.kind(), Method::Copied, count);
        self.has_moved = true;
        count
    }

    /// Keeps what was read from the socket of `side`, and the other socket did not take.
    pub(crate) fn keep_unwritten(&mut self, side: Side, bytes: &[u8]) {
        self.ends[side.other() as usize].as_socket_mut().into_iter().for_each(|it| it.queue(bytes));
    }

    /// Whether the socket of `side` has nothing more to read.
    pub(crate) fn is_drained(&self, side: Side) -> bool {
        self.ends[side as usize].as_socket().is_none_or(|end| !end.readiness.readable)
    }
}

fn is_clear(sink: &SocketEnd<BareSocket>) -> bool {
    sink.readiness.writable && sink.backlog.is_none()
}
