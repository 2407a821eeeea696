//! A client that makes the same request again and again.

use std::sync::Arc;

use vestibule_attest::Nonce;

use super::request::Message;
use super::session::Session;
use super::{Request, Target};
use crate::load::{Client, Failure};

/// How often one request is sent to an HTTP/2 server that keeps retiring its connections.
const MAX_ATTEMPTS: usize = 16;

#[derive(Clone)]
pub(crate) struct HttpClient {
    session: Session,
    request: Arc<Request>,
    message: Arc<Message>,
    warms_up: bool,
}

impl HttpClient {
    pub(crate) fn new(target: Target, request: Request) -> Self {
        Self {
            message: Arc::new(request.message(&target.url, target.version)),
            request: Arc::new(request),
            session: Session::new(Arc::new(target)),
            warms_up: false,
        }
    }

    /// Makes one untimed request first. Until then, a proxy may not have reached the server.
    pub(crate) fn warmed_up(self) -> Self {
        Self { warms_up: true, ..self }
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        if self.request.closes {
            self.request.check(self.session.open_once().await?.exchange(&self.message).await?)
        } else {
            self.request.check(self.session.open().await?.exchange(&self.message).await?)
        }
    }
}

impl Client for HttpClient {
    async fn prepare(&mut self) -> Result<(), Failure> {
        if self.warms_up {
            self.request().await
        } else if self.request.closes {
            // The first random bytes are slow to seed, and a handshake would need them on the clock.
            let _ = Nonce::random();
            Ok(())
        } else {
            self.session.open().await.map(drop)
        }
    }

    async fn request(&mut self) -> Result<(), Failure> {
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt().await {
                // The server did nothing with it (RFC 9113, section 8.7). The clock runs on.
                Err(Failure::Declined) => {}
                outcome => return outcome,
            }
        }
        Err(Failure::Declined)
    }

    fn sibling(&self) -> Self {
        Self { session: self.session.sibling(), ..self.clone() }
    }
}
