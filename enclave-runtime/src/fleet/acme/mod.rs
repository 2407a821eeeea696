//! Certificates from an ACME CA, by TLS-ALPN-01.
//!
//! The account, the open challenges and the certificates are in the ledger. So any enclave can
//! answer the CA, a restart orders nothing, and a [`Lease`] has one enclave order for all.

mod challenge;
mod lease;
mod order;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Response, Uri};
use tokio::time::{sleep, timeout};
use vestibule_attest::danger;
use vestibule_manifest::{Acme, Issuer};

use self::lease::Lease;
use super::{Fleet, keys};
use crate::keys::KeySlot;
use crate::state::State;
use crate::web::{self, Web};
use crate::{Egress, Error, logs};

/// Where an attested client can read the CAA records, without trusting the parent's log.
const CAA_PATH: &str = "/attestation/caa";
const CAA_ENTRY: &str = "acme/caa";

const CHECK_PERIOD: Duration = Duration::from_millis(500);
const ORDER_TIME: Duration = Duration::from_secs(120);

pub(super) struct Authority {
    block: Acme,
    web: Web,
}

impl Authority {
    pub(super) fn new(block: &Acme, egress: &Egress) -> Result<Self, Error> {
        let roots = match &block.roots {
            Some(pem) => web::roots_from(pem, "acme.roots")?,
            None => webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect(),
        };
        Ok(Self { block: block.clone(), web: Web::new(egress.clone(), roots)? })
    }
}

impl Fleet {
    /// Runs for ever.
    pub(super) async fn keep_certified(&self, state: &State) {
        let Some(authority) = &self.authority else { return };
        let slots: Vec<_> = state.keys().filter(|slot| slot.spec.issuer == Issuer::Acme).collect();
        loop {
            sleep(CHECK_PERIOD).await;
            for slot in &slots {
                // The CA cannot reach an enclave that takes no clients.
                if state.is_ready() && self.is_due(slot) {
                    self.renew(authority, slot).await;
                }
            }
        }
    }

    fn is_due(&self, slot: &KeySlot) -> bool {
        let key = self.store.get(&keys::entry_name(slot, self.acme_directory.as_deref()));
        let Some(key) = key.and_then(|key| danger::import_key(&key).ok()) else { return false };
        key.issued().is_none_or(|validity| SystemTime::now() >= renewal_time(&validity))
    }

    async fn renew(&self, authority: &Authority, slot: &Arc<KeySlot>) {
        let Some(lease) = Lease::claim(&self.store, ORDER_TIME) else { return };
        self.spread().await;
        if !lease.is_held(&self.store) {
            return;
        }
        // That has also brought us what the peers have.
        if !self.is_due(slot) {
            return lease.end(&self.store, Duration::ZERO);
        }
        let names = slot.spec.names.join(", ");
        let ordered = timeout(ORDER_TIME, self.order(authority, slot)).await;
        self.close_challenges(&slot.spec.names);
        match ordered.unwrap_or_else(|_| Err("the CA took too long".into())) {
            Ok(key) => {
                let name = keys::entry_name(slot, self.acme_directory.as_deref());
                self.store.put(&name, danger::export_key(&key));
                logs::announce(&format!("ACME: got a certificate for {names}"));
                // A CA whose certificates are due at once must not make us order in a loop.
                match self.is_due(slot) {
                    true => drop(lease.fail(&self.store)),
                    false => lease.end(&self.store, Duration::ZERO),
                }
            }
            Err(error) => {
                let pause = lease.fail(&self.store);
                logs::announce(&format!(
                    "ACME: no certificate for {names}: {error}; next try in {pause:?}"
                ));
            }
        }
        self.spread().await;
    }

    pub(crate) fn caa_page(&self, uri: &Uri) -> Option<Response<Bytes>> {
        (self.authority.is_some() && uri.path() == CAA_PATH).then(|| {
            let mut page = Response::new(Bytes::from_static(b"there is no ACME account yet\n"));
            match self.store.get(CAA_ENTRY) {
                Some(records) => *page.body_mut() = records,
                None => *page.status_mut() = http::StatusCode::SERVICE_UNAVAILABLE,
            }
            let text = http::HeaderValue::from_static("text/plain; charset=utf-8");
            page.headers_mut().insert(http::header::CONTENT_TYPE, text);
            page
        })
    }
}

/// With a third of its life left, as Let's Encrypt advises.
fn renewal_time(validity: &Range<SystemTime>) -> SystemTime {
    validity.end - validity.end.duration_since(validity.start).unwrap_or_default() / 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_90_day_certificate_is_renewed_on_day_60() {
        let day = |count: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(count * 86_400);
        assert_eq!(renewal_time(&(day(10)..day(100))), day(70));
    }
}
