//! The checks of the `sync` and `acme` blocks.

use super::ports::Ports;
use super::value::{parse_each, parse_one, problem};
use crate::error::Problem;
use crate::{Acme, Destination, Egress, KeySync, Role, Upgrades, schema};

pub(super) fn sync(
    block: schema::KeySync,
    rules: &Egress,
    ports: &mut Ports,
) -> Result<KeySync, Problem> {
    let listen_port = ports.claim_public(&block.listen_port, "sync.listen_port")?;
    if block.peers.value.is_empty() {
        return Err(problem(&block.peers, "sync.peers", "list at least one name"));
    }
    let role = block.role.map(|role| parse_one(&role, "sync.role", parse_role));
    let upgrades = block.upgrades.map(|schema::Upgrades { signer, version }| {
        Ok(Upgrades { signer: parse_one(&signer, "sync.upgrades.signer", signer_pcr)?, version })
    });
    Ok(KeySync {
        listen_port,
        peers: parse_each(&block.peers.value, "sync.peers", |peer| {
            permitted(peer, listen_port, rules)
        })?,
        role: role.transpose()?.unwrap_or(Role::Own),
        upgrades: upgrades.transpose()?,
    })
}

fn parse_role(text: &str) -> Result<Role, &'static str> {
    match text {
        "any" => Ok(Role::Any),
        arn if arn.starts_with("arn:") && arn.contains(":role/") => Ok(Role::Named(arn.to_owned())),
        _ => Err("expected `any`, or a role's ARN such as arn:aws:iam::123456789012:role/NAME"),
    }
}

fn signer_pcr(text: &str) -> Result<[u8; 48], &'static str> {
    match hex::FromHex::from_hex(text) {
        Ok(pcr) if pcr == [0; 48] => Err("every unsigned image has a PCR8 of zeros"),
        parsed => parsed.map_err(|_| "expected the signer's PCR8, which is 96 hex digits"),
    }
}

pub(super) fn acme(block: schema::Acme, rules: &Egress) -> Result<Acme, Problem> {
    let directory = parse_one(&block.directory, "acme.directory", |url| {
        let rest = url.strip_prefix("https://").ok_or("expected an https:// URL")?;
        permitted(rest.split('/').next().unwrap_or(rest), 443, rules).map(|_| url.to_owned())
    })?;
    let contact = parse_each(block.contact.iter().flatten(), "acme.contact", |contact| {
        let address = contact.strip_prefix("mailto:").unwrap_or(contact);
        address
            .contains('@')
            .then(|| format!("mailto:{address}"))
            .ok_or("expected an email address")
    })?;
    if let Some(roots) = block.roots.as_ref().filter(|pem| !pem.value.contains("-----BEGIN")) {
        let message = "expected the certificates themselves, in PEM, so that they are measured";
        return Err(problem(roots, "acme.roots", message));
    }
    Ok(Acme { directory, contact, roots: block.roots.map(|roots| roots.value) })
}

/// These blocks grant no egress by themselves, so that one list says all that leaves the enclave.
fn permitted(text: &str, default_port: u16, rules: &Egress) -> Result<Destination, String> {
    let destination = Destination::parse_or(text, default_port).map_err(|why| why.to_string())?;
    match rules.decide(&destination) {
        decision if decision.is_allowed() => Ok(destination),
        decision => Err(format!("{decision}; the egress rules must permit {destination}")),
    }
}
