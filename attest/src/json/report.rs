//! What a document says, and what was verified of it.

use serde_json::{Map, Value, json};

use crate::stream::Ingress;
use crate::{Assurance, Document, Purpose, Statement, VerifiedDocument};

/// A document as `vestibule-attest --json` prints it.
#[derive(Clone, Copy, Debug)]
pub enum Report<'a> {
    /// With the port that answered, if it was an attested stream.
    Verified(&'a VerifiedDocument, Option<Ingress>),
    /// Only what it claims.
    Unverified(&'a Document),
}

impl Report<'_> {
    /// The report.
    pub fn json(&self) -> Value {
        let document = self.document();
        let pcrs: Map<_, _> = (document.pcrs().iter())
            .map(|(index, value)| (index.to_string(), hex::encode(value).into()))
            .collect();
        let certificates = document.certificates().map(|certificate| match certificate {
            Ok(certificate) => json!({
                "subject": certificate.subject,
                "not_before": certificate.not_before.to_string(),
                "not_after": certificate.not_after.to_string(),
            }),
            Err(fault) => json!({ "error": fault.to_string() }),
        });
        let statement = match document.statement() {
            Ok(statement) => statement.map(|statement| Value::from_iter(fields(statement))),
            Err(error) => Some(json!({ "error": error.to_string() })),
        };
        let mut report = json!({
            "verified": matches!(self, Self::Verified(..)),
            "warnings": self.warnings(),
            "module_id": document.module_id(),
            "timestamp": document.timestamp().to_string(),
            "timestamp_ms": document.timestamp().unix_millis(),
            "debug": document.is_debug(),
            "pcrs": pcrs,
            "nonce": document.nonce().map(hex::encode),
            "user_data": document.user_data().map(hex::encode),
            "public_key": document.public_key().map(hex::encode),
            "statement": statement,
            "certificates": Value::from_iter(certificates),
        });
        if let Self::Verified(verified, ingress) = self {
            if let Some(Ingress { port, protocol, .. }) = ingress {
                report["ingress"] = json!({ "port": port, "protocol": protocol.to_string() });
            }
            report["assurance"] = assurance(verified).0.into();
            report["aws_root"] = verified.is_from_aws().into();
            report["root_sha256"] = verified.root().to_string().into();
        }
        report
    }

    /// What a reader might wrongly take for proved.
    pub fn warnings(&self) -> Vec<&'static str> {
        let mut warnings = Vec::new();
        if let Self::Verified(verified, _) = self {
            if !verified.is_from_aws() {
                warnings
                    .push("the root is not AWS's (simulated?): this proves nothing about Nitro");
            }
            match verified.assurance() {
                Assurance::Connection => {}
                Assurance::Fresh => {
                    warnings.push("no connection was checked: anyone can relay a document")
                }
                _ => warnings.push("checked at its own time: this proves no freshness"),
            }
        }
        if self.document().is_debug() {
            warnings
                .push("debug mode: the code is unmeasured, and the parent can read its console");
        }
        warnings
    }

    pub(crate) fn document(&self) -> &Document {
        match self {
            Self::Verified(verified, _) => verified.document(),
            Self::Unverified(document) => document,
        }
    }
}

/// Its name in JSON, and its meaning.
pub(crate) fn assurance(verified: &VerifiedDocument) -> (&'static str, &'static str) {
    match verified.assurance() {
        Assurance::Connection => ("connection", "this connection ends in an accepted enclave"),
        Assurance::Fresh => ("fresh", "an accepted enclave has just answered this nonce"),
        _ => ("archived", "an accepted enclave once made this archived document"),
    }
}

pub(crate) fn fields(statement: Statement) -> Vec<(&'static str, Value)> {
    let mut fields = vec![("purpose", statement.purpose.name().into())];
    match statement.purpose {
        Purpose::Https { key: Some(key) } => fields.push(("key", key.to_string().into())),
        Purpose::HttpsBatch { root, size } => {
            fields.extend([("root", root.to_string().into()), ("size", size.into())]);
        }
        _ => {}
    }
    fields.extend(statement.has_settings.then(|| ("settings", true.into())));
    fields.extend(statement.claim.map(|claim| ("claim", hex::encode(claim).into())));
    fields
}
