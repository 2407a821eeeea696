//! The two things that a relay can join: a socket, and a stream on a link.

use std::borrow::Borrow;
use std::io;
use std::task::Poll;

use super::reader::Reader;
use crate::buffer::{ByteQueue, with_scratch};
use crate::net::readiness::Readiness;
use crate::pipe::Pipe;
use crate::{BareSocket, Kind};

/// `S` owns or borrows a [`BareSocket`], and `T` a [`Stream`](crate::link::Stream).
#[derive(Debug)]
pub(crate) enum End<S, T> {
    Socket(SocketEnd<S>),
    Stream(T),
}

#[derive(Debug)]
pub(crate) struct SocketEnd<S> {
    pub(super) socket: S,
    pub(crate) readiness: Readiness,
    pub(super) reader: Reader,
    /// What it has yet to take from another socket.
    pub(super) backlog: Option<Box<Backlog>>,
    /// It goes unread because the other end is full.
    pub(super) is_blocked: bool,
    pub(super) input_ended: bool,
    /// Some of its input has been thrown away.
    pub(super) lost_input: bool,
}

#[derive(Debug)]
pub(super) enum Backlog {
    Piped(Pipe),
    Bytes(ByteQueue),
}

impl<S: Borrow<BareSocket>, T> End<S, T> {
    pub(crate) fn socket(socket: S) -> Self {
        Self::Socket(SocketEnd::new(socket))
    }

    pub(crate) fn as_socket(&self) -> Option<&SocketEnd<S>> {
        match self {
            Self::Socket(end) => Some(end),
            Self::Stream(_) => None,
        }
    }

    pub(crate) fn as_socket_mut(&mut self) -> Option<&mut SocketEnd<S>> {
        match self {
            Self::Socket(end) => Some(end),
            Self::Stream(_) => None,
        }
    }

    /// Only TCP tells a reset from an end, and can take back what it has accepted.
    pub(super) fn as_tcp(&mut self) -> Option<&mut SocketEnd<S>> {
        self.as_socket_mut().filter(|end| end.socket().kind() == Kind::Tcp)
    }
}

impl<S: Borrow<BareSocket>> SocketEnd<S> {
    pub(super) fn new(socket: S) -> Self {
        Self {
            reader: Reader::new(socket.borrow()),
            socket,
            readiness: Readiness::UNKNOWN,
            backlog: None,
            is_blocked: false,
            input_ended: false,
            lost_input: false,
        }
    }

    pub(crate) fn socket(&self) -> &BareSocket {
        self.socket.borrow()
    }

    /// Linux 4.14 gives such a socket no event when its peer closes.
    pub(crate) fn is_full_vsock(&self) -> bool {
        !self.readiness.writable && self.socket().kind() == Kind::Vsock
    }

    /// Keeps `bytes` until the socket takes them. It must have no backlog yet.
    pub(super) fn queue(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let mut queue = ByteQueue::default();
            queue.push(bytes);
            self.backlog = Some(Box::new(Backlog::Bytes(queue)));
        }
    }

    /// Notices a reset while the socket is not being read. Input that its sender did finish is
    /// still wanted, so a reset behind that counts only once it has all been taken.
    pub(super) fn failure(&self) -> Option<io::Error> {
        let error = self.readiness.hung_up.then(|| self.socket().failure())?;
        (self.input_ended || error.kind() != io::ErrorKind::BrokenPipe).then_some(error)
    }

    /// Throws away one read of input that has nowhere to go, since its sender may read nothing until
    /// it has sent it all. Says whether there may be more.
    pub(super) fn discard(&mut self) -> bool {
        if self.input_ended {
            return false;
        }
        let socket = self.socket.borrow();
        match self.readiness.read(|| with_scratch(|scratch| socket.try_receive(scratch))) {
            Poll::Ready(Ok(1..)) => self.lost_input = true,
            Poll::Ready(_) => self.input_ended = true,
            Poll::Pending => return false,
        }
        !self.input_ended
    }
}
