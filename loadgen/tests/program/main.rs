//! The real program, against its own children and against servers that misbehave.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod arguments;
mod attest;
mod baton;
mod bulk;
mod compare;
mod cost;
mod gate;
mod http;
mod nginx;
mod program;
mod rates;
mod report;
mod servers;
mod startup;
mod turns;
