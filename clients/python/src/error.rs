//! Rust's errors, as the exceptions of `vestibule._errors`.

use pyo3::import_exception;
use pyo3::prelude::*;
use vestibule_attest::json::evidence;
use vestibule_attest::session;

import_exception!(vestibule._errors, Error);
import_exception!(vestibule._errors, Refusal);

pub(crate) fn refused(refusal: impl Into<vestibule_attest::Refusal>) -> PyErr {
    let refusal = refusal.into();
    Refusal::new_err((refusal.to_string(), refusal.rule(), evidence(&refusal).to_string()))
}

pub(crate) fn failed(error: session::Error) -> PyErr {
    match error {
        session::Error::Refused(refusal) => refused(refusal),
        other => Error::new_err(other.to_string()),
    }
}

pub(crate) fn invalid(cause: impl ToString) -> PyErr {
    pyo3::exceptions::PyValueError::new_err(cause.to_string())
}
