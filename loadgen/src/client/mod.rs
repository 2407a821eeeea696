//! The clients that [`load`](crate::load) drives.
//!
//! They speak HTTP/1.1 themselves, with requests built once and buffers reused. A general client
//! would cost as much as the server that it is meant to measure.

mod answer;
mod connection;
mod device;
mod documents;
mod get;
mod reply;
mod session;
mod target;
mod tls;
mod url;

pub(crate) use self::answer::Kind;
pub(crate) use self::device::Device;
pub(crate) use self::documents::Documents;
pub(crate) use self::get::Get;
pub(crate) use self::target::{Security, Target, verifier};
pub(crate) use self::url::Url;
