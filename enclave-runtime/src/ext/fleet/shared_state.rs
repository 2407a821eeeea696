//! The app's own part of the fleet's state.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use vestibule_transport::lock;

use super::Fleet;
use super::ledger::{Register, Tag};
use super::store::{StateError, Store};
use crate::logs;

/// Bytes that every enclave of the fleet has, and that no parent sees.
///
/// A write replaces a peer's bytes only if it descends from them. Otherwise each enclave keeps its
/// own, until the app [settles](Self::settle) the conflict. A parent can still keep its enclave on
/// old bytes, so they are unfit for balances, counters, one-time tokens, revocations and locks.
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
pub struct SharedState {
    fleet: Arc<Fleet>,
    /// The version that this handle last read or wrote. A clone starts with none.
    last_seen: Mutex<Option<Tag>>,
}

/// What an enclave had at one moment. A write that is made from it descends from just that.
#[derive(Clone)]
pub struct Snapshot {
    /// This enclave's own bytes, if it has any.
    pub state: Option<Bytes>,
    /// Other bytes, written without knowledge of those. There are three at most.
    pub conflicts: Vec<Bytes>,
    pub(crate) own_tag: Tag,
    pub(crate) full_tag: Tag,
}

/// How far a write has got. This enclave has it in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// Another enclave has attested that it has the write, if only as a conflict. Until one has
    /// it, the write ends with this enclave.
    pub on_peer: bool,
    /// How many conflicts this enclave now knows of. Their enclaves do not serve the write.
    pub conflicts: usize,
}

impl SharedState {
    /// The most bytes that it can hold.
    pub const MAX_LEN: usize = Register::MAX_LEN;

    pub(super) fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, last_seen: Mutex::default() }
    }

    /// Waits until this enclave has got the fleet's state from a peer, or has created it.
    pub async fn joined(&self) {
        self.fleet.store.joined().await;
    }

    /// Whether this enclave created it, and so is the one to make the app's first secrets.
    pub fn is_creator(&self) -> bool {
        self.fleet.is_creator.load(Relaxed)
    }

    /// This enclave's bytes.
    pub fn get(&self) -> Option<Bytes> {
        self.read_app().value().cloned()
    }

    /// Waits for bytes other than those that the caller has `seen`.
    pub async fn next(&self, seen: Option<&[u8]>) -> Bytes {
        let is_new = |app: &Register| app.value().is_some_and(|state| Some(&state[..]) != seen);
        self.read_when(is_new).await.state.unwrap_or_default()
    }

    /// This enclave's bytes and their conflicts, to make a write from.
    pub fn read(&self) -> Snapshot {
        Snapshot::of(&self.read_app())
    }

    /// Waits for a snapshot that has conflicts.
    pub async fn conflict(&self) -> Snapshot {
        self.read_when(|app| !app.conflicts().is_empty()).await
    }

    /// Replaces the bytes that this handle last read or wrote, or fails with
    /// [`StateError::Changed`] if they have changed since. Conflicts stay.
    ///
    /// A clone that has seen no bytes goes by the last that any handle saw. So a task that reads
    /// and then writes needs a clone of its own, or [`replace`](Self::replace).
    ///
    /// Every write waits up to five seconds for the peers in reach to have it.
    pub async fn set(&self, state: impl Into<Bytes>) -> Result<Written, StateError> {
        self.write(None, state.into()).await
    }

    /// Replaces the bytes that were `read`, unless they have changed since. Conflicts stay.
    ///
    /// ```no_run
    /// # use enclave_runtime::{SharedState, StateError, Written};
    /// async fn append(shared: &SharedState, line: &[u8]) -> Result<Written, StateError> {
    ///     loop {
    ///         let read = shared.read();
    ///         let state = [read.state.as_deref().unwrap_or_default(), line].concat();
    ///         match shared.replace(&read, state).await {
    ///             Err(StateError::Changed) => continue,
    ///             outcome => return outcome,
    ///         }
    ///     }
    /// }
    /// ```
    pub async fn replace(
        &self,
        read: &Snapshot,
        state: impl Into<Bytes>,
    ) -> Result<Written, StateError> {
        self.write(Some(read.own_tag), state.into()).await
    }

    /// Replaces the bytes that were `read` and all their conflicts, unless any has changed since.
    ///
    /// Either side may be the outdated one, so make `state` from all of them. If several enclaves
    /// may settle at once, they must arrive at the same bytes, or those are a new conflict.
    ///
    /// ```no_run
    /// # use enclave_runtime::SharedState;
    /// # fn union<'a>(_: impl Iterator<Item = &'a bytes::Bytes>) -> Vec<u8> { Vec::new() }
    /// # async fn example(shared: SharedState) {
    /// loop {
    ///     let read = shared.conflict().await;
    ///     let merged = union(read.state.iter().chain(&read.conflicts));
    ///     if let Err(error) = shared.settle(&read, merged).await {
    ///         eprintln!("{error}");
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn settle(
        &self,
        read: &Snapshot,
        state: impl Into<Bytes>,
    ) -> Result<Written, StateError> {
        self.write(Some(read.full_tag), state.into()).await
    }

    pub(crate) async fn write(
        &self,
        read: Option<Tag>,
        state: Bytes,
    ) -> Result<Written, StateError> {
        if state.len() > Self::MAX_LEN {
            return Err(StateError::TooLarge(state.len()));
        }
        let store = &self.fleet.store;
        let write = {
            let mut last_seen = lock(&self.last_seen);
            let written = store.write_app(read.or(*last_seen), state);
            written.inspect(|&write| *last_seen = Some(Register::tag_of(write)))?
        };
        self.fleet.propagate().await;
        let conflicts = store.peek_app().conflicts().len();
        Ok(Written { on_peer: store.is_on_peer(write), conflicts })
    }

    fn read_app(&self) -> Register {
        let mut last_seen = lock(&self.last_seen);
        let app = self.fleet.store.read_app();
        *last_seen = Some(app.own_tag());
        app
    }

    async fn read_when(&self, is_wanted: impl Fn(&Register) -> bool) -> Snapshot {
        let mut changes = self.fleet.store.subscribe();
        loop {
            // What the app only waits through, it has not read.
            if is_wanted(&self.fleet.store.peek_app()) {
                let app = self.read_app();
                if is_wanted(&app) {
                    return Snapshot::of(&app);
                }
            }
            let _ = changes.changed().await;
        }
    }
}

/// Tells the operator when a conflict begins and when it ends. Runs for ever.
pub(super) async fn report_conflicts(store: &Store) {
    let mut changes = store.subscribe();
    let mut had_conflict = false;
    loop {
        let has_conflict = !store.peek_app().conflicts().is_empty();
        if has_conflict != had_conflict {
            logs::announce(match has_conflict {
                true => {
                    "key sync: the app's state has a conflict: enclaves wrote it without having \
                     seen each other's writes, and each keeps its own until the app settles them"
                }
                false => "key sync: the conflict in the app's state is settled",
            });
        }
        had_conflict = has_conflict;
        let _ = changes.changed().await;
    }
}

impl Snapshot {
    fn of(app: &Register) -> Self {
        Self {
            state: app.value().cloned(),
            conflicts: app.conflicts(),
            own_tag: app.own_tag(),
            full_tag: app.full_tag(),
        }
    }
}

impl Clone for SharedState {
    fn clone(&self) -> Self {
        Self::new(self.fleet.clone())
    }
}

impl fmt::Debug for SharedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedState").finish_non_exhaustive()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("conflicts", &self.conflicts.len()).finish_non_exhaustive()
    }
}
