//! Keeps each attested port apart from those that promise less, since the parent chooses the port.

use std::collections::HashMap;
use std::path::{Component, Path};

use super::value::problem;
use crate::error::Problem;
use crate::{Ingress, Issuer, KeySpec, schema};

/// `ingress` is what `entries` have been read as.
pub(super) fn check(entries: &[schema::Ingress], ingress: &[Ingress]) -> Result<(), Problem> {
    let unattested = ingress.iter().filter(|port| port.key().is_none());
    let targets: HashMap<_, _> = unattested.map(|port| (target(port), port.listen_port)).collect();
    let keyless = ingress.iter().filter(|port| port.keyless().is_some());
    let keyless: Vec<_> =
        keyless.filter_map(|port| Some((port.listen_port, port.key()?))).collect();

    let mut first_to_reach = HashMap::new();
    for (index, (entry, port)) in entries.iter().zip(ingress).enumerate() {
        let refuse =
            |message| Err(problem(&entry.listen_port, &format!("ingress[{index}]"), message));
        if port.keyless().is_none() {
            let first: &Ingress = first_to_reach.entry(target(port)).or_insert(port);
            if let Some(setting) = disagreement(first, port) {
                return refuse(format!(
                    "this port and port {} both lead to {} and differ in `{setting}`, so the \
                     program cannot tell their clients apart; give each a `forward_to` of its own",
                    first.listen_port, port.forward_to
                ));
            }
        }
        let Some(key) = port.key().filter(|key| key.keyless.is_none()) else { continue };
        if let Some(other) = targets.get(&target(port)) {
            return refuse(format!(
                "this attested port and port {other}, which is not attested, both lead to {}, so \
                 the program cannot tell their clients apart; give each a `forward_to` of its own",
                port.forward_to
            ));
        }
        for (other, keyless) in &keyless {
            if let Some(name) = acme_name_in(key, keyless).or_else(|| acme_name_in(keyless, key)) {
                return refuse(format!(
                    "this attested port shares the ACME name {name} with port {other}, whose TLS \
                     ends on the parent, so the parent could pass for it; give one of them another name"
                ));
            }
        }
    }
    Ok(())
}

/// Bytes from one port could forge the headers that the other sets, or evade its certificates.
fn disagreement(a: &Ingress, b: &Ingress) -> Option<&'static str> {
    if a.protocol != b.protocol {
        Some("protocol")
    } else {
        (a.client_ca() != b.client_ca()).then_some("client_ca")
    }
}

/// One spelling of `forward_to`, whatever dots and slashes a socket's path has. A relative path is
/// taken from `/`, where an enclave's supervisor runs.
fn target(port: &Ingress) -> Vec<Component<'_>> {
    let mut parts = Vec::new();
    let path = Path::new(port.forward_to.strip_prefix("unix:").unwrap_or(&port.forward_to));
    for part in path.components() {
        match part {
            Component::Normal(_) => parts.push(part),
            Component::ParentDir => _ = parts.pop(),
            _ => {}
        }
    }
    parts
}

/// An ACME name of `key` that `other` is for too.
fn acme_name_in<'a>(key: &'a KeySpec, other: &KeySpec) -> Option<&'a String> {
    key.names.iter().find(|name| key.issuer == Issuer::Acme && other.covers(name))
}
