//! Certificates from an ACME CA, by TLS-ALPN-01.
//!
//! The account, the open challenges and the certificates are in the ledger. So any enclave can
//! answer the CA, a restart orders nothing, and a [`Lease`] has one enclave order for all.

mod account;
mod challenge;
mod client;
mod lease;
mod order;
mod renewal;

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use vestibule_attest::danger;
use vestibule_attest::server::EnclaveKey;
use vestibule_manifest::Issuer;

use self::account::CAA_PATH;
use self::client::CaClient;
use self::lease::Lease;
use self::renewal::Renewal;
use super::{Fleet, keys};
use crate::egress::https_client::HttpsClient;
use crate::ext::Handle;
use crate::keys::KeySlot;
use crate::server::{Health, Hooks};
use crate::{Error, logs};

const CHECK_PERIOD: Duration = Duration::from_millis(500);
const ORDER_TIME: Duration = Duration::from_secs(120);

struct Acme {
    fleet: Arc<Fleet>,
    block: vestibule_manifest::Acme,
    /// All the names to certify.
    names: BTreeSet<String>,
    https: HttpsClient,
}

/// Does nothing if the manifest names no CA.
pub(super) fn start(
    fleet: &Arc<Fleet>,
    handle: &Handle<'_>,
    hooks: &mut Hooks,
) -> Result<(), Error> {
    let Some(block) = handle.manifest.acme().cloned() else { return Ok(()) };
    let roots = match &block.roots {
        Some(pem) => crate::keys::roots_from(pem, "acme.roots")?,
        None => webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect(),
    };
    let names = certified(handle.health).flat_map(|slot| slot.spec.names.clone()).collect();
    let https = HttpsClient::new(handle.egress.clone(), roots)?;
    let acme = Arc::new(Acme { fleet: fleet.clone(), block, names, https });

    handle.threads.handles()[0].spawn(acme.clone().keep_certified(handle.health.clone()));
    let for_page = acme.clone();
    hooks.routes.push((CAA_PATH, Box::new(move |_, _| Box::pin(ready(for_page.caa_page())))));
    hooks.tls_challenge = Some(Box::new(move |name| Box::pin(acme.clone().answer_challenge(name))));
    Ok(())
}

/// The keys that get their certificates from the CA.
fn certified(health: &Health) -> impl Iterator<Item = &Arc<KeySlot>> {
    health.keys.iter().filter(|slot| slot.spec.issuer == Issuer::Acme)
}

impl Acme {
    /// Runs for ever.
    async fn keep_certified(self: Arc<Self>, health: Arc<Health>) {
        let slots = certified(&health);
        let mut ports: Vec<_> = slots
            .map(|slot| (slot, Lease::new(&self.key_entry(slot)), Renewal::default()))
            .collect();
        loop {
            sleep(CHECK_PERIOD).await;
            for (slot, lease, renewal) in &mut ports {
                if let Some(key) = self.key(slot).filter(|_| health.is_ready()) {
                    let ca = CaClient::new(self.https.clone());
                    renewal.refresh(&key, &ca, &self.block.directory).await;
                }
                if !self.is_due(slot, renewal) {
                    lease.reset();
                // The CA cannot reach an enclave that takes no clients.
                } else if health.is_ready()
                    && lease.claim(&self.fleet.store, ORDER_TIME, Instant::now())
                {
                    self.renew(slot, lease, renewal).await;
                }
            }
        }
    }

    fn key_entry(&self, slot: &KeySlot) -> String {
        keys::entry_name(slot, Some(&self.block.directory))
    }

    fn key(&self, slot: &KeySlot) -> Option<EnclaveKey> {
        danger::import_key(&self.fleet.store.get(&self.key_entry(slot))?).ok()
    }

    fn is_due(&self, slot: &KeySlot, renewal: &Renewal) -> bool {
        self.key(slot).is_some_and(|key| renewal.is_due(&key))
    }

    async fn renew(&self, slot: &Arc<KeySlot>, lease: &mut Lease, renewal: &mut Renewal) {
        // This also brings us what the peers have: a later claim, or a certificate.
        self.fleet.propagate().await;
        if !lease.is_our_turn(&self.fleet.store, Instant::now()) {
            return;
        }
        if !self.is_due(slot, renewal) {
            return lease.end(&self.fleet.store);
        }
        let names = slot.spec.names.join(", ");
        let ca = CaClient::new(self.https.clone());
        let replaces = self.key(slot).and_then(|key| renewal.replaces(&key));
        let ordered = timeout(ORDER_TIME, self.order(&ca, slot, replaces)).await;
        let ordered = ordered
            .unwrap_or_else(|_| Err(format!("the order timed out after {ORDER_TIME:?}").into()));
        self.close_challenges(&slot.spec.names);
        if let Ok(key) = &ordered {
            self.fleet.store.put(&self.key_entry(slot), danger::export_key(key));
            logs::announce(&format!("ACME: got a certificate for {names}"));
        }
        // A CA whose certificates are due at once must not make us order in a loop.
        if let Ok(key) = &ordered {
            renewal.refresh(key, &ca, &self.block.directory).await;
        }
        if self.is_due(slot, renewal) {
            let pause = lease.fail(&self.fleet.store, ca.refusal(), Instant::now());
            let reason =
                ordered.err().unwrap_or_else(|| "the new one is due for renewal already".into());
            logs::announce(&format!(
                "ACME: no certificate for {names}: {reason}; next try in {pause:?}"
            ));
        } else {
            lease.succeed(&self.fleet.store);
        }
        self.fleet.propagate().await;
    }
}
