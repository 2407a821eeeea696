//! An attested TLS session with no I/O and no clock: rustls, and the [`stream`](crate::stream) in it.
//!
//! The Python and JavaScript clients are this and a socket. Any transport of bytes will do, since
//! none is trusted.
//!
//! ```no_run
//! use std::io::{Read, Write};
//! use std::net::TcpStream;
//! use std::time::SystemTime;
//! use vestibule_attest::session::{Client, Progress};
//! use vestibule_attest::stream::Intent;
//!
//! # fn run(policy: vestibule_attest::Policy) -> Result<(), Box<dyn std::error::Error>> {
//! let mut opening = Client::new(policy).open("cache.example.com", 6379, Intent::Bytes)?;
//! let mut socket = TcpStream::connect("cache.example.com:6379")?;
//! let mut buffer = [0; 4096];
//! let mut session = loop {
//!     socket.write_all(&opening.output())?;
//!     let count = socket.read(&mut buffer)?;
//!     opening = match opening.receive(&buffer[..count], SystemTime::now())? {
//!         Progress::Continue(opening) => opening,
//!         Progress::Reconnect(opening, pause) => {
//!             std::thread::sleep(pause);
//!             socket = TcpStream::connect("cache.example.com:6379")?;
//!             opening
//!         }
//!         Progress::Open(session) => break session,
//!     };
//! };
//! socket.write_all(&session.write(b"PING\r\n")?)?;
//! # Ok(()) }
//! ```

mod attested;
mod backoff;
pub(crate) mod config;
pub(crate) mod error;
mod identity;
mod opening;
mod records;

pub use attested::Session;
pub(crate) use backoff::Backoff;
pub use error::Error;
pub(crate) use identity::Attempt;
pub use identity::{Identity, IdentityError};
pub use opening::{Client, Opening, Progress};
