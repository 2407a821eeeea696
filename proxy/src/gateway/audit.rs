//! The audit log of what each workload was allowed and refused: a log line and a count for each.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;

use vestibule_transport::lock;

/// Stands for the name of an enclave that the gateway does not list. No workload can have it.
pub(crate) const UNLISTED: &str = "(unlisted)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Link,
    Ingress,
    Egress,
    LookUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Allowed,
    Denied,
    /// It was allowed, and could not be reached.
    Failed,
    /// It was allowed, and a new gateway file ended that.
    Revoked,
}

#[derive(Debug)]
pub(crate) struct Audit {
    pub(crate) counts: Mutex<BTreeMap<(String, Subject, Verdict), u64>>,
    /// A gateway logs them all. Otherwise only refusals are worth a line by default.
    logs_all: bool,
}

impl Audit {
    pub(crate) fn new(logs_all: bool) -> Self {
        Self { counts: Mutex::default(), logs_all }
    }

    pub(crate) fn record(
        &self,
        program: &str,
        subject: Subject,
        verdict: Verdict,
        detail: impl Display,
    ) {
        *lock(&self.counts).entry((program.to_owned(), subject, verdict)).or_default() += 1;
        let subject = subject.label();
        let outcome = verdict.label();
        match verdict {
            Verdict::Denied | Verdict::Revoked => {
                tracing::warn!(program, %detail, "{subject} {outcome}")
            }
            _ if self.logs_all => tracing::info!(program, %detail, "{subject} {outcome}"),
            _ => tracing::debug!(program, %detail, "{subject} {outcome}"),
        }
    }
}

impl Subject {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::Ingress => "ingress",
            Self::Egress => "egress",
            Self::LookUp => "lookup",
        }
    }
}

impl Verdict {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Denied => "denied",
            Self::Failed => "failed",
            Self::Revoked => "revoked",
        }
    }
}
