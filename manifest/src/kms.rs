//! The `kms_proxy` block.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::Destination;
use crate::error::Problem;
use crate::validate::{Ports, one};

/// How the enclave calls AWS KMS.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kms {
    /// The loopback port on which an unmodified SDK is served.
    pub proxy_port: Option<u16>,
    /// The endpoint of each region that does not use `kms.REGION.amazonaws.com`.
    pub endpoints: BTreeMap<String, Destination>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProxyBlock {
    listen_port: Spanned<u16>,
    endpoints: Option<BTreeMap<String, Spanned<String>>>,
}

pub(crate) fn validate(block: ProxyBlock, ports: &mut Ports) -> Result<Kms, Problem> {
    let proxy_port = Some(ports.claim_private(&block.listen_port, "kms_proxy.listen_port")?);
    let endpoints = block.endpoints.into_iter().flatten().map(|(region, endpoint)| {
        let key = format!("kms_proxy.endpoints.{region}");
        Ok((region, one(&endpoint, &key, |text| Destination::parse_or(text, 443))?))
    });
    Ok(Kms { proxy_port, endpoints: endpoints.collect::<Result<_, _>>()? })
}
