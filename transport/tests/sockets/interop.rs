//! Our link against the `yamux` crate, which knows nothing of it but the specification.

use std::future::poll_fn;

use futures_util::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio_util::compat::TokioAsyncReadCompatExt;
use vestibule_transport::link::Role;

use crate::fixture::{End, Net, config, exchange, random_bytes, run};

const STREAMS: u64 = 4;
const LENGTH: usize = 1_500_000;

/// Asks for yamux's own first window, 256 KiB. The rest is plain yamux.
const HELLO: &[u8; 17] = b"VESTLINK\x01\x01\x06\x00\x04\x00\x00\x00\x01";

#[test]
fn as_the_parent_our_link_talks_to_a_yamux_server() {
    run(talk(Role::Parent, yamux::Mode::Server));
}

#[test]
fn as_the_enclave_our_link_talks_to_a_yamux_client() {
    run(talk(Role::Enclave, yamux::Mode::Client));
}

/// Each side opens streams, and echoes those that the other opens.
async fn talk(role: Role, mode: yamux::Mode) {
    let (ours, mut theirs) = Net::new().vsock().await;
    theirs.write_all(HELLO).await.unwrap();
    let mut config = config();
    config.first_window = 256 * 1024;
    let mut end = End::open(ours, role, &config).await;
    let mut hello = [0; HELLO.len()];
    theirs.read_exact(&mut hello).await.unwrap();
    assert_eq!(&hello, HELLO);

    let mut connection = yamux::Connection::new(theirs.compat(), yamux::Config::default(), mode);
    let mut tasks = JoinSet::new();
    for seed in 0..STREAMS {
        let stream = poll_fn(|cx| connection.poll_new_outbound(cx)).await.unwrap();
        tasks.spawn(echo_from_yamux(stream, random_bytes(4 * seed, LENGTH)));
        let bytes = random_bytes(4 * seed + 2, LENGTH);
        tasks.spawn(exchange(end.link.open(b"").unwrap(), bytes.clone(), bytes));
    }
    tokio::spawn(async move {
        while let Some(Ok(stream)) = poll_fn(|cx| connection.poll_next_inbound(cx)).await {
            tokio::spawn(async {
                let (reader, mut writer) = stream.split();
                futures_util::io::copy(reader, &mut writer).await.unwrap();
                writer.close().await.unwrap();
            });
        }
    });
    for _ in 0..STREAMS {
        let (mut reader, mut writer) = tokio::io::split(end.streams.recv().await.unwrap());
        tasks.spawn(async move {
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
            writer.shutdown().await.unwrap();
        });
    }
    tasks.join_all().await;
    assert!(end.link.takes_streams());
}

async fn echo_from_yamux(stream: yamux::Stream, bytes: Vec<u8>) {
    let (mut reader, mut writer) = stream.split();
    let mut echo = Vec::new();
    let send = async {
        writer.write_all(&bytes).await?;
        writer.close().await
    };
    tokio::try_join!(send, reader.read_to_end(&mut echo)).unwrap();
    assert!(echo == bytes);
}
