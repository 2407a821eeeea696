//! The proxy and the runtime as processes, in simulation.
#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod addresses;
mod apps;
mod calling_out;
mod clients;
mod discovery;
mod draining;
mod drivers;
mod egress;
mod embedding;
mod failures;
mod fleet;
mod gateway;
mod handover;
mod health;
mod hostile;
mod interop;
mod keyless;
mod limits;
mod logs;
mod memory;
mod mistakes;
mod readme;
mod serving;
mod settings;
mod simulation;
mod streams;
