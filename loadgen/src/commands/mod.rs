//! One module for each command, and the options that they share.

pub(crate) mod attest;
pub(crate) mod bulk;
pub(crate) mod combine;
pub(crate) mod compare;
pub(crate) mod cost;
pub(crate) mod gate;
pub(crate) mod http;
mod options;
pub(crate) mod self_test;
pub(crate) mod startup;
pub(crate) mod turns;
