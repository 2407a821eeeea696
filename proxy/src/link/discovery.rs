//! Finds enclaves by name, since an enclave's CID changes each time that it starts.
//!
//! Each call of nitro-cli adds to a log that nothing rotates, so it is asked only when its folder
//! of sockets has changed. That has one socket for each enclave, from just after the enclave starts
//! to run until it has ended.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use vestibule_transport::SIMULATED_CID;

use crate::error::Error;
use crate::nitro_cli::{Enclave, NitroCli, SOCKETS_VARIABLE};
use crate::options::Options;

const PERIOD: Duration = Duration::from_millis(200);
/// After a failure, or while an enclave is not running, the pause before the next call doubles
/// from the first to the second.
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The source of the CIDs to serve.
pub(crate) struct Discovery<'a> {
    args: &'a Options,
    nitro_cli: NitroCli,
    /// The folder as it was before the last call, if it could be read.
    seen: Option<Snapshot>,
    /// When to ask again though the folder has not changed.
    retry_at: Option<Instant>,
    backoff: Duration,
}

impl<'a> Discovery<'a> {
    pub(crate) fn new(args: &'a Options) -> Self {
        let nitro_cli = NitroCli::new(args.nitro_cli.clone());
        Self { args, nitro_cli, seen: None, retry_at: None, backoff: MIN_BACKOFF }
    }

    /// The CIDs to serve at the start. A proxy that only forwards has none.
    pub(crate) async fn enclaves(&mut self) -> Result<BTreeSet<u32>, Error> {
        let args = self.args;
        if !args.enclave_name.is_empty() {
            if let Err(error) = Snapshot::of(&self.nitro_cli.sockets) {
                tracing::warn!(
                    "cannot watch {:?} ({error}), so new enclaves are found up to {MAX_BACKOFF:?} \
                     late: set {SOCKETS_VARIABLE} to nitro-cli's folder of sockets",
                    self.nitro_cli.sockets
                );
            }
            self.retry_at = Some(Instant::now());
            return self.next().await;
        }
        let mut cids = BTreeSet::from_iter(args.cid.iter().copied());
        if cids.is_empty() && args.forward.is_empty() {
            cids.insert(args.simulate.as_ref().map(|_| SIMULATED_CID).ok_or(Error::NoEnclave)?);
        }
        Ok(cids)
    }

    /// Keeps `cids` up to date, for ever. When a look-up fails, the last answer stands.
    pub(crate) async fn follow(&mut self, cids: &watch::Sender<BTreeSet<u32>>) -> Infallible {
        if self.args.enclave_name.is_empty() {
            std::future::pending::<()>().await;
        }
        let mut is_failing = false;
        loop {
            let found = self.next().await;
            match &found {
                Ok(found) if *found != *cids.borrow() => {
                    tracing::info!(cids = ?found, "the enclaves have changed");
                    cids.send_replace(found.clone());
                }
                Err(error) if !is_failing => tracing::warn!("{error}"),
                _ => {}
            }
            is_failing = found.is_err();
        }
    }

    /// Gives a call of nitro-cli that is under way some time to end, before the proxy exits.
    pub(crate) async fn finish(mut self) {
        self.nitro_cli.finish().await;
    }

    /// Waits for a reason to ask nitro-cli, and asks it.
    async fn next(&mut self) -> Result<BTreeSet<u32>, Error> {
        self.wait_until_due().await;
        let enclaves = self.nitro_cli.describe_enclaves().await;
        let all_run = enclaves.as_ref().is_ok_and(|all| all.iter().all(Enclave::is_running));
        let is_settled = all_run && self.seen.is_some();
        self.retry_at = (!is_settled).then(|| Instant::now() + self.backoff);
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);

        let mut cids = matching(&enclaves.map_err(Error::Discovery)?, &self.args.enclave_name);
        cids.extend(&self.args.cid);
        Ok(cids)
    }

    /// Returns once the folder has changed or a retry is due, and the folder has then held still.
    ///
    /// nitro-cli deletes a socket that is bound and not yet listening, which ends its enclave. So
    /// the moment at which a socket appears is the worst one to ask.
    async fn wait_until_due(&mut self) {
        let mut snapshot = Snapshot::of(&self.nitro_cli.sockets).ok();
        loop {
            sleep(PERIOD).await;
            let earlier =
                std::mem::replace(&mut snapshot, Snapshot::of(&self.nitro_cli.sockets).ok());
            if snapshot != earlier {
                continue;
            }
            if snapshot != self.seen {
                self.seen = snapshot;
                self.backoff = MIN_BACKOFF;
                return;
            }
            if self.retry_at.is_some_and(|time| time <= Instant::now()) {
                return;
            }
        }
    }
}

/// What a folder holds, and when that last changed.
#[derive(PartialEq)]
struct Snapshot {
    names: BTreeSet<OsString>,
    modified: SystemTime,
}

impl Snapshot {
    fn of(folder: &Path) -> io::Result<Self> {
        let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
        let names = names.collect::<io::Result<_>>()?;
        Ok(Self { names, modified: folder.metadata()?.modified()? })
    }
}

fn matching(enclaves: &[Enclave], patterns: &[String]) -> BTreeSet<u32> {
    let is_wanted = |name: &str| {
        patterns.iter().any(|pattern| {
            pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
        })
    };
    let running = enclaves.iter().filter(|enclave| enclave.is_running());
    running
        .filter(|enclave| enclave.enclave_name.as_deref().is_some_and(is_wanted))
        .map(|enclave| enclave.cid)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_enclaves_with_a_wanted_name_are_served() {
        let listing = br#"[
            {"EnclaveName": "api", "EnclaveCID": 16, "State": "RUNNING", "CPUIDs": [1, 3]},
            {"EnclaveName": "api-2", "EnclaveCID": 17, "State": "RUNNING"},
            {"EnclaveName": "api-3", "EnclaveCID": 18, "State": "TERMINATING"},
            {"EnclaveCID": 19, "State": "RUNNING"}
        ]"#;
        let enclaves: Vec<Enclave> = serde_json::from_slice(listing).unwrap();
        assert_eq!(matching(&enclaves, &["api".into()]), [16].into());
        assert_eq!(matching(&enclaves, &["api*".into()]), [16, 17].into());
    }
}
