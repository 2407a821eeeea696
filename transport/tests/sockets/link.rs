//! Links between two of our own ends.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use vestibule_transport::event_loop::IoDriver;
use vestibule_transport::link::{
    self, Budget, Config, Driver, Link, LinkError, OpenError, Pool, Role,
};

use crate::fixture::{
    End, Host, Net, config, event_loop, exchange, on_each_host, random_bytes, run,
};

async fn linked() -> (End, End) {
    End::pair(Net::new().vsock().await, &config()).await
}

/// The parent's end, and the enclave's driver, which never runs.
async fn frozen(config: &Config) -> (End, Driver) {
    let (dialled, accepted) = Net::new().vsock().await;
    let parent = End::open(dialled, Role::Parent, config);
    let (parent, enclave) = tokio::join!(parent, link::open(accepted, Role::Enclave, config));
    (parent, enclave.unwrap().1)
}

#[test]
fn many_streams_fill_both_directions_at_once() {
    run(async {
        let (parent, mut enclave) = linked().await;
        let mut tasks = JoinSet::new();
        for seed in 0..24 {
            let (near, far) = parent.stream_to(&mut enclave).await;
            let up = random_bytes(seed * 4, 600_000);
            let down = random_bytes(seed * 4 + 2, 500_000);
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
        let writer =
            tokio::spawn(async move { stalled.write_all(&random_bytes(1, 4 << 20)).await });

        let (near, far) = parent.stream_to(&mut enclave).await;
        let bytes = random_bytes(2, 4 << 20);
        tokio::join!(exchange(near, bytes.clone(), Vec::new()), exchange(far, Vec::new(), bytes));
        assert!(!writer.is_finished());

        let mut late = vec![0; 4 << 20];
        unread.read_exact(&mut late).await.unwrap();
        assert!(late == random_bytes(1, 4 << 20));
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
        let (mut partial, mut partial_far) = parent.stream_to(&mut enclave).await;
        whole_far.write_all(b"whole").await.unwrap();
        whole_far.shutdown().await.unwrap();
        partial_far.write_all(b"part").await.unwrap();
        assert_eq!(partial.read_u8().await.unwrap(), b'p');
        enclave.driver.abort();
        assert!(matches!(parent.driver.await.unwrap(), Err(LinkError::Closed)));

        let mut received = Vec::new();
        whole.read_to_end(&mut received).await.unwrap();
        let error = partial.read_to_end(&mut received).await.unwrap_err();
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
        let bytes = random_bytes(3, 1 << 20);
        tokio::join!(exchange(near, Vec::new(), bytes.clone()), exchange(far, bytes, Vec::new()));
        parent.driver.await.unwrap().unwrap();
        enclave.driver.await.unwrap().unwrap();
    });
}

#[test]
fn a_loop_times_its_pings_and_ends_a_link_whose_peer_is_frozen() {
    run(async {
        let config = config();
        let event_loop = event_loop(IoDriver::Epoll, &config, Duration::from_secs(300));
        let (parent, _enclave) = End::pair_on(&event_loop, Net::new().vsock().await, &config).await;
        while parent.link.round_trip().is_none() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }

        let (dialled, accepted) = Net::new().vsock().await;
        let ((link, driver), _frozen) = tokio::try_join!(
            link::open(dialled, Role::Parent, &config),
            link::open(accepted, Role::Enclave, &config)
        )
        .unwrap();
        let mut stream = link.open(b"").unwrap();
        let ended = event_loop.handle().drive(driver, Duration::from_millis(100), drop).await;
        assert!(matches!(ended, Some(Err(LinkError::Silent(_)))));
        assert_eq!(stream.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_link_holds_more_in_flight_than_a_plain_connection() {
    run(async {
        let (parent, _frozen) = frozen(&config()).await;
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
        far.watch().aborted().await;
    });
}

#[test]
fn an_idle_stream_gives_its_grown_window_back_and_carries_on() {
    on_each_host(async |host| {
        let config = Config::new(Budget::new(4 << 20));
        let sockets = Net::new().vsock().await;
        let event_loop = event_loop(IoDriver::Epoll, &config, Duration::from_secs(300));
        let (parent, mut enclave) = match host {
            Host::Task => End::pair(sockets, &config).await,
            Host::Loop(_) => End::pair_on(&event_loop, sockets, &config).await,
        };
        let (mut near, mut far) = parent.stream_to(&mut enclave).await;
        let bytes = random_bytes(5, 16 << 20);
        let mut received = vec![0; bytes.len()];
        tokio::try_join!(far.write_all(&bytes), near.read_exact(&mut received)).unwrap();
        assert!(config.budget.reserved() > 0);
        while config.budget.reserved() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::join!(exchange(near, Vec::new(), bytes.clone()), exchange(far, bytes, Vec::new()));
    });
}

#[test]
fn a_burst_of_opens_waits_for_a_peer_that_is_behind() {
    run(async {
        let (parent, paused) = frozen(&config()).await;
        let _unanswered: Vec<_> = std::iter::from_fn(|| parent.link.open(b"").ok()).collect();
        let pool = Pool::default();
        pool.insert(Entry(parent.link.clone()));
        let open = |wait| pool.open(b"", wait, |_| Some(()), |_| ());
        assert_eq!(open(Duration::from_millis(30)).await.unwrap_err(), OpenError::Full);
        let (opened, _) = tokio::join!(biased; open(Duration::from_secs(600)), async {
            tokio::spawn(paused.run(drop));
        });
        opened.unwrap();
    });
}

struct Entry(Link);

impl AsRef<Link> for Entry {
    fn as_ref(&self) -> &Link {
        &self.0
    }
}
