//! The attested gateway: it serves only enclaves that prove which listed program they are.

mod file;
mod roster;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

pub(crate) use self::roster::{Evidence, Roster};
use crate::error::Error;

#[derive(Debug)]
pub(crate) struct Gateway {
    path: PathBuf,
    simulation: Option<PathBuf>,
    ports: Vec<u16>,
    roster: watch::Sender<Arc<Roster>>,
}

impl Gateway {
    pub(crate) fn load(
        path: PathBuf,
        simulation: Option<PathBuf>,
        ports: Vec<u16>,
    ) -> Result<Self, Error> {
        let roster =
            watch::Sender::new(Arc::new(file::load(&path, simulation.as_deref(), &ports)?));
        Ok(Self { path, simulation, ports, roster })
    }

    /// A file with a fault changes nothing.
    pub(crate) fn reload(&self) {
        match file::load(&self.path, self.simulation.as_deref(), &self.ports) {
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
