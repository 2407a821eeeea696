//! One module for each command, and the options that they share.

pub(crate) mod attest;
pub(crate) mod compare;
pub(crate) mod http;
mod options;
