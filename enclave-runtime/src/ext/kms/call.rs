//! A request that may be sent, and what its reply must be.

use vestibule_manifest::Destination;

use super::Error;
use super::fields::Fields;
use super::pin::{CHECKED_BY_REPLY, Pins};

/// The fields that the checks read.
const GUARDED: [&str; 7] = [
    "CustomKeyStoreId",
    "DestinationKeyId",
    "DryRun",
    "KeyId",
    "Recipient",
    "SourceKeyId",
    "TargetKeyId",
];

/// A request that has passed [`check`](Self::check).
pub(super) struct Call<'a> {
    pub(super) action: &'a str,
    pub(super) region: &'a str,
    pub(super) endpoint: Destination,
    pub(super) request: Fields,
    pub(super) pins: Pins<'a>,
}

impl<'a> Call<'a> {
    pub(super) fn check(
        settings: &'a vestibule_manifest::Kms,
        region: Option<&'a str>,
        action: &'a str,
        mut request: Fields,
    ) -> Result<Self, Error> {
        let region = region.or(settings.region.as_deref()).ok_or_else(|| {
            Error::Request("the call names no region; set kms.region in the manifest".to_owned())
        })?;
        let endpoint = settings.endpoint(region).ok_or_else(|| {
            Error::Request(format!("{region:?} is not a region's name, such as eu-west-1"))
        })?;
        check_fields(action, &request).map_err(Error::Request)?;
        let pins = Pins::new(action, &mut request, region, &settings.keys)?;
        Ok(Self { action, region, endpoint, request, pins })
    }
}

/// For the actions that take a `Recipient`, the reply's field that the envelope stands in for.
pub(super) fn sealed_field(action: &str) -> Option<&'static str> {
    match action {
        "Decrypt" | "GenerateDataKey" | "GenerateRandom" => Some("Plaintext"),
        "GenerateDataKeyPair" => Some("PrivateKeyPlaintext"),
        "DeriveSharedSecret" => Some("SharedSecret"),
        _ => None,
    }
}

fn check_fields(action: &str, request: &Fields) -> Result<(), String> {
    if action.is_empty() || !action.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(format!("{action:?} is not the name of an action"));
    }
    let others = ["CreateAlias", "Encrypt", "GenerateRandom", "ReEncrypt", "UpdateAlias"];
    let is_lookalike = |known: &&str| action != *known && action.eq_ignore_ascii_case(known);
    if let Some(known) = CHECKED_BY_REPLY.into_iter().chain(others).find(is_lookalike) {
        return Err(format!("the action {action:?} must be written {known}"));
    }
    // Whether KMS would take `keyid` for `KeyId` is not for us to rely on.
    for name in request.names() {
        let is_lookalike = |known: &&str| name != *known && name.eq_ignore_ascii_case(known);
        if let Some(known) = GUARDED.into_iter().find(is_lookalike) {
            return Err(format!("the field {name:?} must be written {known}"));
        }
    }
    if request.get("Recipient").is_some() {
        return Err("leave out Recipient: the enclave adds its own, and opens the reply".to_owned());
    }
    if action == "GenerateRandom" && request.get("CustomKeyStoreId").is_some() {
        return Err("leave out CustomKeyStoreId: it is looked up in an account that the parent \
                    chooses, so the parent could choose the bytes"
            .to_owned());
    }
    Ok(())
}
