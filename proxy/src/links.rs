//! One worker's links: keeping them open, and choosing one for each client.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use vestibule_transport::link::{self, Config, Driver, Link, OpenError, Role, Stream};
use vestibule_transport::{Address, Network};

/// How long a new client waits for a link, which bridges a quick restart of the enclave.
const LINK_WAIT: Duration = Duration::from_secs(3);

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// One VSOCK connection does not fill the device.
const FEWEST_LINKS: u16 = 2;

/// The enclave's word on how many workers it has is believed up to here.
const MOST_LINKS: u16 = 256;

#[derive(Debug, Default)]
pub(crate) struct Links {
    open: Mutex<Vec<Link>>,
    added: Notify,
}

impl Links {
    /// Opens a stream on the least loaded link.
    pub(crate) async fn open(&self, opening: &[u8]) -> Result<Stream, OpenError> {
        match self.try_open(opening) {
            Err(OpenError::Closed) => {
                let wait = Box::pin(timeout(LINK_WAIT, self.open_when_linked(opening)));
                wait.await.unwrap_or(Err(OpenError::Closed))
            }
            outcome => outcome,
        }
    }

    async fn open_when_linked(&self, opening: &[u8]) -> Result<Stream, OpenError> {
        loop {
            let added = pin!(self.added.notified());
            match self.try_open(opening) {
                Err(OpenError::Closed) => added.await,
                outcome => return outcome,
            }
        }
    }

    fn try_open(&self, opening: &[u8]) -> Result<Stream, OpenError> {
        let links = self.usable();
        links.iter().min_by_key(|link| link.stream_count()).ok_or(OpenError::Closed)?.open(opening)
    }

    /// How many links take new streams.
    pub(crate) fn count(&self) -> usize {
        self.usable().len()
    }

    fn usable(&self) -> MutexGuard<'_, Vec<Link>> {
        let mut links = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        links.retain(Link::takes_streams);
        links
    }

    /// Keeps this worker's share of links to one enclave open, for ever.
    pub(crate) async fn keep(&self, network: &Network, enclave: &Address, config: &Config) {
        let mut open = JoinSet::new();
        let mut wanted = 1;
        let mut last_failure = None;
        loop {
            while open.try_join_next().is_some() {}
            if open.len() >= wanted {
                open.join_next().await;
                continue;
            }
            match dial(network, enclave, config).await {
                Ok((link, driver)) => {
                    if open.is_empty() {
                        tracing::info!(%enclave, "linked");
                    }
                    last_failure = None;
                    wanted = share_of_links(link.peer_workers(), config.workers);
                    tokio::spawn(drive(driver, enclave.clone()));
                    self.usable().push(link.clone());
                    self.added.notify_waiters();
                    open.spawn(async move {
                        // An enclave that drops each link at once must not make us spin.
                        tokio::join!(link.retiring(), sleep(RETRY_PAUSE));
                    });
                }
                Err(failure) => {
                    if last_failure.as_ref() != Some(&failure) {
                        tracing::warn!("{failure}; retrying");
                    }
                    last_failure = Some(failure);
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

/// Enough links that, with the other workers' links, each of the enclave's workers gets one.
fn share_of_links(enclave_workers: u16, our_workers: u16) -> usize {
    enclave_workers.clamp(FEWEST_LINKS, MOST_LINKS).div_ceil(our_workers).into()
}

async fn dial(
    network: &Network,
    enclave: &Address,
    config: &Config,
) -> Result<(Link, Driver), String> {
    let socket = network.connect(enclave).await.map_err(|error| error.to_string())?;
    let opened = link::open(socket, Role::Parent, config).await;
    opened.map_err(|error| format!("cannot open a link to {enclave}: {error}"))
}

async fn drive(driver: Driver, enclave: Address) {
    // The proxy serves no stream that an enclave opens, and dropping one resets it.
    match driver.run(drop).await {
        Ok(()) => tracing::debug!(%enclave, "a link has retired"),
        Err(error) => tracing::warn!(%enclave, %error, "a link has ended"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_worker_on_either_side_gets_a_link() {
        assert_eq!(share_of_links(1, 1), 2);
        assert_eq!(share_of_links(8, 3), 3);
        assert_eq!(share_of_links(0, 16), 1);
        assert_eq!(share_of_links(u16::MAX, 1), 256);
    }
}
