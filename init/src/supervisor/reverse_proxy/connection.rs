//! An HTTP/1.1 connection to the program.

use std::pin::Pin;
use std::task::{Context, Waker};

use enclave_runtime::supervisor::ProgramAddress;
use tokio::io::{AsyncWrite, ReadHalf, WriteHalf, split};
use vestibule_transport::Socket;

use crate::error::BoxError;
use crate::http1::Reader;

pub(super) struct Connection {
    pub(super) reader: Reader<ReadHalf<Socket>>,
    pub(super) writer: Writer,
    /// It has been idle, so the program may have closed it meanwhile.
    pub(super) is_reused: bool,
}

/// Dropping it inside a message resets the connection, since many programs take a body that ends
/// early and cleanly for a whole one. Otherwise it is a clean end.
pub(super) struct Writer {
    pub(super) io: WriteHalf<Socket>,
    pub(super) is_inside_message: bool,
}

impl Connection {
    pub(super) async fn open(program: &ProgramAddress) -> Result<Self, BoxError> {
        let socket = program.connect().await?;
        socket.reset_unless_finished()?;
        let (reader, io) = split(socket);
        let writer = Writer { io, is_inside_message: false };
        Ok(Self { reader: Reader::new(reader), writer, is_reused: false })
    }

    /// Whether the program has neither closed it nor sent anything unasked, as far as is known.
    pub(super) fn is_quiet(&mut self) -> bool {
        self.reader.input.is_empty()
            && self.reader.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.is_inside_message {
            // A socket's shutdown never waits.
            let _ = Pin::new(&mut self.io).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}
