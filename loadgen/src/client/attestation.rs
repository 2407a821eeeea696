//! Clients that ask `/attestation` for one document after another.
//!
//! Checking a signature takes about as long as the NSM takes to make one. Real clients each bring
//! a processor for that; here it would be taken from the measurement. So replies are kept while
//! the clock runs, and all are verified before the turn's figures are used.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use vestibule_attest::Verifier;
use vestibule_attest::client::{Mode, Peer};
use vestibule_transport::lock;

use super::Target;
use super::connection::{Connection, UnverifiedReply};
use crate::error::Error;
use crate::load::{self, Client, Failure, Plan, Tally};

/// A batch's replies arrive close together, so a repeated document is among this many replies.
const LOOKBACK: usize = 16;

pub(crate) struct AttestationClient {
    target: Arc<Target>,
    mode: Mode,
    /// The connection is not attested first, since it carries nothing but challenges.
    connection: Option<(Connection, Peer)>,
    replies: Arc<Mutex<Vec<UnverifiedReply>>>,
}

impl AttestationClient {
    /// Runs `plan`, which must be short: its replies stay in memory. One refusal fails it all.
    pub(crate) fn measure(
        plan: &Plan,
        target: &Target,
        mode: Mode,
        verifier: &Verifier,
    ) -> Result<Tally, Error> {
        let target = Arc::new(target.clone());
        let client = Self { target, mode, connection: None, replies: Arc::default() };
        let tally = load::run(plan, &client)?;
        lock(&client.replies)
            .iter()
            .try_for_each(|reply| reply.verify(verifier).map(drop))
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
impl Clone for AttestationClient {
    fn clone(&self) -> Self {
        let target = Arc::clone(&self.target);
        let replies = Arc::clone(&self.replies);
        Self { target, mode: self.mode, connection: None, replies }
    }
}

impl Client for AttestationClient {
    async fn prepare(&mut self) -> Result<(), Failure> {
        self.connection = Some(self.open().await?);
        Ok(())
    }

    async fn request(&mut self) -> Result<(), Failure> {
        let open = self.open().await?;
        let (connection, peer) = self.connection.insert(open);
        let keep = |document: &[u8]| shared(&lock(&self.replies), document);
        let reply = connection.challenge(peer, &self.target.url, self.mode, keep).await?;
        lock(&self.replies).push(reply);
        Ok(())
    }
}

/// A recent reply's copy of `document` if there is one, or else a new copy.
fn shared(replies: &[UnverifiedReply], document: &[u8]) -> Bytes {
    let mut recent = replies.iter().rev().take(LOOKBACK).map(UnverifiedReply::document);
    let known = recent.find(|known| **known == *document);
    known.map_or_else(|| Bytes::copy_from_slice(document), Bytes::clone)
}
