//! Passing the listening sockets from a running proxy to its successor.
//!
//! The successor connects, and gets one message: the sockets, with the address that each was asked
//! to bind. When it is serving it sends one byte, and only then does the old proxy stop accepting.
//! The sockets never close, so no client is turned away, and a successor that fails changes nothing.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

/// The most descriptors that one message can carry.
const MAX_SOCKETS: usize = 253;
const MAX_MESSAGE: usize = 64 * 1024;

const TIMEOUT: Duration = Duration::from_secs(30);
const TAKEN: u8 = b'!';

/// Listening sockets, each with the address that it was asked to bind.
pub(crate) type Sockets = Vec<(String, OwnedFd)>;

/// The running proxy, as its successor sees it.
#[derive(Debug)]
pub(crate) struct Predecessor(UnixStream);

impl Predecessor {
    /// Gets the sockets of the proxy behind `path`, if one is running.
    pub(crate) async fn find(path: &Path) -> io::Result<Option<(Self, Sockets)>> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        if path.symlink_metadata().is_ok_and(|file| !file.file_type().is_socket()) {
            return Err(io::Error::other(
                "the file there is not a socket: give --handover another path",
            ));
        }
        let stream = match UnixStream::connect(path).await {
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
            stream => stream?,
        };
        check_user(&stream)?;
        let sockets =
            timeout(TIMEOUT, stream.async_io(Interest::READABLE, || receive(&stream))).await??;
        Ok(Some((Self(stream), sockets)))
    }

    /// Tells the predecessor to stop accepting and drain. It may have died meanwhile.
    pub(crate) async fn confirm(mut self) {
        let _ = self.0.write_u8(TAKEN).await;
    }
}

/// This proxy's sockets, on offer to a successor.
#[derive(Debug)]
pub(crate) struct Offer {
    listener: UnixListener,
    sockets: Sockets,
}

impl Offer {
    /// Replaces the socket at `path`, which [`Predecessor::find`] has looked at.
    pub(crate) fn new(path: &Path, sockets: Sockets) -> io::Result<Self> {
        if sockets.len() > MAX_SOCKETS {
            return Err(io::Error::other(format!(
                "at most {MAX_SOCKETS} listeners can be handed over"
            )));
        }
        let _ = std::fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))?;
        Ok(Self { listener, sockets })
    }

    /// Withdraws every socket but one, and the whole offer if that one is not in it.
    pub(crate) fn only(mut self, kept: &str) -> Option<Self> {
        self.sockets.retain(|(name, _)| name == kept);
        (!self.sockets.is_empty()).then_some(self)
    }

    /// Waits until a successor has taken the sockets and is serving.
    pub(crate) async fn taken(&self) {
        while let Err(error) = self.hand_over().await {
            tracing::warn!(%error, "a handover failed, and this proxy goes on");
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn hand_over(&self) -> io::Result<()> {
        let (mut stream, _) = self.listener.accept().await?;
        check_user(&stream)?;
        stream.async_io(Interest::WRITABLE, || send(&stream, &self.sockets)).await?;
        match timeout(TIMEOUT, stream.read_u8()).await?? {
            TAKEN => Ok(()),
            _ => Err(io::Error::other("the successor did not confirm that it is serving")),
        }
    }
}

fn check_user(stream: &UnixStream) -> io::Result<()> {
    match stream.peer_cred()?.uid() {
        user if user == rustix::process::geteuid().as_raw() => Ok(()),
        user => Err(io::Error::other(format!(
            "the other proxy runs as user {user}: run both as the same user"
        ))),
    }
}

fn send(stream: &UnixStream, sockets: &Sockets) -> io::Result<()> {
    let (names, descriptors): (Vec<_>, Vec<_>) =
        sockets.iter().map(|(name, socket)| (name, socket.as_fd())).unzip();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    let text = serde_json::to_vec(&names)?;
    sendmsg(stream, &[IoSlice::new(&text)], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive(stream: &UnixStream) -> io::Result<Sockets> {
    let mut text = vec![0; MAX_MESSAGE];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let mut buffers = [IoSliceMut::new(&mut text)];
    let received = recvmsg(stream, &mut buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let names: Vec<String> = serde_json::from_slice(&text[..received.bytes])?;
    match ancillary.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(sockets)) if sockets.len() == names.len() => {
            Ok(names.into_iter().zip(sockets).collect())
        }
        _ => Err(io::Error::other("the running proxy did not send its sockets")),
    }
}
