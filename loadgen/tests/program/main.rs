//! The real program, against its own children and against servers that misbehave.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod arguments;
mod attest;
mod compare;
mod http;
mod program;
mod servers;
