//! The checks of the `kms` and `kms_proxy` blocks.

use std::collections::BTreeMap;

use serde_saphyr::Spanned;

use super::ports::Ports;
use super::value::{parse_each, parse_one, problem};
use crate::error::Problem;
use crate::schema::{self, Endpoints};
use crate::{Decision, Destination, Egress, KeyArn, Kms};

pub(super) fn kms(
    own: Option<Spanned<schema::Kms>>,
    proxy: Option<schema::KmsProxy>,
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
        metadata_endpoint: Kms::ec2_metadata(),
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
            let endpoint = parse_one(text, &key, |text| Destination::parse_or(text, 443))?;
            if self.endpoints.insert(region.clone(), endpoint).is_some() {
                let message = "kms_proxy.endpoints has this region too; keep one";
                return Err(problem(text, &key, message));
            }
        }
        Ok(())
    }

    fn add_block(&mut self, block: &schema::Kms) -> Result<(), Problem> {
        self.add_endpoints(&block.endpoints, "kms")?;
        if let Some(keys) = &block.keys {
            // Its author would expect it to permit no key, where no list permits any.
            if keys.value.is_empty() {
                return Err(problem(keys, "kms.keys", "list at least one key, or leave this out"));
            }
            self.keys = parse_each(&keys.value, "kms.keys", str::parse)?;
        }
        self.region = match &block.region {
            Some(region) => Some(parse_one(region, "kms.region", |name| {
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
                parse_one(text, "kms.metadata_endpoint", |text| Destination::parse_or(text, 80))?;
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
