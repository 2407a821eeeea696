//! One direction of a relay, for each pair of ends that a relay can have.

use std::io;
use std::io::ErrorKind::{BrokenPipe, NotConnected, WouldBlock};
use std::task::{Context, Poll, ready};

use super::reader::{Chunk, Reader};
use crate::buffer::{ByteQueue, with_scratch};
use crate::link::Stream;
use crate::pipe::Pipe;
use crate::{Counters, Method, Route, Socket};

pub(super) trait Flow {
    /// Moves a bounded amount from the source to the sink.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Fault>>;

    /// Whether the source goes unread because the sink is full.
    fn is_blocked(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(super) enum Step {
    /// It made progress, and passed on this many bytes.
    Moved(usize),
    /// The source ended cleanly, and the sink has been given everything and told so.
    Finished,
    /// The sink has ended its own direction and closed, with nothing of ours on its way to it.
    SinkClosed,
}

#[derive(Debug)]
pub(super) enum Fault {
    /// All that the source did deliver has been given to the sink.
    Source(io::Error),
    Sink(io::Error),
}

/// From a socket to a socket.
#[derive(Debug)]
pub(super) struct Forward<'a> {
    source: &'a Socket,
    sink: &'a Socket,
    counters: &'a Counters,
    reader: Reader,
    /// What the sink has not taken yet. At most one of the two holds anything.
    pipe: Option<Box<Pipe>>,
    unsent: ByteQueue,
}

impl<'a> Forward<'a> {
    pub(super) fn new(source: &'a Socket, sink: &'a Socket, counters: &'a Counters) -> Self {
        Self {
            source,
            sink,
            counters,
            reader: Reader::new(source),
            pipe: None,
            unsent: ByteQueue::default(),
        }
    }

    fn count(&self, method: Method, bytes: usize) {
        self.counters.add_bytes(Route::Raw, self.sink.kind(), method, bytes);
    }

    /// Writes from the shared buffer, and keeps a copy only of what the sink does not take now.
    fn write_or_queue(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.sink.try_send(bytes) {
                Ok(count) => {
                    self.count(Method::Copied, count);
                    bytes = &bytes[count..];
                }
                Err(error) if error.kind() == WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        self.unsent.push(bytes);
        Ok(())
    }
}

impl Flow for Forward<'_> {
    fn is_blocked(&self) -> bool {
        self.pipe.is_some() || !self.unsent.is_empty()
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Fault>> {
        if let Some(pipe) = &mut self.pipe {
            let drained = ready!(self.sink.poll_send(cx, |sink| pipe.try_drain(sink)));
            let (count, method) = drained.map_err(Fault::Sink)?;
            self.count(method, count);
            if let Some(pipe) = self.pipe.take_if(|pipe| pipe.len() == 0) {
                pipe.recycle();
            }
            return Poll::Ready(Ok(Step::Moved(count)));
        }
        if !self.unsent.is_empty() {
            let sent =
                self.sink.poll_send(cx, |sink| sink.try_send_slices(self.unsent.slices(), false));
            let count = ready!(sent).map_err(Fault::Sink)?;
            self.count(Method::Copied, count);
            self.unsent.consume(count);
            return Poll::Ready(Ok(Step::Moved(count)));
        }
        ready!(self.source.poll_readable(cx)).map_err(Fault::Source)?;
        with_scratch(|scratch| {
            let chunk = ready!(self.reader.poll_read(cx, self.source, usize::MAX, scratch));
            let count = match chunk.map_err(Fault::Source)? {
                Chunk::Bytes(bytes) => self.write_or_queue(bytes).map(|()| bytes.len()),
                Chunk::Piped(pipe) => {
                    self.pipe = Some(Box::new(pipe));
                    Ok(0)
                }
                Chunk::End => return finished(self.sink.finish()),
            };
            Poll::Ready(count.map(Step::Moved).map_err(Fault::Sink))
        })
    }
}

/// From a socket to a stream. It reads only what the link will take, so it never holds anything.
#[derive(Debug)]
pub(super) struct IntoLink<'a> {
    source: &'a Socket,
    sink: &'a Stream,
    reader: Reader,
    is_blocked: bool,
}

impl<'a> IntoLink<'a> {
    pub(super) fn new(source: &'a Socket, sink: &'a Stream) -> Self {
        Self { source, sink, reader: Reader::new(source), is_blocked: false }
    }
}

impl Flow for IntoLink<'_> {
    fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Fault>> {
        self.is_blocked = false;
        let capacity = if self.source.poll_readable(cx).map_err(Fault::Source)?.is_pending() {
            match self.sink.watch_writable(cx) {
                Ok(()) => return Poll::Pending,
                Err(error) => Err(error),
            }
        } else {
            match self.sink.poll_capacity(cx, self.reader.traffic()) {
                Poll::Ready(capacity) => capacity,
                // An end needs no credit, and must not wait for a reader that has stopped.
                Poll::Pending if self.source.has_ended().map_err(Fault::Source)? => {
                    return finished(self.sink.finish());
                }
                Poll::Pending => {
                    self.is_blocked = true;
                    return Poll::Pending;
                }
            }
        };
        let capacity = match capacity {
            Err(error) if error.kind() == BrokenPipe => {
                return Poll::Ready(Ok(Step::SinkClosed));
            }
            capacity => capacity.map_err(Fault::Sink)?,
        };
        with_scratch(|scratch| {
            let Poll::Ready(chunk) = self.reader.poll_read(cx, self.source, capacity, scratch)
            else {
                // The source was empty after all. A reset of the stream must still wake us.
                let writable = self.sink.watch_writable(cx);
                return writable.map_or(Poll::Ready(Ok(Step::Moved(0))), |()| Poll::Pending);
            };
            let chunk = chunk.map_err(Fault::Source)?;
            let count = chunk.len();
            match chunk {
                Chunk::Bytes(bytes) => self.sink.send(bytes),
                Chunk::Piped(pipe) => self.sink.send_pipe(pipe),
                Chunk::End => return finished(self.sink.finish()),
            }
            Poll::Ready(Ok(Step::Moved(count)))
        })
    }
}

/// From a stream to a socket, straight out of the stream's receive buffer.
#[derive(Debug)]
pub(super) struct OutOfLink<'a> {
    pub(super) source: &'a Stream,
    pub(super) sink: &'a Socket,
    pub(super) counters: &'a Counters,
}

impl Flow for OutOfLink<'_> {
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Fault>> {
        let sent = self.source.poll_received(cx, |cx, received, is_last| {
            self.sink.poll_send(cx, |sink| sink.try_send_slices(received.slices(), is_last))
        });
        let Some(sent) = ready!(sent).map_err(Fault::Source)? else {
            return finished(self.sink.finish());
        };
        let count = sent.map_err(Fault::Sink)?;
        self.counters.add_bytes(Route::Link, self.sink.kind(), Method::Copied, count);
        Poll::Ready(Ok(Step::Moved(count)))
    }
}

fn finished(shutdown: io::Result<()>) -> Poll<Result<Step, Fault>> {
    Poll::Ready(match shutdown {
        Ok(()) => Ok(Step::Finished),
        // The sink left first, and nothing was lost by that.
        Err(error) if matches!(error.kind(), BrokenPipe | NotConnected) => Ok(Step::Finished),
        Err(error) => Err(Fault::Sink(error)),
    })
}
