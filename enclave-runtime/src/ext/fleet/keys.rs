//! Makes the keys that the ledger lacks, and keeps each port's key equal to the ledger's.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use bytes::Bytes;
use vestibule_attest::server::EnclaveKey;
use vestibule_attest::{Sha256, danger};
use vestibule_manifest::{Issuer, KeyType};

use super::store::Store;
use crate::Error;
use crate::keys::KeySlot;
use crate::server::Health;

pub(super) const ACCOUNT_KEY_ENTRY: &str = "acme/account-key";

/// Makes the ACME account's key unless the ledger has one, even if this image has no use for it.
/// So it is as old as the lineage, and enclaves that are apart do not each make their own.
pub(super) fn provide_account_key(store: &Store) {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING);
    if let Ok(key) = key.and_then(|key| key.to_pkcs8v1()) {
        store.put_first(ACCOUNT_KEY_ENTRY, Bytes::copy_from_slice(key.as_ref()));
    }
}

/// The name of a slot's key in the ledger. An image that asks for another role, algorithm, issuer
/// or set of names gets another key.
pub(super) fn entry_name(slot: &KeySlot, acme_directory: Option<&str>) -> String {
    // These words are part of a stored name.
    let role = if slot.spec.keyless.is_some() { "outside" } else { "inside" };
    let algorithm = if slot.spec.key_type == KeyType::Rsa { "rsa" } else { "ecdsa" };
    let issuer = acme_directory.filter(|_| slot.spec.issuer == Issuer::Acme).unwrap_or_default();
    let subject = Sha256::of(format!("{issuer} {}", slot.spec.names.join(" ")).as_bytes());
    format!("tls/{}/{role}/{algorithm}/{subject}", slot.port)
}

pub(super) async fn generate(slot: &Arc<KeySlot>) -> Result<EnclaveKey, Error> {
    let slot = slot.clone();
    let generated = tokio::task::spawn_blocking(move || slot.generate()).await;
    generated.map_err(std::io::Error::from).map_err(Error::cannot("make a key"))?
}

/// The slot's key in the ledger, which is made now if there is none.
async fn provide(
    store: &Store,
    slot: &Arc<KeySlot>,
    acme_directory: Option<&str>,
) -> Result<Bytes, Error> {
    let name = entry_name(slot, acme_directory);
    if store.get(&name).is_none() {
        store.put_first(&name, danger::export_key(&generate(slot).await?).into());
    }
    Ok(store.get(&name).unwrap_or_default())
}

/// Runs for ever.
pub(super) async fn follow(store: &Store, health: &Health, acme_directory: Option<&str>) {
    store.joined().await;
    let mut changes = store.subscribe();
    let mut installed = BTreeMap::new();
    loop {
        for slot in &health.keys {
            let update = async {
                let key = provide(store, slot, acme_directory).await?;
                if installed.insert(slot.port, key.clone()).as_ref() != Some(&key) {
                    // Only this enclave and attested peers write the ledger.
                    slot.install(&danger::import_key(&key)?)?;
                    health.notify_changed();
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

#[cfg(test)]
mod tests {
    use vestibule_attest::server::Usage;

    use super::*;

    /// The key that an image gets whose port has this `tls` block.
    async fn key_for(store: &Store, tls: &str) -> Usage {
        let key = provide(store, &Arc::new(KeySlot::for_tls_block(tls)), None).await.unwrap();
        danger::import_key(&key).unwrap().usage()
    }

    #[tokio::test]
    async fn a_change_of_session_keys_makes_a_new_key_and_an_unchanged_port_keeps_its_own() {
        let store = Store::default();
        store.create(|| {});
        let inside = "{self_signed: [a.test]}";
        let outside = "{self_signed: [a.test], session_keys: outside, backend: '127.0.0.1:80'}";
        let Usage::Attested(first) = key_for(&store, inside).await else { panic!("not attested") };
        let Usage::Signing(second) = key_for(&store, outside).await else {
            panic!("the parent would get signatures of the attested key")
        };
        assert_ne!(first.hash(), second.hash());
        let Usage::Attested(third) = key_for(&store, inside).await else { panic!("not attested") };
        assert_eq!(first.hash(), third.hash());
    }
}
