//! Connections out of the enclave, as streams on the parent's links.

mod connection;
mod connector;
#[cfg(any(feature = "acme", feature = "kms"))]
pub(crate) mod https_client;
mod pool;

use std::iter;

pub use self::connection::Connection;
pub(crate) use self::connector::destination_of;
pub use self::connector::{Egress, EgressError};

/// The innermost cause of an error, since hyper's own messages say little more than "error".
pub fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}
