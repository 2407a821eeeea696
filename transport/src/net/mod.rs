//! Addresses, and the sockets and listeners that they name.

pub(crate) mod address;
pub(crate) mod bare_socket;
pub(crate) mod dial;
pub(crate) mod listener;
pub(crate) mod network;
pub(crate) mod readiness;
mod small_writes;
pub(crate) mod socket;
pub(crate) mod sys;
pub(crate) mod write_readiness;
