//! The verifier and the attested session, for JavaScript, which does all the I/O and reads the clock.

#![allow(unreachable_pub, reason = "wasm-bindgen exports only what is public")]

mod error;
mod session;
mod verifier;
