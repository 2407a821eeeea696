//! Checks of single connections: long transfers, and each way of ending.

use std::error::Error;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};
use vestibule_measure::units::bytes;
use vestibule_transport::Socket;

use super::Outcome;
use super::enclave::Enclave;
use crate::client::Target;
use crate::commands::bulk::PATTERN_PERIOD;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Connection = BufReader<Socket>;

const BLOCK_LEN: usize = 1024 * PATTERN_PERIOD as usize;
/// The most that is kept of a reply's text.
const MAX_TEXT: u64 = 1 << 20;
const OPEN_CONNECTIONS: &str = "vestibule_enclave_connections_open{";

pub(super) struct Streams<'a> {
    pub(super) enclave: &'a Enclave,
    /// How long a connection may make no progress.
    pub(super) patience: Duration,
}

impl Streams<'_> {
    pub(super) async fn download(&self, size: u64, expected: &str) -> Outcome {
        let start = Instant::now();
        let connection = self.get(&self.enclave.full, &format!("/bytes/{size}")).await?;
        expect_hash(&self.hash(connection).await?, expected)?;
        Ok(transferred(size, start))
    }

    pub(super) async fn upload(&self, size: u64, expected: &str) -> Outcome {
        let start = Instant::now();
        let mut connection = self.send(&self.enclave.full, "POST /sha256", size).await?;
        let block = block();
        for length in block_lengths(size) {
            self.patiently(connection.write_all(&block[..length])).await?;
        }
        expect_hash(&self.text(connection).await?, expected)?;
        Ok(transferred(size, start))
    }

    pub(super) async fn half_close(&self) -> Outcome {
        const SIZE: u64 = 4 << 20;
        for target in [&self.enclave.full, &self.enclave.no_proxy] {
            let mut connection = self.get(target, &format!("/bytes/{SIZE}")).await?;
            connection.shutdown().await?;
            expect_hash(&self.hash(connection).await?, &pattern_hash(SIZE))?;
        }
        Ok("a whole reply came after it, through the proxy and without".to_owned())
    }

    pub(super) async fn reset(&self) -> Outcome {
        for target in [&self.enclave.full, &self.enclave.no_proxy] {
            self.wait_for_connections("0").await?;
            let unread = self.get(target, &format!("/bytes/{}", 1u64 << 40)).await?;
            self.wait_for_connections("1").await?;
            drop(unread);
            self.wait_for_connections("0").await?;
        }
        Ok("an abandoned download ended in the enclave, through the proxy and without".to_owned())
    }

    async fn wait_for_connections(&self, count: &str) -> Result<()> {
        let start = Instant::now();
        loop {
            let page = self.text(self.get(&self.enclave.admin, "/metrics").await?).await?;
            let line = page.lines().find(|line| line.starts_with(OPEN_CONNECTIONS));
            let open = line.and_then(|line| line.rsplit(' ').next()).unwrap_or("no count of");
            if open == count {
                return Ok(());
            }
            if start.elapsed() > self.patience {
                return Err(format!("the enclave has {open} connections, and not {count}").into());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn get(&self, target: &Target, path: &str) -> Result<Connection> {
        self.send(target, &format!("GET {path}"), 0).await
    }

    /// Sends a head. The reply ends with the connection.
    async fn send(&self, target: &Target, request: &str, length: u64) -> Result<Connection> {
        let mut socket = self.patiently(target.network.connect(&target.address)).await?;
        let head = format!(
            "{request} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
        );
        self.patiently(socket.write_all(head.as_bytes())).await?;
        Ok(BufReader::with_capacity(BLOCK_LEN, socket))
    }

    async fn skip_head(&self, connection: &mut Connection) -> Result<()> {
        let mut limited = connection.take(MAX_TEXT);
        let mut head = String::new();
        while self.patiently(limited.read_line(&mut head)).await? > "\r\n".len() {}
        match head.lines().next().unwrap_or_default() {
            "HTTP/1.1 200 OK" => Ok(()),
            other => Err(format!("the reply began with {other:?}").into()),
        }
    }

    async fn text(&self, mut connection: Connection) -> Result<String> {
        self.skip_head(&mut connection).await?;
        let mut text = String::new();
        self.patiently(connection.take(MAX_TEXT).read_to_string(&mut text)).await?;
        Ok(text)
    }

    async fn hash(&self, mut connection: Connection) -> Result<String> {
        self.skip_head(&mut connection).await?;
        let mut hash = Context::new(&SHA256);
        let mut buffer = vec![0; BLOCK_LEN];
        while let count @ 1.. = self.patiently(connection.read(&mut buffer)).await? {
            hash.update(&buffer[..count]);
        }
        Ok(hex::encode(hash.finish()))
    }

    async fn patiently<T, E: Error + 'static>(
        &self,
        step: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        let late = |_| format!("the connection stood still for {:?}", self.patience);
        Ok(timeout(self.patience, step).await.map_err(late)??)
    }
}

fn block() -> Vec<u8> {
    (0..PATTERN_PERIOD).cycle().take(BLOCK_LEN).collect()
}

fn block_lengths(size: u64) -> impl Iterator<Item = usize> {
    let length = move |at| usize::try_from(size - at).map_or(BLOCK_LEN, |it| it.min(BLOCK_LEN));
    (0..size).step_by(BLOCK_LEN).map(length)
}

pub(super) fn pattern_hash(size: u64) -> String {
    let (block, mut hash) = (block(), Context::new(&SHA256));
    block_lengths(size).for_each(|length| hash.update(&block[..length]));
    hex::encode(hash.finish())
}

fn expect_hash(found: &str, expected: &str) -> Result<()> {
    let wrong = || format!("what arrived has the SHA-256 {found:?}, and not {expected:?}").into();
    (found == expected).then_some(()).ok_or_else(wrong)
}

fn transferred(size: u64, start: Instant) -> String {
    let rate = size as f64 / start.elapsed().as_secs_f64();
    format!("{} arrived whole, at {}/s with hashing", bytes(size as f64), bytes(rate))
}
