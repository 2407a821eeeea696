//! The one thread that calls the NSM, which blocks and serves one call at a time.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{fmt, thread};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::Error;
use super::fair_queue::{Call, FairQueue, Full};
use crate::format::batch::Tree;
use crate::nsm::{self, Nsm, Request};
use crate::{Nonce, Proof, Purpose, Sha256, Statement};

/// The handle to the thread. Dropping it ends the thread.
pub(super) struct Signer(Arc<Shared>);

struct Shared {
    claim: Mutex<Option<Vec<u8>>>,
    has_settings: bool,
    state: Mutex<State>,
    wake: Condvar,
}

struct State {
    /// `None` once either side has gone.
    queue: Option<FairQueue<Job, Leaf>>,
    /// Whether the thread waits to be woken. Under load it never does, which saves each request
    /// a system call.
    idle: bool,
}

type Reply<T> = oneshot::Sender<Result<T, Arc<nsm::Error>>>;

struct Job {
    request: Request,
    reply: Reply<Bytes>,
}

struct Leaf {
    hash: Sha256,
    /// Gets the batch and this leaf's index in it.
    reply: Reply<(Arc<Batch>, u32)>,
}

struct Batch {
    document: Bytes,
    tree: Tree,
}

impl Signer {
    pub(super) fn start(nsm: Nsm) -> Result<Self, Error> {
        let state = Mutex::new(State { queue: Some(FairQueue::new()), idle: false });
        let shared = Arc::new(Shared::new(state, nsm.has_settings()));
        let worker = Worker { nsm, shared: Arc::clone(&shared) };
        let thread = thread::Builder::new().name("nsm".to_owned());
        thread.spawn(|| worker.run()).map_err(Error::Thread)?;
        Ok(Self(shared))
    }

    pub(super) fn set_claim(&self, claim: Vec<u8>) {
        *self.0.claim() = Some(claim);
    }

    pub(super) fn queued(&self) -> usize {
        self.0.state().queue.as_ref().map_or(0, FairQueue::len)
    }

    pub(super) async fn sign_own(&self, request: Request) -> Result<Bytes, Error> {
        self.submit(|queue, reply| queue.push_own(Job { request, reply })).await
    }

    pub(super) fn request(&self, purpose: Purpose, nonce: &Nonce) -> Request {
        self.0.request(purpose, Some(nonce))
    }

    /// For an outside caller.
    pub(super) async fn sign_public(&self, request: Request) -> Result<Bytes, Error> {
        self.submit(|queue, reply| queue.push_plain(Job { request, reply })).await
    }

    pub(super) async fn sign_leaf(&self, hash: Sha256) -> Result<(Bytes, Proof), Error> {
        let (batch, index) =
            self.submit(|queue, reply| queue.push_leaf(Leaf { hash, reply })).await?;
        // Each caller builds its own proof, so that the NSM's thread can go straight back to work.
        Ok((batch.document.clone(), batch.tree.proof(index)))
    }

    async fn submit<T>(
        &self,
        push: impl FnOnce(&mut FairQueue<Job, Leaf>, Reply<T>) -> Result<(), Full>,
    ) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        let was_idle = {
            let mut state = self.0.state();
            push(state.queue.as_mut().ok_or(Error::Stopped)?, reply).map_err(|Full| Error::Busy)?;
            std::mem::take(&mut state.idle)
        };
        if was_idle {
            self.0.wake.notify_one();
        }
        outcome.await.map_err(|_| Error::Stopped)?.map_err(Error::Nsm)
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").field("claim", &self.0.claim).finish_non_exhaustive()
    }
}

impl Shared {
    fn new(state: Mutex<State>, has_settings: bool) -> Self {
        Self { claim: Mutex::default(), has_settings, state, wake: Condvar::new() }
    }

    fn claim(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.claim.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close(&self) {
        self.state().queue = None;
        self.wake.notify_one();
    }

    fn next_call(&self) -> Option<Call<Job, Leaf>> {
        let mut state = self.state();
        loop {
            if let Some(call) = state.queue.as_mut()?.pop() {
                return Some(call);
            }
            state.idle = true;
            state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn request(&self, purpose: Purpose, nonce: Option<&Nonce>) -> Request {
        let statement =
            Statement { purpose, claim: self.claim().clone(), has_settings: self.has_settings };
        Request {
            nonce: nonce.map(|nonce| nonce.as_bytes().to_vec()),
            user_data: Some(statement.encode()),
            public_key: None,
        }
    }
}

struct Worker {
    nsm: Nsm,
    shared: Arc<Shared>,
}

impl Worker {
    fn run(mut self) {
        while let Some(call) = self.shared.next_call() {
            match call {
                // A caller that has hung up costs the device nothing.
                Call::Single(job) if job.reply.is_closed() => {}
                Call::Single(job) => drop(job.reply.send(self.attest(job.request))),
                Call::Batch(leaves) => self.sign_batch(leaves),
            }
        }
    }

    fn sign_batch(&mut self, mut leaves: Vec<Leaf>) {
        leaves.retain(|leaf| !leaf.reply.is_closed());
        let Some(tree) = Tree::new(leaves.iter().map(|leaf| leaf.hash).collect()) else {
            return;
        };
        // The root stays out of `nonce`, where a verifier that ignores purposes might trust it.
        let purpose = Purpose::HttpsBatch { root: tree.root, size: tree.size };
        let batch = self
            .attest(self.shared.request(purpose, None))
            .map(|document| Arc::new(Batch { document, tree }));
        for (index, leaf) in (0..).zip(leaves) {
            drop(leaf.reply.send(batch.clone().map(|batch| (batch, index))));
        }
    }

    fn attest(&mut self, request: Request) -> Result<Bytes, Arc<nsm::Error>> {
        self.nsm.attest(request).map(Bytes::from).map_err(|error| {
            tracing::error!(%error, "attestation failed");
            Arc::new(error)
        })
    }
}

/// After a panic, callers get an error rather than an endless wait.
impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::{Endpoint, Session};
    use crate::stream::{Ingress, Protocol};

    #[tokio::test]
    async fn a_stream_that_finds_the_queue_full_is_told_so_and_ends() {
        let mut queue = FairQueue::new();
        let leaf = || Leaf { hash: Sha256([0; 32]), reply: oneshot::channel().0 };
        while queue.push_leaf(leaf()).is_ok() {}
        let state = Mutex::new(State { queue: Some(queue), idle: false });
        let signer = Signer(Arc::new(Shared::new(state, false)));
        let endpoint = Endpoint { signer: Arc::new(signer) };

        let mut stream = tokio::io::join(&b"\0\x07\0\0\x10sixteen bytes..."[..], Vec::new());
        let ingress = Ingress { port: 7, protocol: Protocol::Http, needs_certificate: false };
        let goes_on =
            endpoint.accept_stream(&mut stream, &Session::plain(), ingress, |_| true).await;
        assert!(!goes_on.unwrap());
        assert_eq!(stream.into_inner().1, [1, 0, 7, 0, 0, 0, 0, 0, 0]);
    }
}
