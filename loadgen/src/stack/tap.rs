//! A relay between the proxy and a simulated enclave, which counts the frames of their links.
//!
//! The tap parses the wire itself, so the count does not rest on what either side says.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::sync::oneshot;
use vestibule_transport::protocol::control::Message;
use vestibule_transport::{Address, BareSocket, Network, SIMULATED_CID, lock};

use crate::error::{Context, Error};
use crate::load;

const LINK_PORT: u32 = 17010;

/// A hello's fixed part, whose last byte is the length of the rest.
const HELLO_PREFIX_LEN: usize = 11;

// Yamux's types of frame.
const DATA: u8 = 0;
const WINDOW_UPDATE: u8 = 1;
const PING: u8 = 2;

/// Frames that crossed the enclave's boundary. Several may have shared one write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Crossings {
    /// Frames that carry data, or open, accept or end a stream.
    pub(crate) inward: f64,
    pub(crate) outward: f64,
    /// Frames that only grant credit, in both directions.
    pub(crate) grants: f64,
}

/// Dropping it ends the relay.
#[derive(Debug)]
pub(super) struct Tap {
    counts: Arc<Mutex<Crossings>>,
    _stop: oneshot::Sender<()>,
}

#[derive(Clone, Copy)]
enum Direction {
    Inward,
    Outward,
}

impl Tap {
    /// Stands in the simulation of the folder `front` for the enclave in the folder `back`.
    pub(super) fn start(front: &Path, back: &Path) -> Result<Self, Error> {
        const STEP: &str = "watch the links";
        std::fs::create_dir(front).cannot(STEP)?;
        let address = Address::Vsock { cid: SIMULATED_CID, port: LINK_PORT };
        let event_loop = load::event_loop()?;
        let enclave = Network::simulated(back);
        let listener = Network::simulated(front).listen(&address).cannot(STEP)?;
        let listener = event_loop.block_on(async { listener.register() }).cannot(STEP)?;
        let (stop, stopped) = oneshot::channel();
        let tap = Self { counts: Arc::default(), _stop: stop };
        let counts = tap.counts.clone();
        event_loop.spawn(async move {
            loop {
                let proxy = listener.accept().await;
                tokio::spawn(join(proxy, enclave.clone(), address.clone(), counts.clone()));
            }
        });
        thread::Builder::new().spawn(move || event_loop.block_on(stopped)).cannot(STEP)?;
        Ok(tap)
    }

    pub(super) fn crossings(&self) -> Crossings {
        *lock(&self.counts)
    }
}

impl Crossings {
    pub(crate) fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            inward: combine(self.inward, other.inward),
            outward: combine(self.outward, other.outward),
            grants: combine(self.grants, other.grants),
        }
    }
}

async fn join(
    proxy: BareSocket,
    network: Network,
    address: Address,
    counts: Arc<Mutex<Crossings>>,
) -> io::Result<()> {
    let (from_proxy, to_proxy) = split(proxy.register()?);
    let (from_enclave, to_enclave) =
        split(network.connect(&address).await.map_err(io::Error::other)?);
    tokio::select! {
        ended = forward(Direction::Inward, from_proxy, to_enclave, &counts) => ended,
        ended = forward(Direction::Outward, from_enclave, to_proxy, &counts) => ended,
    }
}

/// Counts each frame before forwarding it, so a reply is counted by the time a client has it.
async fn forward(
    direction: Direction,
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    counts: &Mutex<Crossings>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    let prefix: [u8; HELLO_PREFIX_LEN] = take(&mut source, &mut bytes).await?;
    (&mut source).take(prefix[HELLO_PREFIX_LEN - 1].into()).read_to_end(&mut bytes).await?;
    loop {
        sink.write_all(&bytes).await?;
        bytes.clear();
        let header: [u8; 12] = take(&mut source, &mut bytes).await?;
        let [_version, kind, flags0, flags1, _, _, _, _, length @ ..] = header;
        if kind == DATA {
            (&mut source).take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes).await?;
        }
        let is_status = is_only_status(&bytes[header.len()..]).await;
        let mut counts = lock(counts);
        match (kind, [flags0, flags1], direction) {
            // Pings and statuses go by the clock, whether or not there are clients.
            (PING, ..) => {}
            (DATA, [0, 0], Direction::Outward) if is_status => {}
            (WINDOW_UPDATE, [0, 0], _) => counts.grants += 1.0,
            (.., Direction::Inward) => counts.inward += 1.0,
            (.., Direction::Outward) => counts.outward += 1.0,
        }
    }
}

/// Reads `N` bytes, and also keeps them in `kept`.
async fn take<const N: usize>(
    source: &mut (impl AsyncRead + Unpin),
    kept: &mut Vec<u8>,
) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).await?;
    kept.extend(bytes);
    Ok(bytes)
}

async fn is_only_status(mut body: &[u8]) -> bool {
    while let Ok(Some(Message::Status(_))) = Message::read(&mut body).await {
        if body.is_empty() {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use vestibule_transport::protocol::control::Status;

    use super::*;

    async fn data(messages: &[Message]) -> Vec<u8> {
        let mut body = Vec::new();
        for message in messages {
            message.write(&mut body).await.unwrap();
        }
        let length = u32::try_from(body.len()).unwrap().to_be_bytes();
        [&[0, DATA, 0, 0, 0, 0, 0, 1][..], &length, &body].concat()
    }

    #[tokio::test]
    async fn only_pings_and_bare_statuses_go_uncounted_and_every_byte_is_passed_on() {
        let status = Message::Status(Status::default());
        let signature = Message::Signature(vec![7]);
        let wire = [
            b"VESTLINK\x01\x01\x02ab".to_vec(),
            vec![0, PING, 0, 1, 0, 0, 0, 0, 0, 0, 0, 9],
            data(&[status.clone(), status.clone()]).await,
            data(&[status, signature.clone()]).await,
            data(&[signature]).await,
            vec![0, WINDOW_UPDATE, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0],
            // With FIN, it ends a stream.
            vec![0, WINDOW_UPDATE, 0, 4, 0, 0, 0, 1, 0, 0, 0, 0],
        ]
        .concat();
        let counts = Mutex::default();
        let mut passed = Vec::new();
        forward(Direction::Outward, &wire[..], &mut passed, &counts).await.unwrap_err();
        assert_eq!(passed, wire);
        let expected = Crossings { inward: 0.0, outward: 3.0, grants: 1.0 };
        assert_eq!(counts.into_inner().unwrap(), expected);
    }
}
