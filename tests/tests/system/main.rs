//! The proxy and the runtime as processes, in simulation.
#![allow(clippy::unwrap_used)]

mod addresses;
mod apps;
mod discovery;
mod draining;
mod egress;
mod fleet;
mod gateway;
mod handover;
mod health;
mod hostile;
mod keys_outside;
mod limits;
mod logs;
mod mistakes;
mod outside;
mod readme;
mod serving;
mod stack;
