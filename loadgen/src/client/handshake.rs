//! A client that makes a new TLS connection for each request, and knows what handshake it had.

use std::sync::Arc;

use clap::ValueEnum;
use rustls::HandshakeKind;
use rustls::client::Resumption;
use serde::Serialize;
use vestibule_attest::client::danger;

use super::http1::Http1;
use super::{Expected, Request, Target, Version};
use crate::load::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Handshake {
    Full,
    Resumed,
}

/// This client checks no certificate, so it is only for servers that this program starts.
#[derive(Debug)]
pub(crate) struct HandshakeClient {
    target: Target,
    config: Arc<rustls::ClientConfig>,
}

impl HandshakeClient {
    /// One that asks for `handshake`. Its first is always full.
    pub(crate) fn new(target: Target, handshake: Handshake) -> Self {
        let mut config = danger::trust_anyone();
        if handshake == Handshake::Resumed {
            config.resumption = Resumption::default();
        }
        Self { target, config: Arc::new(config) }
    }

    /// Downloads `bytes` from hello-world, and ends the connection cleanly.
    pub(crate) async fn download(&self, bytes: u64) -> Result<Handshake, Failure> {
        let stream = self.target.handshake(self.target.dial().await?, &self.config).await?;
        let handshake = match stream.get_ref().1.handshake_kind() {
            Some(HandshakeKind::Resumed) => Handshake::Resumed,
            _ => Handshake::Full,
        };
        let request = Request { closes: true, ..Request::expecting(Expected::Length(bytes)) };
        let url = self.target.url.at(format!("/bytes/{bytes}"));
        let mut connection = Http1::new(stream);
        request.check(connection.exchange(&request.message(&url, Version::Http1)).await?)?;
        connection.finish().await?;
        Ok(handshake)
    }
}
