//! enclaver's `kms_proxy` block, and our `kms` block.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::error::Problem;
use crate::validate::{Ports, each, one, problem};
use crate::{Decision, Destination, Egress};

const EC2_METADATA: &str = "169.254.169.254:80";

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

type Endpoints = Option<BTreeMap<String, Spanned<String>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProxyBlock {
    listen_port: Spanned<u16>,
    endpoints: Endpoints,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Block {
    keys: Option<Spanned<Vec<Spanned<String>>>>,
    region: Option<Spanned<String>>,
    endpoints: Endpoints,
    roots: Option<Spanned<String>>,
    metadata_endpoint: Option<Spanned<String>>,
}

pub(crate) fn validate(
    own: Option<Spanned<Block>>,
    proxy: Option<ProxyBlock>,
    is_enclavers: bool,
    rules: &mut Egress,
    ports: &mut Ports,
) -> Result<Option<Kms>, Problem> {
    if own.is_none() && proxy.is_none() {
        return Ok(None);
    }
    let mut kms = Kms {
        proxy_port: None,
        endpoints: BTreeMap::new(),
        keys: Vec::new(),
        region: None,
        roots: None,
        metadata_endpoint: EC2_METADATA.parse().expect("it is an address and a port"),
    };
    if let Some(block) = &proxy {
        kms.proxy_port = Some(ports.claim_private(&block.listen_port, "kms_proxy.listen_port")?);
        kms.add_endpoints(&block.endpoints, "kms_proxy")?;
    }
    if let Some(block) = own {
        kms.add_block(&block.value)?;
        kms.check_egress(rules).map_err(|why| problem(&block, "kms", why))?;
    }
    if is_enclavers {
        rules.open_to_wide_rules(&kms.metadata_endpoint);
    }
    if let Some(block) = &proxy
        && let decision @ Decision::Local(_) = rules.decide(&kms.metadata_endpoint)
    {
        let message =
            format!("the credentials are at {}, which is {decision}", kms.metadata_endpoint);
        return Err(problem(&block.listen_port, "kms_proxy", message));
    }
    Ok(Some(kms))
}

impl Kms {
    fn add_endpoints(&mut self, endpoints: &Endpoints, block: &str) -> Result<(), Problem> {
        for (region, text) in endpoints.iter().flatten() {
            let key = format!("{block}.endpoints.{region}");
            let endpoint = one(text, &key, |text| Destination::parse_or(text, 443))?;
            if self.endpoints.insert(region.clone(), endpoint).is_some() {
                return Err(problem(
                    text,
                    &key,
                    "kms_proxy.endpoints has this region too; keep one",
                ));
            }
        }
        Ok(())
    }

    fn add_block(&mut self, block: &Block) -> Result<(), Problem> {
        self.add_endpoints(&block.endpoints, "kms")?;
        if let Some(keys) = &block.keys {
            // Its author would expect it to permit no key, where no list permits any.
            if keys.value.is_empty() {
                return Err(problem(keys, "kms.keys", "list at least one key, or leave this out"));
            }
            self.keys = each(&keys.value, "kms.keys", str::parse)?;
        }
        self.region = match &block.region {
            Some(region) => Some(one(region, "kms.region", |name| {
                self.endpoint(name).map(|_| name.to_owned()).ok_or("expected a name like eu-west-1")
            })?),
            None => self.keys.first().map(|key| key.region().to_owned()),
        };
        if let Some(roots) = &block.roots {
            if !roots.value.contains("-----BEGIN") {
                let message = "expected the certificates, in PEM: a file would not be measured";
                return Err(problem(roots, "kms.roots", message));
            }
            self.roots = Some(roots.value.clone());
        }
        if let Some(text) = &block.metadata_endpoint {
            self.metadata_endpoint =
                one(text, "kms.metadata_endpoint", |text| Destination::parse_or(text, 80))?;
        }
        Ok(())
    }

    /// Checks the destinations that the block implies. Others are checked when they are called.
    fn check_egress(&self, rules: &Egress) -> Result<(), String> {
        let regions = self.keys.iter().map(KeyArn::region).chain(self.region.as_deref());
        let endpoints = regions.filter_map(|region| self.endpoint(region));
        for destination in endpoints.chain([self.metadata_endpoint.clone()]) {
            match rules.decide(&destination) {
                Decision::Allowed(_) => {}
                local @ Decision::Local(_) => return Err(format!("{destination} is {local}")),
                other => return Err(format!("{destination} is {other}; allow `{destination}`")),
            }
        }
        Ok(())
    }
}
