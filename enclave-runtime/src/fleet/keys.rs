//! Keeps each port's key equal to the ledger's.

use std::collections::BTreeMap;
use std::sync::Arc;

use vestibule_attest::server::EnclaveKey;
use vestibule_attest::{Sha256, danger};
use vestibule_manifest::{Issuer, KeyType};

use super::store::Store;
use crate::Error;
use crate::keys::KeySlot;
use crate::state::State;

/// The name of a slot's key in the ledger. An image that asks for another role, algorithm, issuer
/// or set of names gets another key.
pub(super) fn entry_name(slot: &KeySlot, acme_directory: Option<&str>) -> String {
    let role = if slot.spec.outside.is_some() { "outside" } else { "inside" };
    let algorithm = if slot.spec.key_type == KeyType::Rsa { "rsa" } else { "ecdsa" };
    let issuer = acme_directory.filter(|_| slot.spec.issuer == Issuer::Acme).unwrap_or_default();
    let subject = Sha256::of(format!("{issuer} {}", slot.spec.names.join(" ")).as_bytes());
    format!("tls/{}/{role}/{algorithm}/{subject}", slot.port)
}

pub(super) async fn generate(slot: &Arc<KeySlot>) -> Result<EnclaveKey, Error> {
    let slot = slot.clone();
    let generated = tokio::task::spawn_blocking(move || slot.generate()).await;
    generated.map_err(std::io::Error::from)?
}

/// Runs for ever.
pub(super) async fn follow(store: &Store, state: &State, acme_directory: Option<&str>) {
    store.joined().await;
    let (mut changes, mut installed) = (store.subscribe(), BTreeMap::new());
    loop {
        for slot in state.keys() {
            let name = entry_name(slot, acme_directory);
            let update = async {
                if store.get(&name).is_none() {
                    let key = danger::export_key(&generate(slot).await?).into();
                    store.put_first(&name, key);
                }
                let key = store.get(&name).unwrap_or_default();
                if installed.insert(slot.port, key.clone()).as_ref() != Some(&key) {
                    // Only this enclave and attested peers write the ledger.
                    slot.install(&danger::import_key(&key)?)?;
                    state.news.send_replace(());
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = update.await {
                tracing::error!(port = slot.port, %error, "cannot use the fleet's key");
            }
        }
        let _ = changes.changed().await;
    }
}
