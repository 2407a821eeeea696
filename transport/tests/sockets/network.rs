//! Listening, connecting and the write cap.

use std::io::IoSlice;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vestibule_transport::{Address, Network, WriteCap};

use crate::fixture::{Net, random_bytes, run};

#[test]
fn no_write_toward_vsock_exceeds_the_cap_from_either_end() {
    run(async {
        let mut net = Net::new();
        let small = WriteCap::new(3000).unwrap();
        for (cap, expected) in [(WriteCap::default(), 28 * 1024), (small, 3000)] {
            net.network = net.network.with_write_cap(cap);
            let (dialled, accepted) = &mut net.vsock().await;
            for socket in [dialled, accepted] {
                assert_eq!(socket.write(&vec![0; 100_000]).await.unwrap(), expected);
                let slices = [IoSlice::new(&[0; 2500]); 16];
                assert_eq!(socket.write_vectored(&slices).await.unwrap(), expected);
            }
        }
    });
}

#[test]
fn every_tcp_leg_has_nodelay_and_keepalive() {
    run(async {
        for socket in <[_; 2]>::from(Net::new().tcp().await) {
            let socket = SockRef::from(&socket);
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            assert!(socket.tcp_keepalive_time().unwrap().as_secs() < 350);
        }
    });
}

#[test]
fn an_address_in_use_is_named() {
    let net = Net::new();
    for address in ["tcp:127.0.0.1:0".parse().unwrap(), Net::vsock_address()] {
        let first = net.network.listen(&address).unwrap();
        let message = net.network.listen(first.address()).unwrap_err().to_string();
        assert!(message.contains(&first.address().to_string()), "{message}");
        assert!(message.contains("in use"), "{message}");
    }
}

#[test]
fn a_closed_port_is_named() {
    let address = Net::vsock_address();
    let message = run(Net::new().network.connect(&address)).unwrap_err().to_string();
    assert!(message.starts_with(&format!("cannot connect to {address}: ")), "{message}");
}

#[test]
fn a_dead_listeners_file_is_replaced_but_no_other_file() {
    let net = Net::new();
    let path = net.dir.path().join("socket");
    let address = Address::Unix(path.clone());
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    drop(net.network.listen(&address).unwrap());
    assert!(!path.exists());

    std::fs::write(&path, "precious").unwrap();
    assert!(net.network.listen(&address).is_err());
    assert_eq!(std::fs::read(&path).unwrap(), b"precious");
}

#[test]
fn a_folder_too_deep_for_a_socket_is_named() {
    let network = Network::simulated(Net::new().dir.path().join("x".repeat(120)));
    let message = run(network.connect(&"vsock:1:1".parse().unwrap())).unwrap_err().to_string();
    assert!(message.contains("107 bytes"), "{message}");
}

/// Some kernels count a receiver's packets too, whatever credit it has given.
#[test]
fn separate_small_writes_all_wait_for_a_reader_that_has_stopped() {
    run(async {
        let (mut writer, mut reader) = Net::new().vsock().await;
        let sent = random_bytes(1, 1 << 20);
        let write = async {
            for piece in sent.chunks(200) {
                writer.write_all(piece).await?;
                tokio::task::yield_now().await;
            }
            writer.shutdown().await
        };
        let mut received = Vec::new();
        let read = async {
            tokio::time::sleep(Duration::from_secs(3)).await;
            reader.read_to_end(&mut received).await
        };
        tokio::try_join!(write, read).unwrap();
        assert!(received == sent);
    });
}

#[test]
fn small_writes_to_a_silent_peer_go_in_pieces_that_its_kernel_joins() {
    run(async {
        let (mut writer, mut reader) = Net::new().vsock().await;
        for whole in [128, 8] {
            for (count, length, sent) in [(whole, 200, 200), (1, 1023, 128), (1, 1024, 1024)] {
                for _ in 0..count {
                    assert_eq!(writer.write(&vec![0; length]).await.unwrap(), sent);
                    reader.read_exact(&mut vec![0; sent]).await.unwrap();
                }
            }
            let slices = [IoSlice::new(&[0; 150]); 2];
            assert_eq!(writer.write_vectored(&slices).await.unwrap(), 128);
            reader.read_exact(&mut [0; 128]).await.unwrap();
            reader.write_u8(0).await.unwrap();
            writer.read_u8().await.unwrap();
        }
    });
}

/// Linux 4.14 answers that read with `ENOTCONN`, and never wakes that writer.
#[test]
fn a_peers_close_is_a_clean_end_to_a_reader_and_an_error_to_a_blocked_writer() {
    run(async {
        let (mut near, far) = Net::new().vsock().await;
        drop(far);
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(near.read(&mut [0]).await.unwrap(), 0);

        let (mut near, far) = Net::new().vsock().await;
        let close = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            drop(far);
        };
        let endless = vec![0; 64 << 20];
        assert!(tokio::join!(near.write_all(&endless), close).0.is_err());
    });
}
