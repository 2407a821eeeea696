//! The attested gateway: it serves only enclaves that prove which listed workload they run.
//!
//! The gateway file and the metrics call a workload a program. Without a gateway, every link is
//! admitted as the manifest's workload.

mod admission;
mod allowlist;
mod audit;
mod file;
mod workload;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::admission::Admission;
use self::allowlist::{Allowlist, Evidence, Unlisted};
pub(crate) use self::audit::{Audit, Subject, UNLISTED, Verdict};
pub(crate) use self::file::Source;
pub(crate) use self::workload::{Authorization, NOT_LISTED, Workload, revoked};
use crate::error::Error;

/// Documents are checked one at a time, which leaves the other cores to the workers.
const CONCURRENT_CHECKS: usize = 1;

#[derive(Debug)]
pub(crate) struct Gateway {
    source: Arc<Source>,
    allowlist: watch::Sender<Arc<Allowlist>>,
    /// The main runtime. On a worker's blocking threads, an enclave's slow look-ups could delay its
    /// own revocation.
    runtime: Handle,
    check_permits: Arc<Semaphore>,
}

impl Gateway {
    pub(crate) fn load(source: Source) -> Result<Self, Error> {
        Ok(Self {
            allowlist: watch::Sender::new(Arc::new(file::load(&source)?)),
            source: Arc::new(source),
            runtime: Handle::current(),
            check_permits: Arc::new(Semaphore::new(CONCURRENT_CHECKS)),
        })
    }

    /// An invalid file changes nothing.
    pub(crate) async fn reload(&self) {
        let source = self.source.clone();
        let load = move || file::load(&source).map_err(|error| error.to_string());
        let loaded = self.runtime.spawn_blocking(load).await;
        match loaded.unwrap_or_else(|panic| Err(panic.to_string())) {
            Ok(allowlist) => {
                self.allowlist.send_replace(Arc::new(allowlist));
                tracing::info!("reloaded the gateway file");
            }
            Err(error) => tracing::error!("{error}; the last good file stays in force"),
        }
    }

    /// Asks the current allowlist, on a thread where no client waits for the signatures' checks.
    async fn identify(&self, evidence: Arc<Evidence>) -> Result<Arc<Workload>, Unlisted> {
        let permit = self.check_permits.clone().acquire_owned().await;
        let allowlist = self.allowlist.borrow().clone();
        let identified = self.runtime.spawn_blocking(move || {
            let _permit = permit;
            allowlist.identify(&evidence)
        });
        identified.await.unwrap_or_else(|error| Err(Unlisted::Unchecked(error.to_string())))
    }
}
