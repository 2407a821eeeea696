//! `vestibule-init`'s supervisor and the proxy as processes, in simulation.
//!
//! Each test has a network of its own, on which it plays the outside world. Most also play the
//! program, by opening sockets on the supervisor's network while the real one only sleeps.
#![allow(clippy::unwrap_used)]

mod bytes;
mod cuts;
mod http_proxy;
mod isolation;
mod loopback;
mod process;
mod reverse_proxy;
mod transparent;
mod world;
