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
use tokio::time::sleep;
use vestibule_transport::relay::Side;
use vestibule_transport::{Kind, Method, Route};

use crate::fixture::{Io, Relayed, Way, noise, run};

const WAYS: [Way; 3] = [Way::Link, Way::RawVsock, Way::RawTcp];
const MIB: usize = 1 << 20;

/// How one end of a connection behaves.
#[derive(Clone, Debug)]
struct Manner {
    seed: u64,
    length: usize,
    write_sizes: Vec<usize>,
    read_size: usize,
    /// It pauses once in this many reads.
    pause_every: usize,
}

fn manner() -> impl Strategy<Value = Manner> {
    let length = prop_oneof![0..40usize, 0..100_000usize, 0..1_500_000usize];
    let size = || prop_oneof![1..200usize, 1000..40_000usize, 1000..300_000usize];
    (any::<u64>(), length, prop::collection::vec(size(), 1..5), size(), 20..2000usize).prop_map(
        |(seed, length, write_sizes, read_size, pause_every)| {
            // Tiny pieces of a long stream would only be slow.
            let least = length / 1000;
            let write_sizes = write_sizes.into_iter().map(|size| size.max(least)).collect();
            Manner { seed, length, write_sizes, read_size: read_size.max(least), pause_every }
        },
    )
}

impl Manner {
    async fn send(&self, writer: &mut (impl AsyncWrite + Unpin)) {
        let bytes = noise(self.seed, self.length);
        let (mut rest, mut sizes) = (&bytes[..], self.write_sizes.iter().cycle());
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
        let (mut received, mut buffer) = (Vec::new(), vec![0; self.read_size]);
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
    async fn converse(&self, io: impl Io, waits: bool) -> Vec<u8> {
        let (mut reader, mut writer) = tokio::io::split(io);
        let heard_all = Notify::new();
        let receive = async {
            let received = self.receive(&mut reader).await;
            heard_all.notify_one();
            received
        };
        let send = async {
            if waits {
                heard_all.notified().await;
            }
            self.send(&mut writer).await;
        };
        tokio::join!(receive, send).0
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(8443),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_byte_arrives_in_order_whoever_closes_first(
        way in prop::sample::select(WAYS.to_vec()),
        client in manner(),
        server in manner(),
        who_waits in 0..3,
        tiny_buffers in any::<bool>(),
    ) {
        let shrink = |socket: BorrowedFd<'_>| if tiny_buffers && way != Way::RawTcp {
            SockRef::from(&socket).set_send_buffer_size(4096).unwrap();
        };
        let (at_client, at_server, outcome) = run(async {
            let relayed = Relayed::with(way, Duration::from_secs(300), shrink).await;
            tokio::join!(
                client.converse(relayed.client, who_waits == 1),
                server.converse(relayed.server, who_waits == 2),
                relayed.relay,
            )
        });
        prop_assert!(at_client == noise(server.seed, server.length));
        prop_assert!(at_server == noise(client.seed, client.length));
        outcome.unwrap().unwrap();
    }
}

/// Sends `length` bytes one way, and checks them.
async fn push(from: &mut impl Io, to: &mut impl Io, length: usize) {
    let (bytes, mut received) = (noise(5, length), vec![0; length]);
    tokio::try_join!(from.write_all(&bytes), to.read_exact(&mut received)).unwrap();
    assert!(received == bytes);
}

async fn read_all(reader: &mut impl Io) -> (Vec<u8>, io::Result<usize>) {
    let mut received = Vec::new();
    let ending = reader.read_to_end(&mut received).await;
    (received, ending)
}

#[test]
fn bulk_is_spliced_toward_vsock_and_small_messages_are_copied() {
    for (way, route) in [(Way::Link, Route::Link), (Way::RawVsock, Route::Raw)] {
        run(async {
            let Relayed { mut client, mut server, counters, enclave: _enclave, .. } =
                Relayed::new(way).await;
            let sent =
                |toward, method| usize::try_from(counters.bytes(route, toward, method)).unwrap();
            for _ in 0..10 {
                push(&mut client, &mut server, 300).await;
            }
            assert_eq!(
                (sent(Kind::Vsock, Method::Copied), sent(Kind::Vsock, Method::Spliced)),
                (3000, 0)
            );

            push(&mut client, &mut server, 8 * MIB).await;
            let spliced = sent(Kind::Vsock, Method::Spliced);
            assert_eq!(spliced + sent(Kind::Vsock, Method::Copied), 8 * MIB + 3000);
            assert!(spliced > 7 * MIB, "{way:?} spliced {spliced} bytes");

            push(&mut server, &mut client, 2 * MIB).await;
            assert_eq!(
                (sent(Kind::Tcp, Method::Copied), sent(Kind::Tcp, Method::Spliced)),
                (2 * MIB, 0)
            );
        });
    }
}

#[test]
fn a_refused_splice_falls_back_without_loss() {
    // The kernel refuses to splice into a file that appends.
    let refuse =
        |socket: BorrowedFd<'_>| fcntl_setfl(socket, OFlags::NONBLOCK | OFlags::APPEND).unwrap();
    for (way, route) in [(Way::Link, Route::Link), (Way::RawVsock, Route::Raw)] {
        run(async {
            let mut relayed = Relayed::with(way, Duration::from_secs(300), refuse).await;
            push(&mut relayed.client, &mut relayed.server, 4 * MIB).await;
            assert_eq!(relayed.counters.bytes(route, Kind::Vsock, Method::Copied), 4 * MIB as u64);
        });
    }
}

#[test]
fn a_cut_reply_ends_in_a_reset_after_all_that_was_sent() {
    for kill_the_link in [false, true] {
        run(async {
            let Relayed { mut client, mut server, relay, enclave, .. } =
                Relayed::new(Way::Link).await;
            push(&mut server, &mut client, MIB).await;
            server.write_all(b"tail").await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), b't');
            if kill_the_link {
                enclave.as_ref().unwrap().driver.abort()
            } else {
                drop(server)
            }

            let (received, ending) = read_all(&mut client).await;
            assert_eq!(
                (&received[..], ending.unwrap_err().kind()),
                (&b"ail"[..], ErrorKind::ConnectionReset)
            );
            assert_eq!(relay.await.unwrap().unwrap_err().side, Side::Target);
        });
    }
}

#[test]
fn a_cut_upload_never_looks_complete() {
    for way in [Way::Link, Way::RawTcp] {
        run(async {
            let mut relayed = Relayed::new(way).await;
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
fn a_reset_that_a_write_meets_first_still_cuts_the_upload() {
    run(async {
        let Relayed { mut client, server, enclave: _enclave, .. } = Relayed::new(Way::Link).await;
        let (mut reader, mut writer) = tokio::io::split(server);
        // The server reads nothing yet, so the relay stops reading the client and only writes.
        client.write_all(&[0; 40_000]).await.unwrap();
        client.reset_unless_finished().unwrap();
        writer.write_all(b"x").await.unwrap();
        client.read_u8().await.unwrap();
        drop(client);
        writer.write_all(b"y").await.unwrap();
        sleep(Duration::from_millis(50)).await;
        assert!(reader.read_to_end(&mut Vec::new()).await.is_err());
    });
}

#[test]
fn a_slow_reader_gets_a_reply_that_was_followed_by_a_reset() {
    for finished in [true, false] {
        run(async {
            let Relayed { mut client, mut server, enclave: _enclave, .. } =
                Relayed::new(Way::Link).await;
            let reply = noise(9, 300_000);
            let serve = async {
                server.write_all(&reply).await.unwrap();
                if finished {
                    server.shutdown().await.unwrap();
                }
                drop(server);
            };
            let dawdle = async {
                // An upload that the server never reads, as when it answers 413.
                client.write_all(&[0; 40_000]).await.unwrap();
                sleep(Duration::from_millis(200)).await;
                read_all(&mut client).await
            };
            let ((), (received, ending)) = tokio::join!(serve, dawdle);
            assert!(received == reply);
            assert_eq!(ending.is_ok(), finished);
        });
    }
}

#[test]
fn writing_and_closing_at_once_loses_nothing() {
    for way in WAYS {
        run(async {
            for seed in 0..150 {
                let Relayed { mut client, mut server, enclave: _enclave, .. } =
                    Relayed::new(way).await;
                let reply = noise(seed, usize::try_from(seed * 499).unwrap());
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
    run(async {
        let Relayed { mut client, mut server, enclave: _enclave, .. } =
            Relayed::new(Way::Link).await;
        let reply = noise(11, 24 * MIB);
        let serve = async {
            server.write_all(&reply).await.unwrap();
            server.shutdown().await.unwrap();
        };
        let dawdle = async {
            let mut received = vec![0; reply.len()];
            for part in received.chunks_mut(8 * MIB) {
                // Another link on this thread reuses the blocks that the reply arrived in.
                let mut other = Relayed::new(Way::Link).await;
                push(&mut other.server, &mut other.client, 8 * MIB).await;
                client.read_exact(part).await.unwrap();
            }
            assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
            received
        };
        assert!(tokio::join!(serve, dawdle).1 == reply);
    });
}

#[test]
fn an_upload_to_a_server_that_has_left_fails() {
    for way in WAYS {
        run(async {
            let Relayed { mut client, mut server, enclave: _enclave, .. } = Relayed::new(way).await;
            server.shutdown().await.unwrap();
            drop(server);
            while client.write_all(&[0; 4096]).await.is_ok() {}
        });
    }
}

#[test]
fn a_silent_half_closed_peer_is_reaped_and_a_slow_one_is_not() {
    for way in WAYS {
        run(async {
            let mut relayed = Relayed::with(way, Duration::from_millis(600), |_| {}).await;
            relayed.client.shutdown().await.unwrap();
            assert_eq!(relayed.server.read(&mut [0]).await.unwrap(), 0);
            for _ in 0..10 {
                sleep(Duration::from_millis(100)).await;
                push(&mut relayed.server, &mut relayed.client, 1).await;
            }
            assert_eq!(relayed.relay.await.unwrap().unwrap_err().cause.kind(), ErrorKind::TimedOut);
            assert_eq!(
                relayed.client.read(&mut [0]).await.unwrap_err().kind(),
                ErrorKind::ConnectionReset
            );
        });
    }
}

#[test]
fn an_urgent_byte_is_neither_lost_nor_stalls_what_follows() {
    for way in WAYS {
        run(async {
            let mut relayed = Relayed::new(way).await;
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
    run(async {
        let Relayed { mut client, mut server, enclave: _enclave, .. } =
            Relayed::new(Way::Link).await;
        let upload = noise(4, 40_000);
        client.write_all(&upload).await.unwrap();
        drop(client);
        server.write_all(b"too late").await.unwrap();
        sleep(Duration::from_millis(100)).await;
        let (received, ending) = read_all(&mut server).await;
        assert!(ending.is_ok() && received == upload);
    });
}
