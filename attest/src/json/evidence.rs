//! The values behind a refusal.

use serde_json::{Value, json};

use crate::Refusal;

/// What a refusal's message says, as an object for programs. Bytes are in hex, and times in RFC 3339.
///
/// ```
/// use vestibule_attest::{Refusal, json::evidence};
///
/// assert_eq!(evidence(&Refusal::Ingress { wanted: 443, actual: 8443 })["actual"], 8443);
/// ```
pub fn evidence(refusal: &Refusal) -> Value {
    let bytes = |value: &Option<Vec<u8>>| value.as_ref().map(hex::encode);
    match refusal {
        Refusal::Malformed(problem) => json!({ "problem": problem.to_string() }),
        Refusal::Root { expected, actual } => {
            json!({ "expected": expected.to_string(), "actual": actual.to_string() })
        }
        Refusal::Certificate { position, subject, fault } => {
            json!({ "position": position, "subject": subject, "problem": fault.to_string() })
        }
        Refusal::Validity { position, certificate, time } => json!({
            "position": position,
            "subject": certificate.subject,
            "not_before": certificate.not_before.to_string(),
            "not_after": certificate.not_after.to_string(),
            "time": time.to_string(),
        }),
        Refusal::Stale { made, now } | Refusal::Future { made, now } => {
            json!({ "made": made.to_string(), "now": now.to_string() })
        }
        Refusal::Pcr { index, expected, actual, .. } => {
            json!({ "index": index, "expected": hex::encode(expected), "actual": bytes(actual) })
        }
        Refusal::Settings { actual } => json!({ "actual": bytes(actual) }),
        Refusal::Nonce { expected, actual } => {
            json!({ "expected": hex::encode(expected), "actual": bytes(actual) })
        }
        Refusal::Purpose { expected, actual } => json!({ "expected": expected, "actual": actual }),
        Refusal::Binding { attested, connection, .. } => {
            json!({ "expected": connection.to_string(), "actual": attested.to_string() })
        }
        Refusal::Proof { index, size, root } => {
            json!({ "index": index, "size": size, "root": root.to_string() })
        }
        Refusal::Ingress { wanted, actual } => json!({ "expected": wanted, "actual": actual }),
        Refusal::Signature | Refusal::Debug | Refusal::Unbound => json!({}),
    }
}
