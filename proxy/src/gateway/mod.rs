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

use tokio::sync::watch;

pub(crate) use self::admission::Admission;
use self::allowlist::Allowlist;
pub(crate) use self::audit::{Audit, Subject, UNLISTED, Verdict};
pub(crate) use self::file::Source;
pub(crate) use self::workload::{Authorization, NOT_LISTED, Workload, revoked};
use crate::error::Error;

#[derive(Debug)]
pub(crate) struct Gateway {
    source: Source,
    allowlist: watch::Sender<Arc<Allowlist>>,
}

impl Gateway {
    pub(crate) fn load(source: Source) -> Result<Self, Error> {
        let allowlist = watch::Sender::new(Arc::new(file::load(&source)?));
        Ok(Self { source, allowlist })
    }

    /// An invalid file changes nothing.
    pub(crate) fn reload(&self) {
        match file::load(&self.source) {
            Ok(allowlist) => {
                self.allowlist.send_replace(Arc::new(allowlist));
                tracing::info!("reloaded the gateway file");
            }
            Err(error) => tracing::error!("{error}; the last good file stays in force"),
        }
    }
}
