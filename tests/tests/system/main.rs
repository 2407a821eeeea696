//! The proxy and the runtime as processes, in simulation.
#![allow(clippy::unwrap_used)]

mod apps;
mod client;
mod mistakes;
mod outside;
mod readme;
mod serving;
mod stack;
