//! The `vestibule-image` program, run as a user would run it.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod archives;
mod building;
mod external_tools;
mod measuring;
mod outputs;
mod programs;
mod settings;
mod signing;
mod supervising;
mod support;
mod tar_headers;
