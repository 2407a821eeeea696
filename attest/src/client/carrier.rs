//! What an attested TLS session travels in.

use std::fmt::Debug;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;

use super::Error;
use super::destination::Destination;

/// rustls reads 4 KiB at a time, which would take a system call for each.
const READ_AHEAD: usize = 64 * 1024;

/// A TCP connection, or layers on one. Nothing in it is trusted.
pub(super) trait Carrier: AsyncRead + AsyncWrite + Debug + Unpin + Send + Sync {
    #[cfg_attr(not(feature = "tunnel"), allow(dead_code))]
    fn socket(&self) -> &TcpStream;
}

impl Carrier for BufReader<TcpStream> {
    fn socket(&self) -> &TcpStream {
        self.get_ref()
    }
}

pub(super) async fn tcp(destination: &Destination) -> Result<Box<dyn Carrier>, Error> {
    Ok(Box::new(BufReader::with_capacity(READ_AHEAD, destination.dial().await?)))
}
