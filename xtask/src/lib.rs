//! Starting, watching and calling the project's programs, for the tasks here and for the system tests.

pub mod client;
pub mod namespace;
pub mod pebble;
pub mod process;
