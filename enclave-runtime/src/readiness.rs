//! The app's switch for whether it wants clients.

use tokio::sync::watch;

/// A switch for the proxy's `/readyz`. While it is off, the proxy sends this enclave no new client.
///
/// Clones share the switch. The default is on.
///
/// ```
/// let readiness = enclave_runtime::Readiness::new(false);
/// let builder = enclave_runtime::builder().readiness(readiness.clone());
/// // Later, once the caches are warm:
/// readiness.set(true);
/// ```
#[derive(Clone, Debug)]
pub struct Readiness(pub(crate) watch::Sender<bool>);

impl Readiness {
    /// A switch in the given position.
    pub fn new(ready: bool) -> Self {
        Self(watch::Sender::new(ready))
    }

    /// Moves the switch. The proxy hears of it at once.
    pub fn set(&self, ready: bool) {
        self.0.send_if_modified(|was| std::mem::replace(was, ready) != ready);
    }

    /// The switch's position.
    pub fn get(&self) -> bool {
        *self.0.borrow()
    }
}

impl Default for Readiness {
    fn default() -> Self {
        Self::new(true)
    }
}
