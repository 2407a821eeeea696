use rustls::AlertDescription as Alert;

use crate::{Refusal, stream};

pub(crate) const KEY_KEEPS_CHANGING: &str =
    "the server had another key on each connection, so the certificate was never presented";

pub(crate) const DROPPED_HINT: &str = ": the proxy probably has no enclave that is ready, or the \
                                       enclave is full. The proxy's log and /readyz say which";

/// Why a session did not open, or has failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The host is not a name or an address.
    #[error("{0:?} is not a host's name or address")]
    Host(String),
    /// TLS failed.
    #[error("TLS 1.3 failed: {0}{hint}", hint = likely_cause(.0))]
    Tls(rustls::Error),
    /// The transport ended during the handshake.
    #[error("the connection was closed before it was attested{DROPPED_HINT}")]
    Dropped,
    /// The attested stream did not open. A refusal is [`Refused`](Self::Refused) instead.
    #[error(transparent)]
    Stream(stream::Error),
    /// The client's certificate was not presented, since the server had a new key each time.
    #[error("{KEY_KEEPS_CHANGING}")]
    KeyKeepsChanging,
    /// The server's document was refused.
    #[error(transparent)]
    Refused(Refusal),
    /// The transport ended without the enclave's `close_notify`, so bytes may be missing.
    #[error("the connection to the enclave was cut")]
    Cut,
    /// Bytes were written after the session's output had ended.
    #[error("the stream's output has ended")]
    Ended,
}

impl From<stream::Error> for Error {
    fn from(error: stream::Error) -> Self {
        match error {
            stream::Error::Refused(refusal) => Self::Refused(refusal),
            other => Self::Stream(other),
        }
    }
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::AlertReceived(Alert::NoApplicationProtocol) => {
                stream::Error::NotOffered.into()
            }
            other => Self::Tls(other),
        }
    }
}

fn likely_cause(error: &rustls::Error) -> &'static str {
    if let rustls::Error::AlertReceived(alert) = error { alert_hint(*alert) } else { "" }
}

pub(crate) fn alert_hint(alert: Alert) -> &'static str {
    match alert {
        Alert::UnrecognisedName => {
            ": this port does not serve that host name. Dial the port that does, or add the name to \
             this port's `tls` block in the enclave's manifest"
        }
        Alert::CertificateExpired => {
            ": the client certificate is outside its dates, by the enclave's clock"
        }
        Alert::UnknownCA
        | Alert::BadCertificate
        | Alert::CertificateUnknown
        | Alert::UnsupportedCertificate
        | Alert::DecryptError => {
            ": the enclave refused the client certificate. It must lead to the port's `client_ca`, \
             be no CA itself, and allow clientAuth"
        }
        _ => "",
    }
}
