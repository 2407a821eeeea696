//! Reading a gateway file.

use std::collections::HashSet;
use std::fmt::Display;
use std::net::{IpAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use vestibule_attest::{PcrSet, Policy, Verifier, danger};
use vestibule_manifest::{Egress, Rule, file};

use super::allowlist::Allowlist;
use super::workload::Workload;
use crate::error::Error;
use crate::yaml;

/// Where an instance on Nitro finds its id, without asking the metadata service.
const ASSET_TAG: &str = "/sys/devices/virtual/dmi/id/board_asset_tag";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    instance: Option<String>,
    // Not optional, so that a file that was cut short does not pass for one that lists nobody.
    programs: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    accept: Option<Vec<PcrSet>>,
    policy: Option<PathBuf>,
    egress: Option<Rules>,
    source_address: Option<IpAddr>,
    #[serde(default, deserialize_with = "listed")]
    ingress: Option<Vec<u16>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    allow: Option<Vec<Rule>>,
    deny: Option<Vec<Rule>>,
}

/// A key whose last entry has been commented out lists no port. It does not mean all of them.
fn listed<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<Vec<u16>>, D::Error> {
    Option::deserialize(yaml).map(|ports| Some(ports.unwrap_or_default()))
}

/// A gateway file, and what it is read against.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) simulation: Option<PathBuf>,
    /// Whether a policy may replace AWS's root outside simulation.
    pub(crate) allow_simulated: bool,
    /// The ports that the proxy listens on.
    pub(crate) ports: Vec<u16>,
}

pub(super) fn load(source: &Source) -> Result<Allowlist, Error> {
    let Source { path, simulation, ports, .. } = source;
    let contents: Contents = yaml::load(path)?;
    let fault = |problem: String| Error::File { path: path.to_owned(), problem };
    let folder = path.parent().unwrap_or(path);
    let mut names = HashSet::new();
    let workloads = contents.programs.into_iter().map(|entry| {
        let name = entry.name.clone();
        let listed = match entry.ingress.iter().flatten().find(|port| !ports.contains(port)) {
            _ if !names.insert(name.clone()) => Err("this name is listed twice".to_owned()),
            Some(port) => Err(format!("the manifest has no port {port}, only {ports:?}")),
            None => entry.check(folder, source),
        };
        listed.map_err(|problem| fault(format!("the program {name:?}: {problem}")))
    });
    Ok(Allowlist {
        workloads: workloads.collect::<Result<_, _>>()?,
        instance: instance(contents.instance, simulation.as_deref()).map_err(fault)?,
    })
}

fn instance(given: Option<String>, simulation: Option<&Path>) -> Result<String, String> {
    let path = simulation.map_or(ASSET_TAG.into(), |dir| dir.join("instance-id"));
    let id = given.map_or_else(|| file::read_text(&path, file::SMALL), Ok);
    let id = id.map_err(|error| format!("cannot read {path:?} ({error}), so give `instance`"))?;
    let id = id.trim().to_ascii_lowercase();
    let is_id = |digits: &str| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_hexdigit());
    match id.strip_prefix("i-").is_some_and(is_id) {
        true => Ok(id),
        false => Err(format!("{id:?} is no instance id; give one such as i-0abc12 as `instance`")),
    }
}

impl Entry {
    fn check(self, folder: &Path, source: &Source) -> Result<(Verifier, Arc<Workload>), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=64).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            return Err("a name is 1 to 64 letters, digits, dots, dashes or underscores".into());
        }
        if let Some(address) = self.source_address {
            if address.is_unspecified() {
                return Err(format!(
                    "the source address {address} is unspecified: give the program one of its own"
                ));
            }
            TcpListener::bind((address, 0))
                .map_err(|error| format!("cannot use the source address {address}: {error}"))?;
        }
        let policy = match (self.accept, self.policy, &source.simulation) {
            (Some(sets), None, None) => Policy::new(sets).map_err(text)?,
            (Some(sets), None, Some(dir)) => {
                let root = file::read(&dir.join("root.pem"), file::SMALL)
                    .map_err(|error| format!("cannot read the simulation's root.pem: {error}"))?;
                danger::trust_root(Policy::new(sets).map_err(text)?, &root).map_err(text)?
            }
            (None, Some(file), None) if !source.allow_simulated => {
                Policy::from_file(folder.join(file)).map_err(text)?
            }
            (None, Some(file), _) => danger::policy_from_file(folder.join(file)).map_err(text)?,
            _ => return Err("give either `accept` or `policy`".into()),
        };
        let Rules { allow, deny } = self.egress.unwrap_or_default();
        let egress = Egress::new(allow.unwrap_or_default(), deny.unwrap_or_default());
        let Self { name, source_address, ingress, .. } = self;
        Ok((Verifier::new(policy), Arc::new(Workload { name, egress, source_address, ingress })))
    }
}

fn text(error: impl Display) -> String {
    error.to_string()
}
