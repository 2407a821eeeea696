//! One module for each command, and the options that they share.

mod attest;
mod bulk;
mod combine;
mod compare;
mod cost;
mod gate;
mod http;
mod options;
mod startup;

pub(crate) use self::attest::Attest;
pub(crate) use self::bulk::Bulk;
pub(crate) use self::combine::Combine;
pub(crate) use self::compare::Compare;
pub(crate) use self::cost::Cost;
pub(crate) use self::gate::Gate;
pub(crate) use self::http::Http;
pub(crate) use self::startup::Startup;
