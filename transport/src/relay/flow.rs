//! One step of one direction of a relay, for each pair of ends that a relay can have.

use std::borrow::Borrow;
use std::io;
use std::io::ErrorKind::{BrokenPipe, NotConnected};
use std::task::{Poll, Waker, ready};

use super::end::{Backlog, End, SocketEnd};
use super::reader::Chunk;
use crate::buffer::with_scratch;
use crate::link::Stream;
use crate::{BareSocket, Counters, Method, Route};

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

type Stepped = Poll<Result<Step, Fault>>;

/// Moves a bounded amount from `source` to `sink`. If it is pending on a stream, that wakes `waker`.
pub(super) fn step<S: Borrow<BareSocket>, T: Borrow<Stream>>(
    source: &mut End<S, T>,
    sink: &mut End<S, T>,
    counters: &Counters,
    waker: &Waker,
) -> Stepped {
    match (source, sink) {
        (End::Socket(source), End::Socket(sink)) => {
            let stepped = between_sockets(source, sink, counters);
            source.is_blocked = sink.backlog.is_some();
            stepped
        }
        (End::Socket(source), End::Stream(sink)) => into_link(source, (*sink).borrow(), waker),
        (End::Stream(source), End::Socket(sink)) => {
            out_of_link((*source).borrow(), sink, counters, waker)
        }
        (End::Stream(_), End::Stream(_)) => unreachable!("a relay has a socket at one end"),
    }
}

fn between_sockets<S: Borrow<BareSocket>>(
    source: &mut SocketEnd<S>,
    sink: &mut SocketEnd<S>,
    counters: &Counters,
) -> Stepped {
    if sink.backlog.is_some() {
        return write_backlog(sink, counters).map_ok(Step::Moved).map_err(Fault::Sink);
    }
    if !source.readiness.readable {
        return Poll::Pending;
    }
    with_scratch(|scratch| {
        let SocketEnd { socket, readiness, reader, .. } = source;
        let chunk = ready!(reader.poll_read((*socket).borrow(), readiness, usize::MAX, scratch));
        let count = match chunk.map_err(Fault::Source)? {
            Chunk::Bytes(bytes) => write_or_queue(sink, bytes, counters).map(|()| bytes.len()),
            Chunk::Piped(pipe) => {
                sink.backlog = Some(Box::new(Backlog::Piped(pipe)));
                Ok(0)
            }
            Chunk::End => return finished(sink.socket().finish()),
        };
        Poll::Ready(count.map(Step::Moved).map_err(Fault::Sink))
    })
}

/// Writes from the shared buffer, and keeps a copy only of what the sink does not take now.
fn write_or_queue<S: Borrow<BareSocket>>(
    sink: &mut SocketEnd<S>,
    mut bytes: &[u8],
    counters: &Counters,
) -> io::Result<()> {
    let socket = sink.socket.borrow();
    while !bytes.is_empty()
        && let Poll::Ready(count) = sink.readiness.write(|| socket.try_send(bytes))?
    {
        counters.add_bytes(Route::Raw, socket.kind(), Method::Copied, count);
        bytes = &bytes[count..];
    }
    sink.queue(bytes);
    Ok(())
}

fn write_backlog<S: Borrow<BareSocket>>(
    sink: &mut SocketEnd<S>,
    counters: &Counters,
) -> Poll<io::Result<usize>> {
    let socket = sink.socket.borrow();
    let (count, method, left) = match sink.backlog.as_deref_mut() {
        None => return Poll::Ready(Ok(0)),
        Some(Backlog::Piped(pipe)) => {
            let (count, method) = ready!(sink.readiness.write(|| pipe.try_drain(socket)))?;
            (count, method, pipe.len())
        }
        Some(Backlog::Bytes(queue)) => {
            let send = || socket.try_send_slices(queue.slices(), false);
            let count = ready!(sink.readiness.write(send))?;
            queue.consume(count);
            (count, Method::Copied, queue.len())
        }
    };
    counters.add_bytes(Route::Raw, socket.kind(), method, count);
    if let Some(Backlog::Piped(pipe)) = sink.backlog.take_if(|_| left == 0).map(|boxed| *boxed) {
        pipe.recycle();
    }
    Poll::Ready(Ok(count))
}

/// It reads only what the link will take, so it never holds anything.
fn into_link<S: Borrow<BareSocket>>(
    source: &mut SocketEnd<S>,
    sink: &Stream,
    waker: &Waker,
) -> Stepped {
    let SocketEnd { socket, readiness, reader, is_blocked, .. } = source;
    let socket = (*socket).borrow();
    *is_blocked = false;
    let capacity = if !readiness.readable {
        match sink.watch_writable(waker) {
            Ok(()) => return Poll::Pending,
            Err(error) => Err(error),
        }
    } else if let Poll::Ready(capacity) = sink.poll_capacity(waker, reader.traffic()) {
        capacity
    } else {
        // An end needs no credit, and must not wait for a reader that has stopped.
        if ready!(readiness.read(|| socket.try_has_ended())).map_err(Fault::Source)? {
            return finished(sink.finish());
        }
        *is_blocked = true;
        return Poll::Pending;
    };
    let capacity = match capacity {
        Err(error) if error.kind() == BrokenPipe => return Poll::Ready(Ok(Step::SinkClosed)),
        capacity => capacity.map_err(Fault::Sink)?,
    };
    with_scratch(|scratch| {
        let Poll::Ready(chunk) = reader.poll_read(socket, readiness, capacity, scratch) else {
            // The source was empty after all. A reset of the stream must still wake us.
            let writable = sink.watch_writable(waker);
            return writable.map_or(Poll::Ready(Ok(Step::Moved(0))), |()| Poll::Pending);
        };
        let chunk = chunk.map_err(Fault::Source)?;
        let count = chunk.len();
        match chunk {
            Chunk::Bytes(bytes) => sink.send(bytes),
            Chunk::Piped(pipe) => sink.send_pipe(pipe),
            Chunk::End => return finished(sink.finish()),
        }
        Poll::Ready(Ok(Step::Moved(count)))
    })
}

/// It writes straight out of the stream's receive buffer.
fn out_of_link<S: Borrow<BareSocket>>(
    source: &Stream,
    sink: &mut SocketEnd<S>,
    counters: &Counters,
    waker: &Waker,
) -> Stepped {
    let socket = sink.socket.borrow();
    let sent = source.poll_received(waker, |received, is_last| {
        sink.readiness.write(|| socket.try_send_slices(received.slices(), is_last))
    });
    let Some(sent) = ready!(sent).map_err(Fault::Source)? else {
        return finished(socket.finish());
    };
    let count = sent.map_err(Fault::Sink)?;
    counters.add_bytes(Route::Link, socket.kind(), Method::Copied, count);
    Poll::Ready(Ok(Step::Moved(count)))
}

fn finished(shutdown: io::Result<()>) -> Stepped {
    Poll::Ready(match shutdown {
        Ok(()) => Ok(Step::Finished),
        // The sink left first, and nothing was lost by that.
        Err(error) if matches!(error.kind(), BrokenPipe | NotConnected) => Ok(Step::Finished),
        Err(error) => Err(Fault::Sink(error)),
    })
}
