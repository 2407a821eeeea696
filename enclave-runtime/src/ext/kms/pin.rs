//! Ties each use of a key to a full key ARN.
//!
//! KMS looks up aliases and bare ids in the account of the credentials, and finds an unnamed key
//! in the ciphertext. The parent chooses both.

use serde_json::Value;

use super::fields::Fields;
use super::{Error, KeyArn};

/// The actions whose reply names the key, and that give that key nothing and change nothing. So
/// their key can be checked afterwards.
pub(super) const CHECKED_BY_REPLY: [&str; 14] = [
    "Decapsulate",
    "Decrypt",
    "DeriveSharedSecret",
    "DescribeKey",
    "Encapsulate",
    "GenerateDataKey",
    "GenerateDataKeyPair",
    "GenerateDataKeyPairWithoutPlaintext",
    "GenerateDataKeyWithoutPlaintext",
    "GenerateMac",
    "GetPublicKey",
    "Sign",
    "Verify",
    "VerifyMac",
];

/// A request's place for a key.
#[derive(Clone, Copy)]
struct Slot {
    field: &'static str,
    /// The path at which a reply names the key that was used.
    echo: &'static [&'static str],
    /// Whether a key is used even if the field is absent, and the reply always names it.
    is_certain: bool,
    /// Whether it does no harm to learn of a wrong key only from the reply.
    can_wait: bool,
}

fn slots(action: &str) -> Vec<Slot> {
    let can_wait = CHECKED_BY_REPLY.contains(&action);
    let usual = Slot { field: "KeyId", echo: &["KeyId"], is_certain: can_wait, can_wait };
    match action {
        "Encrypt" => vec![Slot { is_certain: true, ..usual }],
        "ReEncrypt" => vec![
            Slot { field: "SourceKeyId", echo: &["SourceKeyId"], is_certain: true, can_wait: true },
            Slot { field: "DestinationKeyId", is_certain: true, ..usual },
        ],
        "DescribeKey" => vec![Slot { echo: &["KeyMetadata", "Arn"], ..usual }],
        "CreateAlias" | "UpdateAlias" => vec![Slot { field: "TargetKeyId", ..usual }],
        _ => vec![usual],
    }
}

/// What a reply must say of the keys that were used.
pub(super) struct Pins<'a> {
    listed: &'a [KeyArn],
    /// With the ARN that was sent, or with none if any listed key will do.
    slots: Vec<(Slot, Option<KeyArn>)>,
}

impl<'a> Pins<'a> {
    /// Checks the request's keys, and writes a listed key's ARN in place of its bare id.
    pub(super) fn new(
        action: &str,
        request: &mut Fields,
        region: &str,
        listed: &'a [KeyArn],
    ) -> Result<Self, Error> {
        // A dry run's "would have succeeded" is an error, which names no key.
        let is_dry = request.get("DryRun").is_some_and(|value| value != false);
        let mut pins = Self { listed, slots: Vec::new() };
        for slot in slots(action) {
            let slot = Slot { can_wait: slot.can_wait && !is_dry, ..slot };
            let arn = slot.resolve(request, region, listed)?;
            if let Some(arn) = &arn {
                request.set(slot.field, arn.as_str());
            }
            pins.slots.push((slot, arn));
        }
        Ok(pins)
    }

    pub(super) fn check(&self, reply: &Fields) -> Result<(), Error> {
        for (slot, sent) in &self.slots {
            match (slot.used(reply), sent) {
                (None, _) if !slot.is_certain => {}
                (None, _) => return Err(Error::Reply("it does not name the key".to_owned())),
                // Not every reply is promised to give the ARN. KMS was sent it, so the id will do.
                (Some(used), Some(arn)) if used == arn.as_str() || used == arn.id() => {}
                (Some(used), Some(arn)) => {
                    return Err(Error::WrongKey { expected: arn.clone(), actual: used.to_owned() });
                }
                (Some(used), None) if self.listed.iter().any(|arn| arn.as_str() == used) => {}
                (Some(used), None) => return Err(Error::Unlisted(used.to_owned())),
            }
        }
        Ok(())
    }
}

impl Slot {
    fn resolve(
        self,
        request: &Fields,
        region: &str,
        listed: &[KeyArn],
    ) -> Result<Option<KeyArn>, Error> {
        let Self { field, .. } = self;
        let (problem, list_would_do) = match request.get(field) {
            None if !self.is_certain => return Ok(None),
            None => (format!("the request has no {field}"), self.can_wait),
            Some(Value::String(name)) if let Ok(arn) = name.parse() => {
                return admit(arn, listed).map(Some);
            }
            Some(Value::String(name)) if name.contains(['/', ':']) => {
                (format!("{name:?} is not a key's ARN"), self.can_wait)
            }
            Some(Value::String(id)) => {
                return match listed.iter().find(|arn| arn.id() == id && arn.region() == region) {
                    Some(arn) => Ok(Some(arn.clone())),
                    None if listed.is_empty() => {
                        let problem = format!("{id:?} is a bare key id");
                        Err(Error::Unpinned { field, problem, list_would_do: true })
                    }
                    None => Err(Error::Unlisted(id.clone())),
                };
            }
            Some(_) => return Err(Error::Request(format!("{field} is not a string"))),
        };
        match list_would_do && !listed.is_empty() {
            true => Ok(None),
            false => Err(Error::Unpinned { field, problem, list_would_do }),
        }
    }

    fn used(self, reply: &Fields) -> Option<&str> {
        let (first, rest) = self.echo.split_first()?;
        rest.iter().try_fold(reply.get(first)?, |value, name| value.get(name))?.as_str()
    }
}

/// A list binds full ARNs too, since a program may have read one from what the parent gave it.
pub(super) fn admit(arn: KeyArn, listed: &[KeyArn]) -> Result<KeyArn, Error> {
    match listed.is_empty() || listed.contains(&arn) {
        true => Ok(arn),
        false => Err(Error::Unlisted(arn.to_string())),
    }
}
