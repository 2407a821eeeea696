//! A TCP client relayed to a server, over a link and over raw connections.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::fs::{OFlags, fcntl_setfl};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep, timeout};
use vestibule_transport::event_loop::{Ends, EventLoop};
use vestibule_transport::relay::Side;
use vestibule_transport::{Counters, Kind, Method, Route};

use crate::fixture::{
    End, Host, Io, Net, Relayed, Via, config, drivers, event_loop, hosts, on_each_host,
    random_bytes, run, run_paused,
};

const ROUTES: [Via; 3] = [Via::Link, Via::RawVsock, Via::RawTcp];
const MIB: usize = 1 << 20;

/// How one end of a connection behaves.
#[derive(Clone, Debug)]
struct Behaviour {
    seed: u64,
    length: usize,
    write_sizes: Vec<usize>,
    read_size: usize,
    /// It pauses once in this many reads.
    pause_every: usize,
}

fn behaviour() -> impl Strategy<Value = Behaviour> {
    let length = prop_oneof![0..40usize, 0..100_000usize, 0..1_500_000usize];
    let size = || prop_oneof![1..200usize, 1000..40_000usize, 1000..300_000usize];
    (any::<u64>(), length, prop::collection::vec(size(), 1..5), size(), 20..2000usize).prop_map(
        |(seed, length, write_sizes, read_size, pause_every)| {
            // Tiny pieces of a long stream would only be slow.
            let least = length / 1000;
            let write_sizes = write_sizes.into_iter().map(|size| size.max(least)).collect();
            Behaviour { seed, length, write_sizes, read_size: read_size.max(least), pause_every }
        },
    )
}

impl Behaviour {
    async fn send(&self, writer: &mut (impl AsyncWrite + Unpin)) {
        let bytes = random_bytes(self.seed, self.length);
        let mut rest = &bytes[..];
        let mut sizes = self.write_sizes.iter().cycle();
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.len().min(*sizes.next().unwrap()));
            writer.write_all(piece).await.unwrap();
            rest = later;
            // The last bytes and the end go out together.
            if !rest.is_empty() {
                tokio::task::yield_now().await;
            }
        }
        writer.shutdown().await.unwrap();
    }

    async fn receive(&self, reader: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
        let mut received = Vec::new();
        let mut buffer = vec![0; self.read_size];
        for reads in 0.. {
            if reads % self.pause_every == 0 {
                sleep(Duration::from_millis(2)).await;
            }
            match reader.read(&mut buffer).await.unwrap() {
                0 => break,
                count => received.extend_from_slice(&buffer[..count]),
            }
        }
        received
    }

    /// If `waits`, it sends nothing until the peer has half-closed.
    async fn exchange(&self, io: impl Io, waits: bool) -> Vec<u8> {
        let (mut reader, mut writer) = tokio::io::split(io);
        let received_all = Notify::new();
        let receive = async {
            let received = self.receive(&mut reader).await;
            received_all.notify_one();
            received
        };
        let send = async {
            if waits {
                received_all.notified().await;
            }
            self.send(&mut writer).await;
        };
        tokio::join!(receive, send).0
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 240,
        rng_seed: RngSeed::Fixed(8443),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_byte_arrives_in_order_whoever_closes_first(
        host in prop::sample::select(hosts()),
        via in prop::sample::select(ROUTES.to_vec()),
        client in behaviour(),
        server in behaviour(),
        who_waits in 0..3,
        tiny_buffers in any::<bool>(),
    ) {
        let shrink = |socket: BorrowedFd<'_>| if tiny_buffers && via != Via::RawTcp {
            SockRef::from(&socket).set_send_buffer_size(4096).unwrap();
        };
        let (at_client, at_server, outcome) = run(async {
            let relayed = Relayed::with(host, via, Duration::from_secs(300), shrink).await;
            tokio::join!(
                client.exchange(relayed.client, who_waits == 1),
                server.exchange(relayed.server, who_waits == 2),
                relayed.relay,
            )
        });
        prop_assert!(at_client == random_bytes(server.seed, server.length));
        prop_assert!(at_server == random_bytes(client.seed, client.length));
        outcome.unwrap().unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        rng_seed: RngSeed::Fixed(8444),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn clients_that_share_a_loops_batches_each_get_their_own_bytes(
        driver in prop::sample::select(drivers()),
        clients in prop::collection::vec((behaviour(), behaviour(), 0..3), 40..80),
    ) {
        run(share_a_loop(event_loop(driver, &config(), Duration::from_secs(300)), clients));
    }
}

/// Each client has its server, and takes a link out, a link in, or a raw connection.
async fn share_a_loop(event_loop: EventLoop, clients: Vec<(Behaviour, Behaviour, i32)>) {
    let net = Net::new();
    let (mut parent, mut enclave) = End::pair_on(&event_loop, net.vsock().await, &config()).await;
    let mut joined = Vec::new();
    for (client, server, route) in clients {
        let (near, front) = net.tcp().await;
        let front = front.deregister();
        let (ends, far): (_, Box<dyn Io>) = if route == 0 {
            let (ours, theirs) = parent.stream_to(&mut enclave).await;
            (Ends::OverLink(front, ours), Box::new(theirs))
        } else if route == 1 {
            let (theirs, ours) = enclave.stream_to(&mut parent).await;
            (Ends::FromLink(ours, front), Box::new(theirs))
        } else {
            let (back, far) = net.vsock().await;
            (Ends::Sockets(front, back.deregister()), Box::new(far))
        };
        joined.push((client, server, near, far, event_loop.handle().relay_until_dropped(ends)));
    }
    let mut exchanges = JoinSet::new();
    for (mut client, mut server, near, far, relay) in joined {
        client.length /= 8;
        server.length /= 8;
        exchanges.spawn(async move {
            let (at_client, at_server, outcome) =
                tokio::join!(client.exchange(near, false), server.exchange(far, false), relay);
            assert!(at_client == random_bytes(server.seed, server.length));
            assert!(at_server == random_bytes(client.seed, client.length));
            outcome.unwrap().unwrap();
        });
    }
    exchanges.join_all().await;
}

/// Sends `length` bytes one way, and checks them.
async fn push(from: &mut impl Io, to: &mut impl Io, length: usize) {
    let bytes = random_bytes(5, length);
    let mut received = vec![0; length];
    tokio::try_join!(from.write_all(&bytes), to.read_exact(&mut received)).unwrap();
    assert!(received == bytes);
}

async fn read_all(reader: &mut impl Io) -> (Vec<u8>, io::Result<usize>) {
    let mut received = Vec::new();
    let ending = reader.read_to_end(&mut received).await;
    (received, ending)
}

/// A loop's thread may count bytes only after the test has received them.
async fn until_counted(counters: &Counters, route: Route, toward: Kind, total: usize) {
    let sent = |method| counters.bytes(route, toward, method);
    while sent(Method::Copied) + sent(Method::Spliced) < total as u64 {
        sleep(Duration::from_millis(1)).await;
    }
}

#[test]
fn bulk_is_spliced_toward_vsock_and_small_messages_are_copied() {
    for (via, route) in [(Via::Link, Route::Link), (Via::RawVsock, Route::Raw)] {
        on_each_host(async |host| {
            let Relayed { mut client, mut server, counters, .. } = Relayed::new(host, via).await;
            let sent =
                |toward, method| usize::try_from(counters.bytes(route, toward, method)).unwrap();
            for _ in 0..10 {
                push(&mut client, &mut server, 300).await;
            }
            until_counted(&counters, route, Kind::Vsock, 3000).await;
            assert_eq!(sent(Kind::Vsock, Method::Copied), 3000);
            assert_eq!(sent(Kind::Vsock, Method::Spliced), 0);

            push(&mut client, &mut server, 8 * MIB).await;
            until_counted(&counters, route, Kind::Vsock, 8 * MIB + 3000).await;
            let spliced = sent(Kind::Vsock, Method::Spliced);
            assert_eq!(spliced + sent(Kind::Vsock, Method::Copied), 8 * MIB + 3000);
            assert!(spliced > 7 * MIB, "{via:?} spliced {spliced} bytes");

            push(&mut server, &mut client, 2 * MIB).await;
            until_counted(&counters, route, Kind::Tcp, 2 * MIB).await;
            assert_eq!(sent(Kind::Tcp, Method::Copied), 2 * MIB);
            assert_eq!(sent(Kind::Tcp, Method::Spliced), 0);
        });
    }
}

#[test]
fn a_refused_splice_falls_back_without_loss() {
    // The kernel refuses to splice into a file that appends.
    let refuse =
        |socket: BorrowedFd<'_>| fcntl_setfl(socket, OFlags::NONBLOCK | OFlags::APPEND).unwrap();
    for (via, route) in [(Via::Link, Route::Link), (Via::RawVsock, Route::Raw)] {
        on_each_host(async |host| {
            let mut relayed = Relayed::with(host, via, Duration::from_secs(300), refuse).await;
            push(&mut relayed.client, &mut relayed.server, 4 * MIB).await;
            until_counted(&relayed.counters, route, Kind::Vsock, 4 * MIB).await;
            assert_eq!(relayed.counters.bytes(route, Kind::Vsock, Method::Copied), 4 * MIB as u64);
        });
    }
}

#[test]
fn an_aborted_reply_ends_in_a_reset_after_all_that_was_sent() {
    for kill_the_link in [false, true] {
        on_each_host(async |host| {
            let Relayed { mut client, mut server, relay, enclave, .. } =
                Relayed::new(host, Via::Link).await;
            push(&mut server, &mut client, MIB).await;
            server.write_all(b"tail").await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), b't');
            if kill_the_link {
                enclave.as_ref().unwrap().driver.abort()
            } else {
                drop(server)
            }

            let (received, ending) = read_all(&mut client).await;
            assert_eq!(received, b"ail");
            assert_eq!(ending.unwrap_err().kind(), ErrorKind::ConnectionReset);
            assert_eq!(relay.await.unwrap().unwrap_err().side, Side::Target);
        });
    }
}

#[test]
fn an_aborted_upload_never_looks_complete() {
    for via in [Via::Link, Via::RawTcp] {
        on_each_host(async |host| {
            let mut relayed = Relayed::new(host, via).await;
            push(&mut relayed.client, &mut relayed.server, MIB).await;
            relayed.client.reset_unless_finished().unwrap();
            drop(relayed.client);
            let (_, ending) = read_all(&mut relayed.server).await;
            assert_eq!(ending.unwrap_err().kind(), ErrorKind::ConnectionReset);
            assert_eq!(relayed.relay.await.unwrap().unwrap_err().side, Side::Client);
        });
    }
}

#[test]
fn a_reset_that_a_write_meets_first_still_aborts_the_upload() {
    on_each_host(async |host| {
        let Relayed { mut client, server, enclave, .. } = Relayed::new(host, Via::Link).await;
        let (mut reader, mut writer) = tokio::io::split(server);
        // The server reads nothing yet, so the relay stops reading the client and only writes.
        client.write_all(&[0; 40_000]).await.unwrap();
        client.reset_unless_finished().unwrap();
        writer.write_all(b"x").await.unwrap();
        client.read_u8().await.unwrap();
        // A full batch is written at once, so it reaches the relay just before the reset does.
        for _ in 0..32 {
            writer.write_all(b"y").await.unwrap();
        }
        drop(client);
        enclave.as_ref().unwrap().round_trip().await;
        assert!(reader.read_to_end(&mut Vec::new()).await.is_err());
    });
}

#[test]
fn a_slow_reader_gets_a_reply_that_was_followed_by_a_reset() {
    for finished in [true, false] {
        on_each_host(async |host| {
            let Relayed { mut client, mut server, .. } = Relayed::new(host, Via::Link).await;
            let reply = random_bytes(9, 300_000);
            let serve = async {
                server.write_all(&reply).await.unwrap();
                if finished {
                    server.shutdown().await.unwrap();
                }
                drop(server);
            };
            let read_slowly = async {
                // An upload that the server never reads, as when it answers 413.
                client.write_all(&[0; 40_000]).await.unwrap();
                sleep(Duration::from_millis(200)).await;
                read_all(&mut client).await
            };
            let ((), (received, ending)) = tokio::join!(serve, read_slowly);
            assert!(received == reply);
            assert_eq!(ending.is_ok(), finished);
        });
    }
}

#[test]
fn writing_and_closing_at_once_loses_nothing() {
    for via in ROUTES {
        on_each_host(async |host| {
            for seed in 0..150 {
                let Relayed { mut client, mut server, .. } = Relayed::new(host, via).await;
                let reply = random_bytes(seed, usize::try_from(seed * 499).unwrap());
                let serve = async {
                    server.write_all(&reply).await.unwrap();
                    server.shutdown().await.unwrap();
                    drop(server);
                };
                let ((), (received, ending)) = tokio::join!(serve, read_all(&mut client));
                assert!(ending.is_ok() && received == reply);
            }
        });
    }
}

#[test]
fn a_client_that_stops_reading_holds_up_no_other_and_loses_nothing() {
    on_each_host(async |host| {
        let Relayed { mut client, mut server, .. } = Relayed::new(host, Via::Link).await;
        let reply = random_bytes(11, 24 * MIB);
        let serve = async {
            server.write_all(&reply).await.unwrap();
            server.shutdown().await.unwrap();
        };
        let read_slowly = async {
            let mut received = vec![0; reply.len()];
            for part in received.chunks_mut(8 * MIB) {
                // Another link on this thread reuses the blocks that the reply arrived in.
                let mut other = Relayed::new(host, Via::Link).await;
                push(&mut other.server, &mut other.client, 8 * MIB).await;
                client.read_exact(part).await.unwrap();
            }
            assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
            received
        };
        assert!(tokio::join!(serve, read_slowly).1 == reply);
    });
}

#[test]
fn an_upload_to_a_server_that_has_left_fails() {
    for via in ROUTES {
        on_each_host(async |host| {
            let Relayed { mut client, mut server, .. } = Relayed::new(host, via).await;
            server.shutdown().await.unwrap();
            drop(server);
            while client.write_all(&[0; 4096]).await.is_ok() {}
        });
    }
}

/// Linux 4.14 gives the relay no event for that.
#[test]
fn an_upload_fails_if_the_server_leaves_while_the_relay_waits_to_write() {
    on_each_host(async |host| {
        let Relayed { mut client, mut server, .. } = Relayed::new(host, Via::RawVsock).await;
        server.shutdown().await.unwrap();
        while let Ok(written) = timeout(Duration::from_secs(2), client.write(&[0; 65536])).await {
            written.unwrap();
        }
        drop(server);
        while client.write_all(&[0; 4096]).await.is_ok() {}
    });
}

#[test]
fn a_silent_half_closed_peer_times_out_and_a_slow_one_does_not() {
    let timeout = Duration::from_secs(60);
    for via in ROUTES {
        run_paused(async {
            let mut relayed = Relayed::with(Host::Task, via, timeout, |_| {}).await;
            relayed.client.shutdown().await.unwrap();
            assert_eq!(relayed.server.read(&mut [0]).await.unwrap(), 0);
            for _ in 0..20 {
                advance(timeout / 4).await;
                push(&mut relayed.server, &mut relayed.client, 1).await;
            }
            let last_byte = Instant::now();
            while !relayed.relay.is_finished() {
                advance(timeout / 60).await;
            }
            assert!(last_byte.elapsed() >= timeout);
            assert_eq!(relayed.relay.await.unwrap().unwrap_err().cause.kind(), ErrorKind::TimedOut);
            let error = relayed.client.read(&mut [0]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        });
    }
}

#[test]
fn an_urgent_byte_is_neither_lost_nor_stalls_what_follows() {
    for via in ROUTES {
        on_each_host(async |host| {
            let mut relayed = Relayed::new(host, via).await;
            let client = SockRef::from(&relayed.client);
            client.send(b"before ").unwrap();
            client.send_out_of_band(b"!").unwrap();
            client.send(b" after").unwrap();
            let mut received = [0; 14];
            relayed.server.read_exact(&mut received).await.unwrap();
            assert_eq!(&received, b"before ! after");
        });
    }
}

#[test]
fn a_whole_upload_survives_the_reset_that_a_late_reply_provokes() {
    on_each_host(async |host| {
        let Relayed { mut client, mut server, enclave, .. } = Relayed::new(host, Via::Link).await;
        let upload = random_bytes(4, 40_000);
        client.write_all(&upload).await.unwrap();
        drop(client);
        server.write_all(b"too late").await.unwrap();
        enclave.as_ref().unwrap().round_trip().await;
        let (received, ending) = read_all(&mut server).await;
        assert!(ending.is_ok() && received == upload);
    });
}

#[test]
fn a_client_that_resets_while_it_goes_unread_ends_its_relay() {
    for has_finished in [false, true] {
        on_each_host(async |host| {
            let mut relayed = Relayed::new(host, Via::Link).await;
            if has_finished {
                relayed.client.shutdown().await.unwrap();
                assert_eq!(relayed.server.read(&mut [0]).await.unwrap(), 0);
            } else {
                // More than the first window, to a server that reads one byte.
                relayed.client.write_all(&[0; 40_000]).await.unwrap();
                relayed.server.read_u8().await.unwrap();
            }
            relayed.client.reset_unless_finished().unwrap();
            drop(relayed.client);
            assert_eq!(relayed.relay.await.unwrap().unwrap_err().side, Side::Client);
        });
    }
}

#[test]
fn small_messages_wait_for_a_reader_that_has_stopped_and_none_is_lost() {
    for via in ROUTES {
        on_each_host(async |host| {
            let shrink = |socket: BorrowedFd<'_>| {
                if via != Via::RawTcp {
                    SockRef::from(&socket).set_send_buffer_size(4096).unwrap();
                }
            };
            let Relayed { client, server, .. } =
                Relayed::with(host, via, Duration::from_secs(300), shrink).await;
            let slow = Behaviour {
                seed: 3,
                length: 300_000,
                write_sizes: vec![700],
                read_size: 900,
                pause_every: 3,
            };
            let (at_client, at_server) =
                tokio::join!(slow.exchange(client, false), slow.exchange(server, false));
            assert!(at_client == random_bytes(3, 300_000) && at_server == at_client);
        });
    }
}

#[test]
fn a_loop_resets_a_relay_that_is_abandoned_or_stays_silent_when_half_closed() {
    for driver in drivers() {
        run(async {
            let mut relayed = Relayed::new(Host::Loop(driver), Via::RawTcp).await;
            push(&mut relayed.client, &mut relayed.server, 1).await;
            relayed.relay.abort();
            let error = relayed.client.read(&mut [0]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);

            let timeout = Duration::from_millis(200);
            let mut relayed = Relayed::with(Host::Loop(driver), Via::Link, timeout, |_| {}).await;
            let start = Instant::now();
            relayed.client.shutdown().await.unwrap();
            assert_eq!(relayed.relay.await.unwrap().unwrap_err().cause.kind(), ErrorKind::TimedOut);
            // A busy machine can only make it later.
            assert!(start.elapsed() >= timeout);
            let error = relayed.client.read(&mut [0]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        });
    }
}
