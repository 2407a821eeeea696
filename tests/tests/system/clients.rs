//! The requests that several files make.

use std::net::SocketAddr;
use std::path::Path;

use futures_util::{SinkExt, StreamExt};
use test_support::client::{Connection, pattern};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;

use crate::common::{Proxy, connect_attested};

/// A keep-alive connection that has had a 200 for `path`.
#[track_caller]
pub(crate) fn served(proxy: &Proxy, path: &str) -> Connection {
    let mut connection = Connection::open(proxy.plain()).unwrap();
    assert_eq!(connection.get(path).unwrap().status, 200);
    connection
}

/// The whole reply to a request on an attested connection.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn attested_get(dir: &Path, address: SocketAddr, path: &str) -> String {
    let mut stream = connect_attested(dir, address).await;
    let request = format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn check_websocket_echo(dir: &Path, address: SocketAddr) {
    let stream = connect_attested(dir, address).await;
    let (mut socket, _) = tokio_tungstenite::client_async("wss://test/echo", stream).await.unwrap();
    for message in [Message::text("hello"), Message::binary(pattern(1 << 20))] {
        socket.send(message.clone()).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap() == message);
    }
}

pub(crate) const WEBSOCKET_UPGRADE: &str = "GET /echo HTTP/1.1\r\nhost: test\r\n\
    connection: upgrade\r\nupgrade: websocket\r\n\
    sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";

pub(crate) fn open_websocket(address: SocketAddr) -> Connection {
    let mut connection = Connection::open(address).unwrap();
    connection.send(WEBSOCKET_UPGRADE).unwrap();
    assert_eq!(connection.head().unwrap().status, 101);
    connection
}
