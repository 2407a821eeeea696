//! The smallest real service on `enclave-runtime`. Copy `main.rs`, and put your own [`app`] in it.

pub mod app;
mod flags;

pub use flags::{main, run};
