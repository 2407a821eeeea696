//! The app's own part of the fleet's state.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::Fleet;

const ENTRY: &str = "app";

/// Bytes that every enclave of the fleet has, and that no parent sees. Of two writes, the later wins.
///
/// ```no_run
/// # async fn example(app: axum::Router) -> Result<(), Box<dyn std::error::Error>> {
/// # let builder = enclave_runtime::builder();
/// let runtime = builder.boot()?;
/// let shared = runtime.shared_state().ok_or("the manifest has no sync block")?;
/// shared.joined().await;
/// if shared.is_creator() {
///     shared.set(b"a new secret".to_vec()).await?;
/// }
/// let secret = shared.next(None).await;
/// runtime.serve(app).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SharedState(pub(super) Arc<Fleet>);

/// Why the state was not written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// It has this many bytes.
    #[error("the state is {0} bytes, and the most is {max}", max = SharedState::MAX_LEN)]
    TooLarge(usize),
    /// The enclave has no state to write to.
    #[error("this enclave has neither got the fleet's state from a peer nor created it")]
    NotJoined,
}

impl SharedState {
    /// The most bytes that it can hold.
    pub const MAX_LEN: usize = 1024 * 1024;

    /// Waits until this enclave has got the fleet's state from a peer, or has created it.
    pub async fn joined(&self) {
        self.0.store.joined().await;
    }

    /// Whether this enclave created it, and so is the one to make the app's first secrets.
    pub fn is_creator(&self) -> bool {
        self.0.is_creator.load(Relaxed)
    }

    /// The latest bytes that have reached this enclave.
    pub fn get(&self) -> Option<Bytes> {
        self.0.store.get(ENTRY)
    }

    /// Waits for bytes other than those that the caller has `seen`.
    pub async fn next(&self, seen: Option<&[u8]>) -> Bytes {
        let mut changes = self.0.store.subscribe();
        loop {
            if let Some(state) = self.get().filter(|state| Some(&state[..]) != seen) {
                return state;
            }
            let _ = changes.changed().await;
        }
    }

    /// Replaces the bytes, and waits up to five seconds for the peers in reach to have them.
    ///
    /// A parent can cut this enclave off, so success does not prove that any peer has.
    pub async fn set(&self, state: impl Into<Bytes>) -> Result<(), StateError> {
        let state = state.into();
        if state.len() > Self::MAX_LEN {
            return Err(StateError::TooLarge(state.len()));
        }
        if !self.0.store.put(ENTRY, state) {
            return Err(StateError::NotJoined);
        }
        self.0.spread().await;
        Ok(())
    }
}

impl fmt::Debug for SharedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedState").finish_non_exhaustive()
    }
}
