//! Clients' connections: what the proxy listens on, and the way from each listener to its target.

pub(crate) mod connection;
pub(crate) mod keyless;
pub(crate) mod listeners;
mod raw;
