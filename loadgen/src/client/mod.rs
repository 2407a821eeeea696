//! The clients that [`load`](crate::load) drives.
//!
//! They speak HTTP/1.1 themselves, with requests built once and buffers reused. A general client
//! would cost as much as the server that it is meant to measure.

mod connection;
mod device;
mod documents;
mod http1;
mod http2;
mod parser;
mod reply;
mod request;
mod requester;
mod security;
mod session;
mod target;
mod url;
mod visitor;

pub(crate) use self::device::Device;
pub(crate) use self::documents::Documents;
pub(crate) use self::request::{Expected, Header, Request};
pub(crate) use self::requester::Requester;
pub(crate) use self::security::Security;
pub(crate) use self::target::{Milestone, Target, Version};
pub(crate) use self::url::Url;
pub(crate) use self::visitor::{Handshake, Visitor};
