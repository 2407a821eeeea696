//! A client that asks for the same page again and again.

use std::sync::Arc;

use super::Target;
use super::session::Session;
use crate::load::{Client, Failure};

#[derive(Clone)]
pub(crate) struct Get {
    session: Session,
    request: Arc<[u8]>,
    expected_body: Option<Arc<[u8]>>,
    warm_up: bool,
}

impl Get {
    /// Asks for the target's URL, and takes any complete 2xx reply for a success.
    pub(crate) fn new(target: Target) -> Self {
        Self {
            request: target.url.get(&target.url.path).into(),
            session: Session::new(target),
            expected_body: None,
            warm_up: false,
        }
    }

    /// Also requires exactly this body.
    pub(crate) fn expecting(self, body: Option<&str>) -> Self {
        Self { expected_body: body.map(|body| body.as_bytes().into()), ..self }
    }

    /// Makes one untimed request first. Until then, a proxy may not have reached the server.
    pub(crate) fn warmed_up(self) -> Self {
        Self { warm_up: true, ..self }
    }
}

impl Client for Get {
    async fn prepare(&mut self) -> Result<(), Failure> {
        if self.warm_up { self.request().await } else { self.session.open().await.map(drop) }
    }

    async fn request(&mut self) -> Result<(), Failure> {
        let reply = self.session.open().await?.exchange(&self.request).await?;
        if !(200..300).contains(&reply.status()) {
            return Err(Failure::Status(reply.status()));
        }
        match self.expected_body.as_deref() {
            Some(expected) if reply.body() != Some(expected) => Err(Failure::WrongBody),
            _ => Ok(()),
        }
    }
}
