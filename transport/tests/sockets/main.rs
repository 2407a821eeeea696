//! The transport on real sockets.
//!
//! VSOCK is simulated, unless `VESTIBULE_TEST_VSOCK` is set. `cargo xtask lab` sets it in its guest.
#![allow(clippy::unwrap_used)]

mod fixture;
mod interop;
mod link;
mod network;
mod relay;
