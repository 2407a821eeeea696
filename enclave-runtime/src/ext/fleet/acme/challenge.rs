//! Answering TLS-ALPN-01 (RFC 8737), for whichever enclave has made the order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use tokio::time::timeout;
use vestibule_manifest::ACME_PROTOCOL;

use super::Acme;
use crate::boxed::BoxError;
use crate::keys;

/// How long an enclave that knows of no challenge waits for its peers to tell it of one.
const CATCH_UP_TIME: Duration = Duration::from_secs(3);

fn entry(name: &str) -> String {
    format!("acme/challenge/{}", name.to_ascii_lowercase())
}

impl Acme {
    /// `digest` is the hash of the key authorization.
    pub(super) fn open_challenge(&self, name: &str, digest: &[u8]) {
        self.fleet.store.put(&entry(name), digest.to_vec());
    }

    pub(super) fn close_challenges(&self, names: &[String]) {
        for name in names {
            self.fleet.store.put(&entry(name), Bytes::new());
        }
    }

    pub(super) async fn answer_challenge(
        self: Arc<Self>,
        name: String,
    ) -> Option<Arc<ServerConfig>> {
        let name = name.as_str();
        let mut changes = self.fleet.store.subscribe();
        let opened = async {
            loop {
                match self.fleet.store.get(&entry(name)).map(|digest| digest[..].try_into()) {
                    Some(Ok(digest)) => return Some(digest),
                    _ => self.fleet.peers.as_ref()?.request_round(),
                }
                changes.changed().await.ok()?;
            }
        };
        let digest = timeout(CATCH_UP_TIME, opened).await.ok()??;
        let config = config(name, digest);
        config.inspect_err(|error| tracing::warn!(%error, "cannot answer a challenge")).ok()
    }
}

/// Its key serves this one handshake.
fn config(name: &str, digest: [u8; 32]) -> Result<Arc<ServerConfig>, BoxError> {
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(&digest)];
    let signer = any_ecdsa_type(&PrivatePkcs8KeyDer::from(key.serialized_der()).into())?;
    let certified = CertifiedKey::new(vec![params.self_signed(&key)?.into()], signer);
    Ok(keys::server_config(Arc::new(certified), &[ACME_PROTOCOL])?)
}
