//! The messages that the proxy and an enclave exchange on a [`link`](crate::link)'s streams.
//!
//! Every stream begins with a [`StreamHeader`]. A client's bytes follow it on an ingress stream,
//! [`control`] messages on the control stream, and an [`egress`] answer on a stream that the
//! enclave has opened.

pub mod control;
pub mod datagram;
pub mod egress;
mod header;
mod record;

pub use self::header::{HeaderError, StreamHeader};
