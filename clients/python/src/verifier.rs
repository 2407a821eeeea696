//! Policies, and the check of a document by itself.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use vestibule_attest::json::{Report, find_document};
use vestibule_attest::{self as attest, Nonce, PolicyFileError, Verifier, danger};

use crate::error::{invalid, refused};

/// Which enclaves to accept.
#[pyclass(frozen, from_py_object, module = "vestibule")]
#[derive(Clone)]
pub(crate) struct Policy(attest::Policy);

#[pymethods]
impl Policy {
    /// Reads a policy in YAML, or a build's measurements as nitro-cli prints them.
    ///
    /// `allow_simulated` accepts a root of the policy's own, and `allow_debug` an enclave in debug
    /// mode. With either, a document proves nothing. `max_age` is in seconds.
    #[staticmethod]
    #[pyo3(signature = (path, *, allow_simulated = false, allow_debug = false, max_age = None))]
    fn from_file(
        path: PathBuf,
        allow_simulated: bool,
        allow_debug: bool,
        max_age: Option<f64>,
    ) -> PyResult<Self> {
        let read =
            if allow_simulated { danger::policy_from_file } else { attest::Policy::from_file };
        let policy = read(path).map_err(|error| match &error {
            PolicyFileError::Read { error: cause, .. } if let Some(code) = cause.raw_os_error() => {
                PyOSError::new_err((code, error.to_string()))
            }
            _ => invalid(error),
        });
        Self::with(policy?, allow_debug, max_age)
    }

    /// As `from_file`, for the file's text.
    #[staticmethod]
    #[pyo3(signature = (text, *, allow_simulated = false, allow_debug = false, max_age = None))]
    fn parse(
        text: &str,
        allow_simulated: bool,
        allow_debug: bool,
        max_age: Option<f64>,
    ) -> PyResult<Self> {
        let parse = if allow_simulated { danger::parse_policy } else { attest::Policy::parse };
        Self::with(parse(text).map_err(invalid)?, allow_debug, max_age)
    }
}

impl Policy {
    fn with(mut policy: attest::Policy, allow_debug: bool, max_age: Option<f64>) -> PyResult<Self> {
        if let Some(seconds) = max_age {
            policy = policy.with_max_age(Duration::try_from_secs_f64(seconds).map_err(invalid)?);
        }
        Ok(Self(if allow_debug { danger::allow_debug(policy) } else { policy }))
    }
}

pub(crate) fn any_of(policies: Vec<Policy>) -> PyResult<Verifier> {
    let mut policies = policies.into_iter().map(|policy| policy.0);
    let first = policies.next().ok_or_else(|| invalid("give at least one policy"))?;
    Ok(Verifier::any_of(first, policies))
}

/// Returns the report, in JSON.
#[pyfunction]
pub(crate) fn verify(
    python: Python<'_>,
    document: &[u8],
    policies: Vec<Policy>,
    nonce: Option<&[u8]>,
    archived: bool,
) -> PyResult<String> {
    python.detach(|| {
        let verifier = any_of(policies)?;
        let document = find_document(document).map_err(refused)?;
        let verified = match nonce {
            nonce if archived => verifier.verify_archived(&document, nonce),
            Some(nonce) => {
                let nonce = Nonce::new(nonce.to_vec()).map_err(invalid)?;
                verifier.verify(&document, &nonce, SystemTime::now())
            }
            None => {
                return Err(invalid(
                    "only a nonce shows that a document is fresh: give the one that you sent as \
                     nonce=, or check a stored document with archived=True",
                ));
            }
        };
        Ok(Report::Verified(&verified.map_err(refused)?, None).json().to_string())
    })
}
