//! `vestibule-proxy run`, and the examples that use it, with each program under its own name.
#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod command;
mod guides;
mod image;
mod nitro;
mod workspace;
