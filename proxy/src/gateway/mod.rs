//! The attested gateway: it serves only enclaves that prove which listed program they are.

mod file;
mod roster;

use std::sync::Arc;

use tokio::sync::watch;

pub(crate) use self::file::Source;
pub(crate) use self::roster::{Evidence, Roster};
use crate::error::Error;

#[derive(Debug)]
pub(crate) struct Gateway {
    source: Source,
    roster: watch::Sender<Arc<Roster>>,
}

impl Gateway {
    pub(crate) fn load(source: Source) -> Result<Self, Error> {
        let roster = watch::Sender::new(Arc::new(file::load(&source)?));
        Ok(Self { source, roster })
    }

    /// A file with a fault changes nothing.
    pub(crate) fn reload(&self) {
        match file::load(&self.source) {
            Ok(roster) => {
                self.roster.send_replace(Arc::new(roster));
                tracing::info!("reloaded the gateway file");
            }
            Err(error) => tracing::error!("{error}; the last good file stays in force"),
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.subscribe()
    }
}
