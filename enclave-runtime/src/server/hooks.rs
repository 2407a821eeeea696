//! What extensions add to the server. They register here at start, and the server names none of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use rustls::ServerConfig;
use vestibule_attest::server::Session;

use crate::boxed::{BoxFuture, Io};

type Route = Box<dyn Fn(Parts, Session) -> BoxFuture<Response<Bytes>> + Send + Sync>;
type StreamHandler = Box<dyn Fn(Box<dyn Io>, Option<SocketAddr>) -> BoxFuture<()> + Send + Sync>;
type ChallengeHandler = Box<dyn Fn(String) -> BoxFuture<Option<Arc<ServerConfig>>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    /// Paths that are answered in the app's place, on every HTTP port.
    pub(crate) routes: Vec<(&'static str, Route)>,
    /// What serves the manifest's public ports that are no ingress. It gets the client's address.
    pub(crate) ports: BTreeMap<u16, StreamHandler>,
    /// Gives the TLS configuration that answers a TLS-ALPN-01 challenge for a name.
    pub(crate) tls_challenge: Option<ChallengeHandler>,
    /// Runs on the parent's `create-keys`. An extension that sets this fills the key slots itself.
    pub(crate) create_keys: Option<Box<dyn Fn() + Send + Sync>>,
}
