use std::io::{self, ErrorKind};
use std::time::Duration;

use http::StatusCode;
use rustls::AlertDescription as Alert;

use crate::session::error::{DROPPED_HINT, KEY_KEEPS_CHANGING, alert_hint};
use crate::{Refusal, stream};

/// Why there is no attested connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URI cannot name an attested connection.
    #[error("cannot attest {uri}: {problem}")]
    Uri {
        /// The URI.
        uri: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The connector's settings rule this connection out, for this reason.
    #[error("{0}")]
    Settings(&'static str),
    /// The server cannot be reached.
    #[error("cannot connect to {address}: {error}")]
    Connect {
        /// Its host and port.
        address: String,
        /// The cause.
        error: io::Error,
    },
    /// The WebSocket that was to carry the session did not open.
    #[error("cannot open the WebSocket {url}: {problem}")]
    WebSocket {
        /// Where it was to be.
        url: String,
        /// Why not.
        problem: String,
    },
    /// The TLS handshake failed.
    #[error("the TLS 1.3 handshake failed: {0}{hint}", hint = likely_cause(.0))]
    Tls(io::Error),
    /// The request for a document failed, for this reason.
    #[error("the request for a document failed: {0}")]
    Exchange(String),
    /// `/attestation` answered without a document, or a load balancer with a failure of its own.
    #[error("the server answered the request for a document with {status}: {message:?}")]
    Status {
        /// The reply's status.
        status: StatusCode,
        /// The start of its body, which nothing vouches for.
        message: String,
    },
    /// The attested stream did not open. A refusal is [`Refused`](Self::Refused) instead.
    #[error(transparent)]
    Stream(stream::Error),
    /// The client's certificate was not presented, since the server had a new key each time.
    #[error("{KEY_KEEPS_CHANGING}")]
    KeyKeepsChanging,
    /// Connecting and attesting took longer than this.
    #[error("no document arrived within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// The server's document was refused.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    /// Whether the enclave said that it was busy, so that a later try may succeed.
    pub fn is_busy(&self) -> bool {
        matches!(
            self,
            Self::Stream(stream::Error::Busy)
                | Self::Status { status: StatusCode::SERVICE_UNAVAILABLE, .. }
        )
    }

    /// Whether the connection was dropped unanswered, as it is when an enclave is full or not ready.
    #[cfg(feature = "tunnel")]
    pub(super) fn is_turned_away(&self) -> bool {
        matches!(self, Self::Tls(error) | Self::Connect { error, .. } if is_dropped(error))
    }

    pub(super) fn exchange(cause: impl std::fmt::Display) -> Self {
        Self::Exchange(cause.to_string())
    }

    /// In TLS 1.3 a client learns that its certificate was refused only when it next reads.
    pub(super) fn from_session(error: io::Error) -> Self {
        match alert(&error) {
            Some(Alert::NoApplicationProtocol) => stream::Error::NotOffered.into(),
            Some(_) => Self::Tls(error),
            None => Self::exchange(error),
        }
    }

    /// hyper's own message for an alert is only "connection error".
    pub(super) fn from_request(error: hyper::Error) -> Self {
        match std::error::Error::source(&error).and_then(|cause| alert(cause.downcast_ref()?)) {
            Some(alert) => Self::Tls(io::Error::other(rustls::Error::AlertReceived(alert))),
            None => Self::exchange(error),
        }
    }

    pub(super) fn from_handshake(error: io::Error) -> Self {
        if alert(&error).is_some() { Self::from_session(error) } else { Self::Tls(error) }
    }
}

impl From<stream::Error> for Error {
    fn from(error: stream::Error) -> Self {
        match error {
            stream::Error::Refused(refusal) => Self::Refused(refusal),
            other => Self::Stream(other),
        }
    }
}

fn alert(error: &io::Error) -> Option<Alert> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}

fn is_dropped(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof
    )
}

fn likely_cause(error: &io::Error) -> &'static str {
    match alert(error) {
        Some(alert) => alert_hint(alert),
        None if is_dropped(error) => DROPPED_HINT,
        None => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_server_name_names_the_edit() {
        let alert = rustls::Error::AlertReceived(Alert::UnrecognisedName);
        let message = Error::from_handshake(io::Error::other(alert)).to_string();
        assert!(message.contains("add the name to this port's `tls` block"), "{message}");
    }
}
