//! Clients that ask `/attestation` for one document after another.
//!
//! Checking a signature takes about as long as the NSM takes to make one. Real clients each bring
//! a processor for that; here it would be taken from the measurement. So replies are kept while
//! the clock runs, and all are verified before the turn's figures are used.

use std::sync::{Arc, Mutex, MutexGuard};

use vestibule_attest::Verifier;

use super::Target;
use super::answer::{Answer, Kind};
use super::session::Session;
use crate::error::Error;
use crate::load::{self, Client, Failure, Plan, Tally};

/// A batch's replies arrive close together, so a repeated document is among this many answers.
const LOOKBACK: usize = 16;

#[derive(Clone)]
pub(crate) struct Documents {
    session: Session,
    kind: Kind,
    answers: Arc<Mutex<Vec<Answer>>>,
}

impl Documents {
    /// Runs `plan`, which must be short: its replies stay in memory. One refusal fails it all.
    ///
    /// The target need not attest its connections first: they carry nothing but challenges.
    pub(crate) fn measure(
        plan: &Plan,
        target: &Target,
        kind: Kind,
        verifier: &Verifier,
    ) -> Result<Tally, Error> {
        let session = Session::new(target.clone());
        let client = Self { session, kind, answers: Arc::default() };
        let tally = load::run(plan, || client.clone())?;
        lock(&client.answers)
            .iter()
            .try_for_each(|answer| answer.verify(verifier).map(drop))
            .map_err(|refusal| Error::Failed(format!("a document was refused: {refusal}")))?;
        Ok(tally)
    }
}

impl Client for Documents {
    async fn prepare(&mut self) -> Result<(), Failure> {
        self.session.open().await.map(drop)
    }

    async fn request(&mut self) -> Result<(), Failure> {
        let target = Arc::clone(&self.session.target);
        let keep = |document: &[u8]| shared(&lock(&self.answers), document);
        let answer =
            Answer::fetch(self.session.open().await?, &target.url, self.kind, keep).await?;
        lock(&self.answers).push(answer);
        Ok(())
    }
}

/// A recent answer's copy of `document` if there is one, or else a new copy.
fn shared(answers: &[Answer], document: &[u8]) -> Arc<[u8]> {
    let mut recent = answers.iter().rev().take(LOOKBACK).map(|answer| &answer.document);
    recent.find(|known| ***known == *document).map_or_else(|| document.into(), Arc::clone)
}

fn lock(answers: &Mutex<Vec<Answer>>) -> MutexGuard<'_, Vec<Answer>> {
    answers.lock().expect("no client panics while it stores an answer")
}
