//! `vestibule-init`'s supervisor and the proxy as processes, in simulation.
//!
//! Each test has a network of its own, on which it plays the remote hosts. Most also play the
//! program, by opening sockets on the supervisor's network while the real one only sleeps.
#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod bad_gateway;
mod dns;
mod early_end;
mod http_proxy;
mod isolation;
mod loopback;
mod memory;
mod messages;
mod passthrough;
mod process;
mod reverse_proxy;
mod testbed;
mod transparent;
mod truncation;
mod tunnel;
mod udp;
mod upstream;
