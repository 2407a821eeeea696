use super::root::AWS_ROOT;
use crate::{CertificateFault, CertificateSummary, Malformed, SETTINGS_PCR, Sha256, Timestamp};

/// Why a document was not accepted: the rule, and the evidence.
///
/// Text that came from the document is quoted and escaped, so a message is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The bytes are not an enclave's attestation document, or not a proof.
    #[error(transparent)]
    Malformed(#[from] Malformed),

    /// The chain begins at another root.
    #[error("the chain's root is {}, but the trusted root is {}", root(actual), root(expected))]
    Root {
        /// The hash of the policy's root.
        expected: Sha256,
        /// The hash of the document's.
        actual: Sha256,
    },

    /// A certificate breaks one of AWS's rules.
    #[error("certificate {position}{} {fault}", named(subject.as_deref()))]
    Certificate {
        /// Its place in the chain; the root is 0.
        position: usize,
        /// Its subject, if it could be read.
        subject: Option<String>,
        /// The rule.
        fault: CertificateFault,
    },

    /// A certificate is out of date.
    #[error(
        "certificate {position}{} is valid from {} to {}, not at {time}",
        named(Some(&certificate.subject)), certificate.not_before, certificate.not_after
    )]
    Validity {
        /// Its place in the chain; the root is 0.
        position: usize,
        /// Its name and dates.
        certificate: CertificateSummary,
        /// The document's time, or the verifier's.
        time: Timestamp,
    },

    /// The document was changed, or signed by another key.
    #[error("the document's signature does not match its contents and certificate")]
    Signature,

    /// The document is older than the policy allows.
    #[error(
        "the document was made at {made}, and it is now {now}: \
         it is stale or replayed, or this machine's clock is fast"
    )]
    Stale {
        /// The document's time.
        made: Timestamp,
        /// The verifier's.
        now: Timestamp,
    },

    /// The document is from the future.
    #[error(
        "the document was made at {made}, and it is only {now}: \
         this machine's clock is probably slow"
    )]
    Future {
        /// The document's time.
        made: Timestamp,
        /// The verifier's.
        now: Timestamp,
    },

    /// The enclave runs in debug mode.
    #[error("the enclave runs in debug mode: PCR0 is zero, so it could be running any code")]
    Debug,

    /// No accepted set of PCRs matches. This is the first difference from the nearest one.
    #[error(
        "PCR{index}{} is {}, expected {}{}",
        if *index == SETTINGS_PCR { ", which measures the settings," } else { "" },
        bytes(actual.as_deref()), hex::encode(expected), nearest(*set, *sets)
    )]
    Pcr {
        /// Which PCR.
        index: u8,
        /// The policy's value.
        expected: Vec<u8>,
        /// The document's.
        actual: Option<Vec<u8>>,
        /// The nearest set, from zero.
        set: usize,
        /// How many sets the policy accepts.
        sets: usize,
    },

    /// The enclave took settings from its parent, and the policy says nothing of them.
    #[error(
        "the enclave took settings from its parent (PCR16 is {}), and the policy does not pin them: \
         make one with `vestibule-image policy IMAGE --settings FILE`, or add `settings: any`",
        bytes(actual.as_deref())
    )]
    Settings {
        /// The document's PCR16.
        actual: Option<Vec<u8>>,
    },

    /// The document answers another challenge.
    #[error("the nonce is {}, expected {}", bytes(actual.as_deref()), hex::encode(expected))]
    Nonce {
        /// The verifier's nonce.
        expected: Vec<u8>,
        /// The document's.
        actual: Option<Vec<u8>>,
    },

    /// The document was made for something else.
    #[error("the document's purpose is {actual}, expected {expected}")]
    Purpose {
        /// What it was asked for.
        expected: &'static str,
        /// What its statement says.
        actual: &'static str,
    },

    /// The document names no TLS key, so anyone could be relaying it.
    #[error("the document binds no TLS key, so it says nothing about this connection")]
    Unbound,

    /// The connection ends somewhere other than the enclave that made the document.
    #[error(
        "the enclave's TLS {what} has hash {attested}, but this connection's has {connection}: \
         the connection does not end in that enclave"
    )]
    Binding {
        /// `key`, or `certificate` for nitriding.
        what: &'static str,
        /// The hash in the document.
        attested: Sha256,
        /// The hash of what the peer presented.
        connection: Sha256,
    },

    /// The batch does not hold this nonce on this connection.
    #[error(
        "the proof for leaf {index} of {size} does not lead from this nonce and TLS session to \
         the signed root {root}: the reply is replayed, or relayed from another connection"
    )]
    Proof {
        /// The leaf that the proof claims.
        index: u32,
        /// The signed number of leaves.
        size: u32,
        /// The signed root.
        root: Sha256,
    },

    /// The connection has landed on another of the enclave's ports, which the parent chooses.
    #[error("the connection has landed on ingress {actual}, and the client asked for {wanted}")]
    Ingress {
        /// The ingress that the client named, or else the port that it dialled.
        wanted: u16,
        /// The `listen_port` that answered.
        actual: u16,
    },
}

impl Refusal {
    /// A short, stable name for the rule, for logs, metrics and scripts.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "format",
            Self::Root { .. } => "root",
            Self::Certificate { .. } => "certificate",
            Self::Validity { .. } => "validity",
            Self::Signature => "signature",
            Self::Stale { .. } | Self::Future { .. } => "freshness",
            Self::Debug => "debug",
            Self::Pcr { .. } => "pcr",
            Self::Settings { .. } => "settings",
            Self::Nonce { .. } => "nonce",
            Self::Purpose { .. } => "purpose",
            Self::Unbound | Self::Binding { .. } => "binding",
            Self::Proof { .. } => "proof",
            Self::Ingress { .. } => "ingress",
        }
    }
}

fn root(hash: &Sha256) -> String {
    let whose = if *hash == AWS_ROOT { "AWS's" } else { "not AWS's" };
    format!("{hash} ({whose})")
}

fn named(subject: Option<&str>) -> String {
    subject.map(|subject| format!(" ({subject:?})")).unwrap_or_default()
}

fn bytes(value: Option<&[u8]>) -> String {
    match value {
        None => "absent".to_owned(),
        Some([]) => "empty".to_owned(),
        Some(bytes) => hex::encode(bytes),
    }
}

fn nearest(set: usize, sets: usize) -> String {
    match sets {
        1 => String::new(),
        _ => format!(" (by set {}, the nearest of {sets} accepted)", set + 1),
    }
}
