//! The crate's integration tests, in one program because each is slow to link.
#![allow(clippy::unwrap_used, reason = "the tests' helpers fail by panicking too")]

mod bad_input;
mod chain;
mod cli;
mod client;
mod endpoint;
mod fields;
mod link;
mod policy;
mod policy_file;
mod real_documents;
mod settings;
mod simulator;
mod stream;
mod support;
mod vectors;
