//! Which program a document shows. Nothing here does I/O.

use std::sync::Arc;
use std::time::SystemTime;

use vestibule_attest::{Nonce, Refusal, Verifier, extended_pcr};

use crate::program::Program;

const INSTANCE_PCR: u8 = 4;

#[derive(Debug)]
pub(crate) struct Roster {
    pub(super) instance: String,
    /// The first that accepts a document is the one.
    pub(super) programs: Vec<(Verifier, Arc<Program>)>,
}

/// An enclave's answer to a challenge on one link. It holds for as long as that link does.
#[derive(Debug)]
pub(crate) struct Evidence {
    pub(crate) document: Vec<u8>,
    pub(crate) nonce: Nonce,
    pub(crate) received: SystemTime,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unlisted {
    #[error("the gateway file lists no program")]
    Empty,
    #[error(transparent)]
    Refused(Box<Refusal>),
    #[error("it runs `{program}`, but its PCR4 is not that of the instance {instance}")]
    Elsewhere { program: String, instance: String },
}

impl Roster {
    pub(crate) fn identify(&self, evidence: &Evidence) -> Result<Arc<Program>, Unlisted> {
        let mut reason = Unlisted::Empty;
        for (verifier, program) in &self.programs {
            match verifier.verify_link(&evidence.document, &evidence.nonce, evidence.received) {
                Ok(verified) => {
                    let here = extended_pcr(self.instance.as_bytes());
                    if verified.document().pcr(INSTANCE_PCR) == Some(&here) {
                        return Ok(program.clone());
                    }
                    let (program, instance) = (program.name.clone(), self.instance.clone());
                    return Err(Unlisted::Elsewhere { program, instance });
                }
                // Any other rule says more than that it is not this program.
                Err(Refusal::Pcr { .. }) if !matches!(reason, Unlisted::Empty) => {}
                Err(refusal) => reason = Unlisted::Refused(refusal.into()),
            }
        }
        Err(reason)
    }
}
