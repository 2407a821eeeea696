//! A document, laid out for people.

use super::failure::Failure;
use super::output::{self, printable};
use crate::format::settings::MARKER_PCR;
use crate::json::Report;
use crate::json::report::{assurance, fields};
use crate::stream::Ingress;

impl Report<'_> {
    pub(super) fn print(&self, json: bool) -> Result<(), Failure> {
        match json {
            true => output::json(&self.json()),
            false => output::bytes(self.text().as_bytes()),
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
