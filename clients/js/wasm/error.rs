//! A failure is thrown as a text of JSON, of which `errors.ts` makes an `Error`.

use serde_json::json;
use vestibule_attest::json::evidence;
use vestibule_attest::{Refusal, session};

pub(crate) fn refused(refusal: impl Into<Refusal>) -> String {
    let refusal = refusal.into();
    let (message, rule) = (refusal.to_string(), refusal.rule());
    json!({ "message": message, "rule": rule, "evidence": evidence(&refusal) }).to_string()
}

pub(crate) fn failed(cause: impl ToString) -> String {
    json!({ "message": cause.to_string() }).to_string()
}

pub(crate) fn of_session(error: session::Error) -> String {
    match error {
        session::Error::Refused(refusal) => refused(refusal),
        other => failed(other),
    }
}
