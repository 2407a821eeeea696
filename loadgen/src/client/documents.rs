//! Clients that ask `/attestation` for one document after another.
//!
//! Checking a signature takes about as long as the NSM takes to make one. Real clients each bring
//! a processor for that; here it would be taken from the measurement. So replies are kept while
//! the clock runs, and all are verified before the turn's figures are used.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use vestibule_attest::Verifier;
use vestibule_attest::client::{Mode, Peer};

use super::Target;
use super::connection::{Answer, Connection};
use crate::error::Error;
use crate::load::{self, Client, Failure, Plan, Tally};

/// A batch's replies arrive close together, so a repeated document is among this many answers.
const LOOKBACK: usize = 16;

pub(crate) struct Documents {
    target: Arc<Target>,
    mode: Mode,
    /// It is not attested first, since it carries nothing but challenges.
    connection: Option<(Connection, Peer)>,
    answers: Arc<Mutex<Vec<Answer>>>,
}

impl Documents {
    /// Runs `plan`, which must be short: its replies stay in memory. One refusal fails it all.
    pub(crate) fn measure(
        plan: &Plan,
        target: &Target,
        mode: Mode,
        verifier: &Verifier,
    ) -> Result<Tally, Error> {
        let target = Arc::new(target.clone());
        let client = Self { target, mode, connection: None, answers: Arc::default() };
        let tally = load::run(plan, &client)?;
        lock(&client.answers)
            .iter()
            .try_for_each(|answer| answer.verify(verifier).map(drop))
            .map_err(|refusal| Error::Failed(format!("a document was refused: {refusal}")))?;
        Ok(tally)
    }

    async fn open(&mut self) -> Result<(Connection, Peer), Failure> {
        if let Some((mut connection, peer)) = self.connection.take()
            && connection.is_usable().await
        {
            return Ok((connection, peer));
        }
        Box::pin(self.target.connect_unverified()).await
    }
}

/// A clone is another client, with no connection yet.
impl Clone for Documents {
    fn clone(&self) -> Self {
        let (target, answers) = (Arc::clone(&self.target), Arc::clone(&self.answers));
        Self { target, mode: self.mode, connection: None, answers }
    }
}

impl Client for Documents {
    async fn prepare(&mut self) -> Result<(), Failure> {
        self.connection = Some(self.open().await?);
        Ok(())
    }

    async fn request(&mut self) -> Result<(), Failure> {
        let open = self.open().await?;
        let (connection, peer) = self.connection.insert(open);
        let keep = |document: &[u8]| shared(&lock(&self.answers), document);
        let answer = connection.challenge(peer, &self.target.url, self.mode, keep).await?;
        lock(&self.answers).push(answer);
        Ok(())
    }
}

/// A recent answer's copy of `document` if there is one, or else a new copy.
fn shared(answers: &[Answer], document: &[u8]) -> Bytes {
    let mut recent = answers.iter().rev().take(LOOKBACK).map(Answer::document);
    let known = recent.find(|known| **known == *document);
    known.map_or_else(|| Bytes::copy_from_slice(document), Bytes::clone)
}

fn lock(answers: &Mutex<Vec<Answer>>) -> MutexGuard<'_, Vec<Answer>> {
    answers.lock().expect("no client panics while it stores an answer")
}
