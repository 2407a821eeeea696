//! Certificates from an ACME CA, by TLS-ALPN-01.
//!
//! The account, the open challenges and the certificates are in the ledger. So any enclave can
//! answer the CA, a restart orders nothing, and a [`Lease`] has one enclave order for all.

mod account;
mod challenge;
mod lease;
mod order;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};
use vestibule_attest::danger;
use vestibule_manifest::{Acme, Issuer, Manifest, Tls};

use self::lease::Lease;
use super::{Fleet, keys};
use crate::keys::KeySlot;
use crate::state::State;
use crate::web::{self, Web};
use crate::{Egress, Error, logs};

const CHECK_PERIOD: Duration = Duration::from_millis(500);
const ORDER_TIME: Duration = Duration::from_secs(120);

pub(super) struct Authority {
    block: Acme,
    /// All that it is to certify.
    names: BTreeSet<String>,
    web: Web,
}

impl Authority {
    /// `None` if the manifest names no CA.
    pub(super) fn new(manifest: &Manifest, egress: &Egress) -> Result<Option<Self>, Error> {
        let Some(block) = manifest.acme().cloned() else { return Ok(None) };
        let roots = match &block.roots {
            Some(pem) => web::roots_from(pem, "acme.roots")?,
            None => webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect(),
        };
        let names = manifest.ingress().iter().flat_map(|ingress| match &ingress.tls {
            Some(Tls::Enclave(key)) if key.issuer == Issuer::Acme => key.names.clone(),
            _ => Vec::new(),
        });
        Ok(Some(Self { block, names: names.collect(), web: Web::new(egress.clone(), roots)? }))
    }
}

impl Fleet {
    /// Runs for ever.
    pub(super) async fn keep_certified(&self, state: &State) {
        let Some(authority) = &self.authority else { return };
        let slots = state.keys().filter(|slot| slot.spec.issuer == Issuer::Acme);
        let mut ports: Vec<_> =
            slots.map(|slot| (slot, Lease::new(&self.key_entry(slot)))).collect();
        loop {
            sleep(CHECK_PERIOD).await;
            for (slot, lease) in &mut ports {
                if !self.is_due(slot) {
                    lease.rest();
                // The CA cannot reach an enclave that takes no clients.
                } else if state.is_ready() && lease.claim(&self.store, ORDER_TIME, Instant::now()) {
                    self.renew(authority, slot, lease).await;
                }
            }
        }
    }

    fn key_entry(&self, slot: &KeySlot) -> String {
        keys::entry_name(slot, self.acme_directory.as_deref())
    }

    fn is_due(&self, slot: &KeySlot) -> bool {
        let key = self.store.get(&self.key_entry(slot));
        let Some(key) = key.and_then(|key| danger::import_key(&key).ok()) else { return false };
        key.issued().is_none_or(|validity| SystemTime::now() >= renewal_time(&validity))
    }

    async fn renew(&self, authority: &Authority, slot: &Arc<KeySlot>, lease: &mut Lease) {
        // This also brings us what the peers have: a later claim, or a certificate.
        self.spread().await;
        if !lease.is_our_turn(&self.store, Instant::now()) {
            return;
        }
        if !self.is_due(slot) {
            return lease.end(&self.store);
        }
        let names = slot.spec.names.join(", ");
        let ordered = timeout(ORDER_TIME, self.order(authority, slot)).await;
        let ordered = ordered.unwrap_or_else(|_| Err("the CA took too long".into()));
        self.close_challenges(&slot.spec.names);
        if let Ok(key) = &ordered {
            self.store.put(&self.key_entry(slot), danger::export_key(key));
            logs::announce(&format!("ACME: got a certificate for {names}"));
        }
        // A CA whose certificates are due at once must not make us order in a loop.
        if self.is_due(slot) {
            let pause = lease.fail(&self.store, Instant::now());
            let reason = ordered.err().unwrap_or_else(|| "it is due for renewal already".into());
            logs::announce(&format!(
                "ACME: no certificate for {names}: {reason}; next try in {pause:?}"
            ));
        } else {
            lease.end(&self.store);
        }
        self.spread().await;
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
