//! Policies, and the check of a document by itself.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use vestibule_attest::json::{Report, find_document};
use vestibule_attest::{self as attest, Nonce, Policy, danger};
use wasm_bindgen::prelude::wasm_bindgen;

use crate::error::{failed, refused};

#[wasm_bindgen]
#[derive(Debug)]
pub struct Verifier(pub(crate) attest::Verifier);

#[wasm_bindgen]
impl Verifier {
    #[wasm_bindgen(constructor)]
    pub fn new(
        policies: Vec<String>,
        allow_simulated: bool,
        allow_debug: bool,
        max_age_ms: Option<f64>,
    ) -> Result<Self, String> {
        let parse = if allow_simulated { danger::parse_policy } else { Policy::parse };
        let max_age = max_age_ms.map(duration).transpose()?;
        let read = |text: String| {
            let policy = max_age.into_iter().fold(parse(&text)?, Policy::with_max_age);
            Ok(if allow_debug { danger::allow_debug(policy) } else { policy })
        };
        let policies: Result<Vec<_>, attest::PolicyError> =
            policies.into_iter().map(read).collect();
        let mut policies = policies.map_err(failed)?.into_iter();
        let first = policies.next().ok_or_else(|| failed("give at least one policy"))?;
        Ok(Self(attest::Verifier::any_of(first, policies)))
    }

    /// Returns the report, in JSON.
    pub fn verify(
        &self,
        document: &[u8],
        nonce: Option<Vec<u8>>,
        archived: bool,
        now_ms: f64,
    ) -> Result<String, String> {
        let document = find_document(document).map_err(refused)?;
        let verified = match nonce {
            nonce if archived => self.0.verify_archived(&document, nonce.as_deref()),
            Some(nonce) => {
                self.0.verify(&document, &Nonce::new(nonce).map_err(failed)?, time(now_ms)?)
            }
            None => {
                return Err(failed(
                    "only a nonce shows that a document is fresh: give the one that you sent as \
                     `nonce`, or check a stored document with `archived: true`",
                ));
            }
        };
        Ok(Report::Verified(&verified.map_err(refused)?, None).json().to_string())
    }
}

pub(crate) fn time(unix_ms: f64) -> Result<SystemTime, String> {
    Ok(UNIX_EPOCH + duration(unix_ms)?)
}

fn duration(ms: f64) -> Result<Duration, String> {
    Duration::try_from_secs_f64(ms / 1000.0).map_err(failed)
}
