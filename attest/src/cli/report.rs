//! A document, laid out for people or as JSON.

use crate::format::settings::MARKER_PCR;
use crate::stream::Ingress;
use crate::{Assurance, Document, Purpose, Statement, VerifiedDocument};
use serde_json::{Map, Value, json};

use super::failure::Failure;
use super::output::{self, printable};

pub(super) enum Report<'a> {
    /// With the port that answered, if it was an attested stream.
    Verified(&'a VerifiedDocument, Option<Ingress>),
    Unverified(&'a Document),
}

impl Report<'_> {
    pub(super) fn print(&self, json: bool) -> Result<(), Failure> {
        match json {
            true => output::json(&self.json()),
            false => output::bytes(self.text().as_bytes()),
        }
    }

    pub(super) fn json(&self) -> Value {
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
    pub(super) fn warnings(&self) -> Vec<&'static str> {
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

    fn document(&self) -> &Document {
        match self {
            Self::Verified(verified, _) => verified.document(),
            Self::Unverified(document) => document,
        }
    }

    fn text(&self) -> String {
        let mut text = match self {
            Self::Verified(verified, _) => format!("verified: {}\n", assurance(verified).1),
            Self::Unverified(_) => "NOT CHECKED: this is only what the document says\n".to_owned(),
        };
        text.extend(self.warnings().iter().map(|warning| format!("warning: {warning}\n")));
        text.push('\n');
        for (label, value) in self.rows() {
            text.push_str(&format!("{label:<14} {}\n", printable(&value)));
        }
        text
    }

    fn rows(&self) -> Vec<(String, String)> {
        let document = self.document();
        let mut rows = Vec::new();
        let mut row = |label: &str, value: String| rows.push((label.to_owned(), value));
        if let Self::Verified(_, Some(Ingress { port, protocol, needs_certificate })) = self {
            let demand = if *needs_certificate { ", requires a client certificate" } else { "" };
            row("ingress", format!("{port} ({protocol}{demand})"));
        }
        row("module_id", document.module_id().to_owned());
        row("timestamp", document.timestamp().to_string());
        for (index, value) in document.pcrs() {
            // Most are unused, and zero.
            let is_marker = *index == MARKER_PCR && document.has_settings();
            if *index < 3 || (value.iter().any(|&byte| byte != 0) && !is_marker) {
                row(&format!("PCR{index}"), hex::encode(value));
            }
        }
        row("nonce", opaque(document.nonce()));
        row("public_key", opaque(document.public_key()));
        row("user_data", opaque(document.user_data()));
        match document.statement() {
            Ok(statement) => {
                for (name, value) in statement.into_iter().flat_map(fields) {
                    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    row(&format!("  {name}"), value);
                }
            }
            Err(error) => row("", error.to_string()),
        }
        if let Self::Unverified(_) = self {
            for (position, certificate) in document.certificates().enumerate() {
                let value = certificate.map_or_else(
                    |fault| fault.to_string(),
                    |one| format!("{} to {}  {}", one.not_before, one.not_after, one.subject),
                );
                row(&format!("certificate {position}"), value);
            }
        }
        rows
    }
}

/// Its name in JSON, and its meaning.
fn assurance(verified: &VerifiedDocument) -> (&'static str, &'static str) {
    match verified.assurance() {
        Assurance::Connection => ("connection", "this connection ends in an accepted enclave"),
        Assurance::Fresh => ("fresh", "an accepted enclave has just answered this nonce"),
        _ => ("archived", "an accepted enclave once made this archived document"),
    }
}

fn fields(statement: Statement) -> Vec<(&'static str, Value)> {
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

/// Hex, and the text too if that is all it is.
fn opaque(bytes: Option<&[u8]>) -> String {
    match bytes {
        None => "(absent)".to_owned(),
        Some([]) => "(empty)".to_owned(),
        Some(text) if text.iter().all(|byte| matches!(byte, b' '..=b'~')) => {
            format!("{} ({:?})", hex::encode(text), String::from_utf8_lossy(text))
        }
        Some(bytes) => hex::encode(bytes),
    }
}
