//! Opens the manifest's `secrets`, which the parent supplies as ciphertexts at launch.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use vestibule_attest::settings_pcr;
use vestibule_manifest::Settings;

use super::{Kms, Secret};
use crate::Error;

/// Each is bound to its name and to PCR16. Otherwise the parent could swap two of them, or pair
/// production's password with a database address of its own.
pub(crate) async fn open_secrets(
    kms: Kms,
    settings: Settings,
) -> Result<BTreeMap<String, Secret>, Error> {
    let pcr16 = hex::encode(settings_pcr(&settings.measured()));
    let mut secrets = BTreeMap::new();
    for (name, ciphertext) in settings.ciphertexts() {
        let secret = open(&kms, name, &pcr16, ciphertext).await;
        let secret = secret.map_err(|cause| Error::Secret {
            name: name.into(),
            pcr16: pcr16.clone(),
            cause,
        })?;
        secrets.insert(name.to_owned(), secret);
    }
    Ok(secrets)
}

/// A ciphertext does not say which key it is under, and the keys may be in several regions.
async fn open(kms: &Kms, name: &str, pcr16: &str, ciphertext: &str) -> Result<Secret, String> {
    let ciphertext = BASE64_STANDARD.decode(ciphertext).map_err(|error| error.to_string())?;
    let mut failures = Vec::new();
    for key in kms.keys() {
        let key = key.with_context("secret", name).with_context("pcr16", pcr16);
        match key.decrypt(&ciphertext).await {
            Ok(secret) => return Ok(secret),
            Err(error) => failures.push(format!("with {}, {error}", key.arn())),
        }
    }
    Err(failures.join("; "))
}
