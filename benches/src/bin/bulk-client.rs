//! Moves bulk to or from hello-world in the [`turns`] that its input asks for.
//!
//! A general client would measure itself. This does little but large system calls.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use test_support::TIMEOUT;
use vestibule_measure::turns::{self, Turn};

const BLOCK: usize = 256 * 1024;

/// The size of each request's or reply's body.
const BODY: usize = 32 << 20;

/// A buffer that starts mid-page: some processors copy far more slowly to an address
/// just past a page's start, and that would count against proxies that splice.
#[repr(C, align(4096))]
struct Block {
    padding: [u8; 2048],
    bytes: [u8; BLOCK],
}

type Connection = BufReader<TcpStream>;
type Transfer = fn(&mut Connection, &mut [u8]) -> io::Result<()>;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let usage = "usage: bulk-client IP:PORT up|down STREAMS";
    let [address, direction, count] = &args[..] else { return Err(usage.into()) };
    let transfer: Transfer = match direction.as_str() {
        "up" => upload,
        "down" => download,
        _ => return Err(usage.into()),
    };
    let streams = (0..count.parse()?).map(|_: usize| Stream::connect(address));
    let mut streams = streams.collect::<io::Result<Vec<_>>>()?;
    turns::serve(io::stdin().lock(), io::stdout(), |time| take_turn(&mut streams, transfer, time))?;
    Ok(())
}

fn take_turn(streams: &mut [Stream], transfer: Transfer, time: Duration) -> io::Result<Turn> {
    let start = Instant::now();
    let moved: io::Result<usize> = std::thread::scope(|scope| {
        let spawn = |stream| scope.spawn(move || Stream::run(stream, transfer, start + time));
        let threads: Vec<_> = streams.iter_mut().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().expect("no stream panics")).sum()
    });
    let seconds = start.elapsed().as_secs_f64();
    Ok(Turn { units: moved? as f64 / 1e6, seconds, ..Turn::default() })
}

struct Stream {
    connection: Connection,
    block: Box<Block>,
}

impl Stream {
    fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let block = Box::new(Block { padding: [0; _], bytes: [1; _] });
        Ok(Self { connection: BufReader::new(socket), block })
    }

    /// Moves whole bodies, and at least one, so that a turn leaves nothing in flight.
    fn run(&mut self, transfer: Transfer, end: Instant) -> io::Result<usize> {
        let mut moved = 0;
        while moved == 0 || Instant::now() < end {
            transfer(&mut self.connection, &mut self.block.bytes)?;
            moved += BODY;
        }
        Ok(moved)
    }
}

fn download(connection: &mut Connection, block: &mut [u8]) -> io::Result<()> {
    let request = format!("GET /bytes/{BODY} HTTP/1.1\r\nhost: bulk\r\n\r\n");
    connection.get_mut().write_all(request.as_bytes())?;
    skip_head(connection)?;
    (0..BODY / BLOCK).try_for_each(|_| connection.read_exact(block))
}

fn upload(connection: &mut Connection, block: &mut [u8]) -> io::Result<()> {
    let head = format!("POST /discard HTTP/1.1\r\nhost: bulk\r\ncontent-length: {BODY}\r\n\r\n");
    connection.get_mut().write_all(head.as_bytes())?;
    (0..BODY / BLOCK).try_for_each(|_| connection.get_mut().write_all(block))?;
    skip_head(connection)?;
    let expected = BODY.to_string().into_bytes();
    let mut counted = vec![0; expected.len()];
    connection.read_exact(&mut counted)?;
    (counted == expected).then_some(()).ok_or_else(|| io::Error::other("an upload was miscounted"))
}

fn skip_head(connection: &mut Connection) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && connection.read_line(&mut head)? > 0 {}
    match head.starts_with("HTTP/1.1 200") {
        true => Ok(()),
        false => Err(io::Error::other(format!("the reply began with {head:?}"))),
    }
}
