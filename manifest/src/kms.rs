//! What enclaver's `kms_proxy` block and our `kms` block say together.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::Destination;

/// How the enclave calls AWS KMS.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kms {
    /// The loopback port on which an unmodified SDK is served.
    pub proxy_port: Option<u16>,
    /// The endpoint of each region that does not use `kms.REGION.amazonaws.com`.
    pub endpoints: BTreeMap<String, Destination>,
    /// The only keys that may be used. If there are none, each request must give a key's ARN.
    pub keys: Vec<KeyArn>,
    /// The region of a call that implies none: `kms.region`, or else that of the first key.
    pub region: Option<String>,
    /// The roots of KMS's TLS, in PEM, if they are not Amazon's.
    pub roots: Option<String>,
    /// The instance metadata service, which gives the credentials.
    pub metadata_endpoint: Destination,
}

impl Kms {
    /// The default [`metadata_endpoint`](Self::metadata_endpoint).
    pub fn ec2_metadata() -> Destination {
        "169.254.169.254:80".parse().expect("it is an address and a port")
    }

    /// Where KMS is in `region`, unless that is no region's name.
    pub fn endpoint(&self, region: &str) -> Option<Destination> {
        let usual = || Destination::new(&format!("kms.{region}.amazonaws.com"), 443).ok();
        self.endpoints.get(region).cloned().or_else(|| is_region(region).then(usual)?)
    }
}

/// Strict, since other labels under `amazonaws.com`, such as `s3-us-west-2`, lead to customers.
fn is_region(text: &str) -> bool {
    let Some((words, number)) = text.rsplit_once('-') else { return false };
    words.contains('-')
        && words.split('-').all(|word| consists_of(word, |c| c.is_ascii_lowercase()))
        && consists_of(number, |c| c.is_ascii_digit())
}

fn consists_of(text: &str, is_allowed: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(is_allowed)
}

/// A key's full ARN: the one name of a key that does not depend on whose credentials are used.
///
/// ```
/// # use vestibule_manifest::KeyArn;
/// let key: KeyArn = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd".parse()?;
/// assert_eq!((key.region(), key.id()), ("eu-west-1", "1234abcd"));
/// assert!("arn:aws:kms:eu-west-1:111122223333:alias/app".parse::<KeyArn>().is_err());
/// # Ok::<(), vestibule_manifest::InvalidKeyArn>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyArn(String);

impl KeyArn {
    /// The whole ARN.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key's region.
    pub fn region(&self) -> &str {
        self.0.split(':').nth(3).unwrap_or_default()
    }

    /// The bare key id.
    pub fn id(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl FromStr for KeyArn {
    type Err = InvalidKeyArn;

    fn from_str(text: &str) -> Result<Self, InvalidKeyArn> {
        let is_name = |name| consists_of(name, |c| c.is_ascii_alphanumeric() || c == '-');
        match text.split(':').collect::<Vec<_>>()[..] {
            ["arn", partition, "kms", region, account, resource]
                if is_name(partition)
                    && is_region(region)
                    && account.len() == 12
                    && consists_of(account, |c| c.is_ascii_digit())
                    && resource.strip_prefix("key/").is_some_and(is_name) =>
            {
                Ok(Self(text.to_owned()))
            }
            _ => Err(InvalidKeyArn),
        }
    }
}

impl fmt::Display for KeyArn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Some text is not a [`KeyArn`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected a key's full ARN, arn:aws:kms:REGION:ACCOUNT:key/ID, not an alias or a bare id")]
#[non_exhaustive]
pub struct InvalidKeyArn;
