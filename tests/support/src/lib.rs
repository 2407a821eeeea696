//! Starts, watches and calls the project's programs, for the tests and for xtask.

pub mod client;
pub mod namespace;
pub mod nginx;
pub mod pebble;
pub mod process;
