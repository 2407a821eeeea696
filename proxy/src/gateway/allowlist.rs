//! Which workload a document shows. Nothing here does I/O.

use std::sync::Arc;
use std::time::SystemTime;

use vestibule_attest::{Nonce, Refusal, Verifier, extended_pcr};

use super::workload::Workload;

const INSTANCE_PCR: u8 = 4;

#[derive(Debug)]
pub(super) struct Allowlist {
    pub(super) instance: String,
    /// The first verifier that accepts a document decides.
    pub(super) workloads: Vec<(Verifier, Arc<Workload>)>,
}

/// An enclave's answer to a challenge on one link. It holds for as long as that link does.
#[derive(Debug)]
pub(super) struct Evidence {
    pub(super) document: Vec<u8>,
    pub(super) nonce: Nonce,
    pub(super) received: SystemTime,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unlisted {
    #[error("the gateway file lists no program")]
    Empty,
    #[error(transparent)]
    Refused(Box<Refusal>),
    #[error("the enclave runs `{workload}`, but its PCR4 is not that of the instance {instance}")]
    OtherInstance { workload: String, instance: String },
    #[error("the proxy could not check the document: {0}")]
    Unchecked(String),
}

impl Allowlist {
    pub(super) fn identify(&self, evidence: &Evidence) -> Result<Arc<Workload>, Unlisted> {
        let mut reason = Unlisted::Empty;
        let Evidence { document, nonce, received } = evidence;
        let verifiers = self.workloads.iter().map(|(verifier, _)| verifier);
        let answers = Verifier::verify_link_with_each(verifiers, document, nonce, *received);
        for (answer, (_, workload)) in answers.zip(&self.workloads) {
            match answer {
                Ok(verified) => {
                    let here = extended_pcr(self.instance.as_bytes());
                    if verified.document().pcr(INSTANCE_PCR) == Some(&here) {
                        return Ok(workload.clone());
                    }
                    let workload = workload.name.clone();
                    let instance = self.instance.clone();
                    return Err(Unlisted::OtherInstance { workload, instance });
                }
                // Any other refusal tells the operator more than a PCR mismatch does.
                Err(Refusal::Pcr { .. }) if !matches!(reason, Unlisted::Empty) => {}
                Err(refusal) => reason = Unlisted::Refused(refusal.into()),
            }
        }
        Err(reason)
    }
}
