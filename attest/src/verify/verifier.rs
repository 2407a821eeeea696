//! The checks for each use of a document, in their order.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use super::cache::Cache;
use super::chain::Chain;
use super::verified::Signed;
use crate::format::cose::Envelope;
use crate::format::statement::{HTTPS, HTTPS_BATCH, LINK, SYNC};
use crate::format::{batch, binding};
use crate::{
    Assurance, Document, Nonce, Policy, Proof, Purpose, Refusal, Sha256, SyncTerms, TlsBinding,
    VerifiedDocument,
};

/// An enclave keeps a chain for hours, so this is about the size of the fleet that stays warm.
const CACHED_CHAINS: usize = 128;
/// A batch's replies arrive together, so only the last few matter.
const CACHED_BATCHES: usize = 64;

/// Checks documents against a [`Policy`], or against [any of several](Self::any_of).
///
/// Keep one and share it between threads. It caches the certificate chains and batch documents
/// whose signatures it has checked, which saves work and never changes an answer: dates, PCRs,
/// nonces and proofs are checked on every call.
#[derive(Debug)]
pub struct Verifier {
    /// There is at least one.
    policies: Vec<Policy>,
    chains: Cache<Vec<Vec<u8>>, Chain>,
    batches: Cache<Vec<u8>, Signed>,
    chains_checked: AtomicU64,
    documents_checked: AtomicU64,
}

/// How often a [`Verifier`] had to check signatures, for want of a cached result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// Certificate chains.
    pub chains: u64,
    /// Documents.
    pub documents: u64,
}

impl Verifier {
    /// Makes a verifier with an empty cache.
    pub fn new(policy: Policy) -> Self {
        Self::any_of(policy, [])
    }

    /// Makes a verifier that accepts what any one of the policies does, as in a rollout. Each
    /// keeps its own root and settings, so one policy's root never vouches for another's PCRs.
    ///
    /// ```no_run
    /// use vestibule_attest::{Policy, Verifier};
    ///
    /// let verifier = Verifier::any_of(Policy::from_file("v7.yaml")?, [Policy::from_file("v8.yaml")?]);
    /// # Ok::<(), vestibule_attest::PolicyFileError>(())
    /// ```
    pub fn any_of(first: Policy, others: impl IntoIterator<Item = Policy>) -> Self {
        Self {
            policies: [first].into_iter().chain(others).collect(),
            chains: Cache::new(CACHED_CHAINS),
            batches: Cache::new(CACHED_BATCHES),
            chains_checked: AtomicU64::new(0),
            documents_checked: AtomicU64::new(0),
        }
    }

    /// Checks that an accepted enclave made `document` for `nonce`, shortly before `now`.
    ///
    /// This does not say who delivered it. To trust a channel, also compare its key with the
    /// document's `public_key` or `user_data`, or use [`verify_connection`](Self::verify_connection).
    pub fn verify(
        &self,
        document: &[u8],
        nonce: &Nonce,
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        let signed = self.check_answer(document, nonce, now)?;
        Ok(VerifiedDocument { signed, assurance: Assurance::Fresh })
    }

    /// Checks a stored document at its own time, and its nonce if one is given.
    ///
    /// **This proves no freshness**: the enclave may have stopped years ago.
    pub fn verify_archived(
        &self,
        document: &[u8],
        nonce: Option<&[u8]>,
    ) -> Result<VerifiedDocument, Refusal> {
        let signed = Arc::new(self.check_signatures(document)?);
        self.any_policy(&signed, |policy| policy.check_pcrs(&signed.document))?;
        if let Some(nonce) = nonce {
            check_nonce(&signed.document, nonce)?;
        }
        Ok(VerifiedDocument { signed, assurance: Assurance::Archived })
    }

    /// Checks a plain reply from `/attestation`: as [`verify`](Self::verify), and that the enclave
    /// holds the key of the connection that `tls` describes.
    pub fn verify_connection(
        &self,
        document: &[u8],
        nonce: &Nonce,
        tls: &TlsBinding,
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        let signed = self.check_answer(document, nonce, now)?;
        match purpose(&signed.document)? {
            Purpose::Https { key } => check_binding("key", key, tls.key)?,
            other => {
                return Err(Refusal::Purpose { expected: HTTPS, actual: other.name() });
            }
        }
        Ok(VerifiedDocument { signed, assurance: Assurance::Connection })
    }

    /// Checks a batched reply from `/attestation`: that an accepted enclave, shortly before `now`,
    /// received `nonce` in the very TLS session that `tls` describes.
    pub fn verify_batched(
        &self,
        document: &[u8],
        proof: &Proof,
        nonce: &Nonce,
        tls: &TlsBinding,
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        let signed = match document.len() {
            // Refused before the cache copies it.
            len if len > Document::MAX_LEN => Arc::new(self.check_signatures(document)?),
            _ => self.batches.get_or_check(document, || self.check_signatures(document))?,
        };
        self.check_live(&signed, now)?;
        let (root, size) = match purpose(&signed.document)? {
            Purpose::HttpsBatch { root, size } => (root, size),
            other => {
                return Err(Refusal::Purpose { expected: HTTPS_BATCH, actual: other.name() });
            }
        };
        if proof.root(batch::leaf(nonce, Some(tls)), size) != Some(root) {
            return Err(Refusal::Proof { index: proof.index(), size, root });
        }
        Ok(VerifiedDocument { signed, assurance: Assurance::Connection })
    }

    /// Checks a nitriding enclave's document: as [`verify`](Self::verify), and that it names
    /// `certificate`, the DER certificate whose key signed the connection's handshake.
    pub fn verify_nitriding(
        &self,
        document: &[u8],
        nonce: &Nonce,
        certificate: &[u8],
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        let signed = self.check_answer(document, nonce, now)?;
        let attested = signed.document.user_data().and_then(binding::nitriding_certificate);
        check_binding("certificate", attested, Sha256::of(certificate))?;
        Ok(VerifiedDocument { signed, assurance: Assurance::Connection })
    }

    /// Checks the answer to a gateway's challenge: as [`verify`](Self::verify), and that it was
    /// made for a link, and not for a caller of the public endpoint.
    pub fn verify_link(
        &self,
        document: &[u8],
        nonce: &Nonce,
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        self.check_link(Arc::new(self.check_signatures(document)?), nonce, now)
    }

    /// What [`verify_link`](Self::verify_link) answers on each of `verifiers`, in their order.
    /// Those that trust the same roots share one check of the signatures.
    pub fn verify_link_with_each<'a>(
        verifiers: impl IntoIterator<Item = &'a Self>,
        document: &[u8],
        nonce: &Nonce,
        now: SystemTime,
    ) -> impl Iterator<Item = Result<VerifiedDocument, Refusal>> {
        let mut by_roots = HashMap::new();
        verifiers.into_iter().map(move |verifier| {
            let check = || verifier.check_signatures(document).map(Arc::new);
            let signed =
                by_roots.entry(Vec::from_iter(verifier.roots())).or_insert_with(check).clone()?;
            verifier.check_link(signed, nonce, now)
        })
    }

    /// Checks a peer's document in a key sync: as [`verify`](Self::verify), and that it was made
    /// for one. The caller must compare the terms with its own view of the exchange.
    pub fn verify_sync(
        &self,
        document: &[u8],
        nonce: &Nonce,
        now: SystemTime,
    ) -> Result<(VerifiedDocument, SyncTerms), Refusal> {
        let verified = self.verify(document, nonce, now)?;
        match verified.document().statement()?.map(|statement| statement.purpose) {
            Some(Purpose::Sync(terms)) => Ok((verified, terms)),
            other => Err(wrong_purpose(SYNC, other)),
        }
    }

    /// Checks that this verifier accepts the root and PCRs of a document that another has verified,
    /// as when policies change under open connections. Its age plays no part.
    pub fn recheck(&self, verified: &VerifiedDocument) -> Result<(), Refusal> {
        self.any_policy(&verified.signed, |policy| policy.check_pcrs(verified.document()))
    }

    /// The signatures checked so far.
    pub fn work(&self) -> Work {
        Work {
            chains: self.chains_checked.load(Ordering::Relaxed),
            documents: self.documents_checked.load(Ordering::Relaxed),
        }
    }

    fn check_answer(
        &self,
        document: &[u8],
        nonce: &Nonce,
        now: SystemTime,
    ) -> Result<Arc<Signed>, Refusal> {
        let signed = self.check_signatures(document)?;
        self.check_live(&signed, now)?;
        check_nonce(&signed.document, nonce.as_bytes())?;
        Ok(Arc::new(signed))
    }

    fn check_link(
        &self,
        signed: Arc<Signed>,
        nonce: &Nonce,
        now: SystemTime,
    ) -> Result<VerifiedDocument, Refusal> {
        self.check_live(&signed, now)?;
        check_nonce(&signed.document, nonce.as_bytes())?;
        match signed.document.statement()?.map(|statement| statement.purpose) {
            Some(Purpose::Link) => Ok(VerifiedDocument { signed, assurance: Assurance::Fresh }),
            other => Err(wrong_purpose(LINK, other)),
        }
    }

    fn check_live(&self, signed: &Signed, now: SystemTime) -> Result<(), Refusal> {
        self.any_policy(signed, |policy| {
            // Freshness goes first, so that a wrong clock is not reported as an expired certificate.
            policy.check_fresh(signed.document.timestamp(), now.into())?;
            signed.chain.check_valid_at(now.into(), policy.clock_skew)?;
            policy.check_pcrs(&signed.document)
        })
    }

    /// Passes if `check` does for a policy with the document's root. If none does, the refusal is
    /// that of the policy whose PCRs are nearest.
    fn any_policy(
        &self,
        signed: &Signed,
        check: impl Fn(&Policy) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let same_root = self.policies.iter().filter(|policy| policy.root == signed.root);
        let outcomes = same_root.map(|policy| (check(policy), policy));
        let best = outcomes.min_by_key(|(outcome, policy)| {
            outcome.is_err().then(|| policy.mismatches(&signed.document))
        });
        let other_root = Refusal::Root { expected: self.policies[0].root, actual: signed.root };
        best.map_or(Err(other_root), |(outcome, _)| outcome)
    }

    fn roots(&self) -> impl Iterator<Item = Sha256> {
        self.policies.iter().map(|policy| policy.root)
    }

    /// Of the policies, only the roots may matter here: verifiers with the same share the result.
    fn check_signatures(&self, bytes: &[u8]) -> Result<Signed, Refusal> {
        let envelope = Envelope::parse(bytes)?;
        let document = Document::from_payload(envelope.payload)?;
        let root = Sha256::of(document.chain().first().map_or(&[], Vec::as_slice));
        if !self.roots().any(|trusted| trusted == root) {
            return Err(Refusal::Root { expected: self.policies[0].root, actual: root });
        }
        let chain = self.chains.get_or_check(document.chain(), || {
            self.chains_checked.fetch_add(1, Ordering::Relaxed);
            Chain::verify(document.chain())
        })?;
        self.documents_checked.fetch_add(1, Ordering::Relaxed);
        if !envelope.is_signed_by(chain.leaf_key()) {
            return Err(Refusal::Signature);
        }
        chain.check_valid_at(document.timestamp(), Duration::ZERO)?;
        Ok(Signed { document, chain, root })
    }
}

impl From<Policy> for Verifier {
    fn from(policy: Policy) -> Self {
        Self::new(policy)
    }
}

fn check_nonce(document: &Document, expected: &[u8]) -> Result<(), Refusal> {
    match document.nonce() {
        Some(actual) if actual == expected => Ok(()),
        actual => {
            Err(Refusal::Nonce { expected: expected.to_vec(), actual: actual.map(<[u8]>::to_vec) })
        }
    }
}

fn purpose(document: &Document) -> Result<Purpose, Refusal> {
    Ok(document.statement()?.ok_or(Refusal::Unbound)?.purpose)
}

fn wrong_purpose(expected: &'static str, actual: Option<Purpose>) -> Refusal {
    Refusal::Purpose { expected, actual: actual.map_or("not stated", |purpose| purpose.name()) }
}

fn check_binding(
    what: &'static str,
    attested: Option<Sha256>,
    connection: Sha256,
) -> Result<(), Refusal> {
    match attested.ok_or(Refusal::Unbound)? {
        attested if attested == connection => Ok(()),
        attested => Err(Refusal::Binding { what, attested, connection }),
    }
}
