//! Why a call to KMS gave nothing.

use std::fmt;

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::Value;
use vestibule_manifest::{Decision, Destination};

use super::KeyArn;

/// Why a call to KMS gave nothing. No variant holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// KMS answered with an error.
    #[error(transparent)]
    Service(Box<ServiceError>),
    /// The request cannot be sent as it is.
    #[error("{0}")]
    Request(String),
    /// The request leaves the choice of a key to the parent. Nothing was sent.
    #[error(
        "{problem}, so the parent could substitute a key of its own: set {field} to the key's \
         full ARN (arn:aws:kms:REGION:ACCOUNT:key/ID){}",
        if *.list_would_do { ", or list that ARN in the manifest's kms.keys" } else { "" }
    )]
    Unpinned {
        /// The request's field.
        field: &'static str,
        /// What is wrong with it.
        problem: String,
        /// Whether the request could stay as it is, if the manifest listed the key.
        list_would_do: bool,
    },
    /// The key that was asked for, or that KMS used, is not in the manifest's list.
    #[error("the key {0:?} is not in the manifest's kms.keys; add its full ARN if it is yours")]
    Unlisted(String),
    /// KMS used another key than the request named.
    #[error("the request was for {expected}, but KMS used {actual:?}")]
    WrongKey {
        /// The request's key.
        expected: KeyArn,
        /// The reply's key.
        actual: String,
    },
    /// The manifest's egress rules refuse KMS or the metadata service. Nothing was sent.
    #[error("{0} is {1}; calls to KMS need the manifest's egress rules to allow `{0}`")]
    Denied(Destination, Decision),
    /// The parent gave no credentials, for this reason.
    #[error("cannot get AWS credentials: {0}")]
    Credentials(String),
    /// No attestation document could be made, for this reason.
    #[error("cannot attest to KMS: {0}")]
    Attestation(String),
    /// There was no reply, for this reason.
    #[error("cannot reach KMS: {0}")]
    Unreachable(String),
    /// The reply claims success but cannot be used, for this reason.
    #[error("KMS's reply is refused: {0}")]
    Reply(String),
}

/// An error as KMS gave it.
#[derive(thiserror::Error)]
#[error("KMS answered {} {code:?}: {message:?}", .reply.status().as_u16())]
pub struct ServiceError {
    code: String,
    message: String,
    pub(super) reply: Response<Bytes>,
}

impl ServiceError {
    pub(super) fn new(reply: Response<Bytes>) -> Self {
        let fields: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        // The protocol allows `namespace#Code:detail`.
        let code =
            fields["__type"].as_str().and_then(|name| name.split(':').next()?.rsplit('#').next());
        let message = fields["message"].as_str().or(fields["Message"].as_str());
        let [code, message] = [code, message].map(|text| text.unwrap_or_default().to_owned());
        Self { code, message, reply }
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.reply.status()
    }

    /// The error's name, such as `AccessDeniedException`.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// KMS's explanation, which may be empty.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.code == "ThrottlingException" || self.status() == StatusCode::TOO_MANY_REQUESTS
    }

    pub(super) fn blames_credentials(&self) -> bool {
        matches!(self.code(), "ExpiredTokenException" | "UnrecognizedClientException")
    }
}

impl fmt::Debug for ServiceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
