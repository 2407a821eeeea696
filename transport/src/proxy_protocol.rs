//! HAProxy's PROXY protocol, by which a proxy tells a server who the client is.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};

use proxy_header::{ParseConfig, ProxiedAddress, ProxyHeader};
use tokio::io::ReadBuf;

use crate::Socket;

/// Load balancers add a few TLVs to the 52 bytes that addresses need.
const MAX_LEN: usize = 1024;

/// No header is shorter, and this much tells the version.
const SHORTEST: usize = 15;
const V2_FIXED_LEN: usize = 16;
/// How each version begins, and no HTTP request does.
const SIGNATURES: [&[u8]; 2] = [b"PROXY", b"\r\n\r\n\0"];

/// A version 2 header for a connection from `client` to `server`.
pub fn encode(client: SocketAddr, server: SocketAddr) -> Vec<u8> {
    let ips = [client.ip().to_canonical(), server.ip().to_canonical()];
    let widen = |ip| match ip {
        IpAddr::V4(ip) if ips.iter().any(IpAddr::is_ipv6) => ip.to_ipv6_mapped().into(),
        ip => ip,
    };
    let [from, to] = ips.map(widen);
    let addresses =
        ProxiedAddress::stream((from, client.port()).into(), (to, server.port()).into());
    let mut bytes = Vec::with_capacity(V2_FIXED_LEN + 36);
    ProxyHeader::with_address(addresses)
        .encode_v2(&mut bytes)
        .expect("both addresses are of one family");
    bytes
}

/// Reads a header of version 1 or 2, and nothing past it, and returns the client's address.
///
/// A load balancer's own health checks name no client. The caller sets the time limit.
pub async fn read_client(socket: &Socket) -> io::Result<Option<SocketAddr>> {
    read_rest(socket, Vec::new()).await
}

/// Reads past a header if one comes first. If not, it returns the bytes that it took to tell.
pub async fn skip_optional(socket: &Socket) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() < SIGNATURES[0].len() {
        let missing = SIGNATURES[0].len() - start.len();
        read_more(socket, &mut start, missing).await?;
    }
    if !SIGNATURES.contains(&&*start) {
        return Ok(start);
    }
    read_rest(socket, start).await.map(|_| Vec::new())
}

async fn read_rest(socket: &Socket, mut header: Vec<u8>) -> io::Result<Option<SocketAddr>> {
    while let missing @ 1.. = missing_bytes(&header)? {
        read_more(socket, &mut header, missing).await?;
    }
    let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
    let (header, _) = ProxyHeader::parse(&header, config).map_err(|_| malformed())?;
    Ok(header.proxied_address().map(|address| address.source))
}

async fn read_more(socket: &Socket, bytes: &mut Vec<u8>, most: usize) -> io::Result<()> {
    let had = bytes.len();
    bytes.resize(had + most, 0);
    let count = poll_fn(|cx| socket.poll_receive(cx, &mut ReadBuf::new(&mut bytes[had..]))).await?;
    bytes.truncate(had + count);
    if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

/// How many more bytes surely belong to the header that begins with `start`.
fn missing_bytes(start: &[u8]) -> io::Result<usize> {
    let length = match start {
        _ if start.len() < SHORTEST => SHORTEST,
        [b'P', b'R', b'O', b'X', b'Y', b' ', .., b'\n'] => start.len(),
        [b'P', b'R', b'O', b'X', b'Y', b' ', ..] => start.len() + 1,
        [b'\r', b'\n', ..] => match start.get(V2_FIXED_LEN - 2..V2_FIXED_LEN) {
            Some(&[high, low]) => V2_FIXED_LEN + usize::from(u16::from_be_bytes([high, low])),
            _ => V2_FIXED_LEN,
        },
        _ => return Err(malformed()),
    };
    (length <= MAX_LEN).then(|| length - start.len()).ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the connection does not begin with a PROXY header")
}
