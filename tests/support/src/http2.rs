//! Just enough of an HTTP/2 client to send requests and never take their replies.

const HEADERS: u8 = 1;
const END_STREAM_AND_HEADERS: u8 = 5;

/// As many as the runtime allows on a connection.
pub const STREAMS: u32 = 128;

/// The preface, and empty settings.
pub const OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A `GET` of `path` on each of a connection's first [`STREAMS`] streams.
pub fn requests(path: &str) -> Vec<u8> {
    let length =
        u8::try_from(path.len()).ok().filter(|&length| length < 100).expect("a short path");
    // From HPACK's static table: GET, https, and the names of the path and the authority.
    let block = [&[0x82, 0x87, 0x04, length], path.as_bytes(), b"\x01\x04test"].concat();
    let head = [0, 0, length + 10, HEADERS, END_STREAM_AND_HEADERS];
    (0..STREAMS).flat_map(|n| [&head[..], &(2 * n + 1).to_be_bytes(), &block].concat()).collect()
}
