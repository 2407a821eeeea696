//! `hoarders ADDRESS COUNT`: HTTP/2 clients over TLS that each ask hello-world for 128 replies of
//! 100 KB and grant no window, beside one idle client that asks for a small one 100 times.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use test_support::process::raise_descriptor_limit;
use test_support::{TIMEOUT, http2};
use vestibule_attest::client::danger::trust_anyone;

const TRIES: u32 = 100;
const PAUSE: Duration = Duration::from_millis(50);

type Client = StreamOwned<ClientConnection, TcpStream>;

fn main() -> Result<()> {
    let [_, address, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: hoarders ADDRESS COUNT");
    };
    let address = address.parse()?;
    raise_descriptor_limit()?;
    let mut bystander = connect(address, &config(b"http/1.1"))?;
    get(&mut bystander)?;

    let config = config(b"h2");
    let join = |_| {
        let mut client = connect(address, &config).ok()?;
        client.write_all(http2::OPENING).ok().map(|()| client)
    };
    let mut hoarders: Vec<_> = (0..count.parse::<u32>()?).filter_map(join).collect();
    let tries = std::thread::spawn(move || {
        (1..=TRIES).try_fold(Duration::ZERO, |slowest, number| {
            std::thread::sleep(PAUSE);
            let start = Instant::now();
            get(&mut bystander).with_context(|| format!("the bystander's try {number} failed"))?;
            anyhow::Ok(slowest.max(start.elapsed()))
        })
    });
    let requests = http2::requests("/bytes/100000");
    for client in &mut hoarders {
        let _ = client.write_all(&requests);
    }
    let slowest = tries.join().unwrap_or_else(|_| bail!("the bystander panicked"))?;
    println!(
        "{} hoarders got in, and the bystander was served {TRIES} of {TRIES} times, within {slowest:.0?}",
        hoarders.len()
    );
    Ok(())
}

fn config(protocol: &[u8]) -> Arc<ClientConfig> {
    let mut config = trust_anyone();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config)
}

fn connect(address: SocketAddr, config: &Arc<ClientConfig>) -> Result<Client> {
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_nodelay(true)?;
    Ok(StreamOwned::new(ClientConnection::new(config.clone(), address.ip().into())?, socket))
}

fn get(client: &mut Client) -> io::Result<()> {
    client.write_all(b"GET /hello-world HTTP/1.1\r\nhost: test\r\n\r\n")?;
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\nhello world") {
        let mut byte = [0];
        client.read_exact(&mut byte)?;
        reply.extend(byte);
    }
    Ok(())
}
