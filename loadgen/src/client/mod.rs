//! The clients that [`load`](crate::load) drives.
//!
//! The clients speak HTTP/1.1 themselves, with requests built once and buffers reused. A general
//! client would cost as much as the server that it is meant to measure.

mod attestation;
mod connection;
mod handshake;
mod http;
mod http1;
mod http2;
mod nsm;
mod parser;
mod reply;
mod request;
mod security;
mod session;
mod target;
mod url;

pub(crate) use self::attestation::AttestationClient;
pub(crate) use self::handshake::{Handshake, HandshakeClient};
pub(crate) use self::http::HttpClient;
pub(crate) use self::nsm::NsmClient;
pub(crate) use self::request::{Expected, Header, Request, Version};
pub(crate) use self::security::Security;
pub(crate) use self::target::{Milestone, Target};
pub(crate) use self::url::Url;
