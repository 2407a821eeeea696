//! Links between two of our own ends.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use vestibule_transport::link::{self, LinkError, Role, Stream};

use crate::fixture::{End, Net, config, noise, run};

async fn linked() -> (End, End) {
    End::pair(Net::new().vsock().await, &config()).await
}

/// Sends `ours` while it receives, and checks that `theirs` arrives.
pub(crate) async fn exchange(stream: Stream, ours: Vec<u8>, theirs: Vec<u8>) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut received = Vec::new();
    let send = async {
        writer.write_all(&ours).await?;
        writer.shutdown().await
    };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    assert!(received == theirs);
}

#[test]
fn many_streams_fill_both_directions_at_once() {
    run(async {
        let (parent, mut enclave) = linked().await;
        let mut tasks = JoinSet::new();
        for seed in 0..24 {
            let (near, far) = parent.stream_to(&mut enclave).await;
            let (up, down) = (noise(seed * 4, 600_000), noise(seed * 4 + 2, 500_000));
            tasks.spawn(exchange(near, up.clone(), down.clone()));
            tasks.spawn(exchange(far, down, up));
        }
        tasks.join_all().await;
        assert_eq!((parent.link.stream_count(), enclave.link.stream_count()), (0, 0));
    });
}

#[test]
fn one_stalled_stream_holds_up_no_other() {
    run(async {
        let (parent, mut enclave) = linked().await;
        let (mut stalled, mut unread) = parent.stream_to(&mut enclave).await;
        let writer = tokio::spawn(async move { stalled.write_all(&noise(1, 4 << 20)).await });

        let (near, far) = parent.stream_to(&mut enclave).await;
        let bytes = noise(2, 4 << 20);
        tokio::join!(exchange(near, bytes.clone(), Vec::new()), exchange(far, Vec::new(), bytes));
        assert!(!writer.is_finished());

        let mut late = vec![0; 4 << 20];
        unread.read_exact(&mut late).await.unwrap();
        assert!(late == noise(1, 4 << 20));
    });
}

#[test]
fn small_messages_share_writes_and_a_lone_one_waits_for_nothing() {
    run(async {
        let config = config();
        let (parent, mut enclave) = End::pair(Net::new().vsock().await, &config).await;
        let mut pairs = Vec::new();
        for _ in 0..100 {
            pairs.push(parent.stream_to(&mut enclave).await);
        }
        let before = config.counters.link_writes();
        for (near, _) in &mut pairs {
            near.write_all(b"x").await.unwrap();
        }
        for (_, far) in &mut pairs {
            assert_eq!(far.read_u8().await.unwrap(), b'x');
        }
        let writes = config.counters.link_writes() - before;
        assert!(
            (4..=13).contains(&writes),
            "100 frames took {writes} writes, not batches of 8 to 32"
        );
    });
}

#[test]
fn when_a_link_dies_only_finished_streams_end_cleanly() {
    run(async {
        let (parent, mut enclave) = linked().await;
        let (mut whole, mut whole_far) = parent.stream_to(&mut enclave).await;
        let (mut cut, mut cut_far) = parent.stream_to(&mut enclave).await;
        whole_far.write_all(b"whole").await.unwrap();
        whole_far.shutdown().await.unwrap();
        cut_far.write_all(b"part").await.unwrap();
        assert_eq!(cut.read_u8().await.unwrap(), b'p');
        enclave.driver.abort();
        assert!(matches!(parent.driver.await.unwrap(), Err(LinkError::Closed)));

        let mut received = Vec::new();
        whole.read_to_end(&mut received).await.unwrap();
        let error = cut.read_to_end(&mut received).await.unwrap_err();
        assert_eq!((&received[..], error.kind()), (&b"wholeart"[..], ErrorKind::ConnectionReset));
        assert!(!parent.link.takes_streams());
    });
}

#[test]
fn a_retiring_link_finishes_its_streams_and_then_closes() {
    run(async {
        let (parent, mut enclave) = linked().await;
        let (near, far) = parent.stream_to(&mut enclave).await;
        enclave.link.retire();
        parent.link.retiring().await;
        assert!(parent.link.open(b"").is_err());
        let bytes = noise(3, 1 << 20);
        tokio::join!(exchange(near, Vec::new(), bytes.clone()), exchange(far, bytes, Vec::new()));
        parent.driver.await.unwrap().unwrap();
        enclave.driver.await.unwrap().unwrap();
    });
}

#[test]
fn pings_keep_an_idle_link_and_expose_a_frozen_peer() {
    run(async {
        let mut watchful = config();
        let limit = Duration::from_millis(200);
        watchful.silence_limit = Some(limit);
        let (parent, _enclave) = End::pair(Net::new().vsock().await, &watchful).await;
        tokio::time::sleep(limit * 3).await;
        assert!(parent.link.takes_streams());

        let (dialled, accepted) = Net::new().vsock().await;
        let never_run = async { link::open(accepted, Role::Enclave, &config()).await };
        let (parent, _frozen) =
            tokio::join!(End::open(dialled, Role::Parent, &watchful), never_run);
        let mut stream = parent.link.open(b"").unwrap();
        assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert!(matches!(parent.driver.await.unwrap(), Err(LinkError::Silent(_))));
    });
}

#[test]
fn a_link_holds_more_in_flight_than_a_plain_connection() {
    run(async {
        let (dialled, accepted) = Net::new().vsock().await;
        let config = config();
        let (parent, _frozen) = tokio::join!(
            End::open(dialled, Role::Parent, &config),
            link::open(accepted, Role::Enclave, &config)
        );
        // 320 KiB, where VSOCK's usual buffer is 256 KiB.
        let _streams: Vec<_> = (0..20).map(|_| parent.link.open(&[0; 16 << 10]).unwrap()).collect();
        while parent.link.backlog() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn a_watch_sees_a_reset_without_reading() {
    run(async {
        let (parent, mut enclave) = linked().await;
        let (near, far) = parent.stream_to(&mut enclave).await;
        drop(near);
        far.watch().cut().await;
    });
}
