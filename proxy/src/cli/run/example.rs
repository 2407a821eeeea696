//! The command that makes a verified request to a simulated enclave.

use std::net::Ipv4Addr;
use std::path::Path;

use vestibule_manifest::{Ingress, Manifest, Protocol};

use crate::owner::address_of;

/// A line for a shell. It is for a port that needs no client certificate, if there is one.
pub(super) fn command(dir: &Path, manifest: &Manifest, listeners: &str) -> Option<String> {
    let needs_certificate = |it: &&Ingress| it.key().is_some_and(|key| key.client_ca.is_some());
    let attested = manifest.ingress().iter().filter(|ingress| is_attested(ingress));
    let ingress = attested.clone().min_by_key(needs_certificate)?;
    let mut address = address_of(listeners, &format!("ingress:{}", ingress.listen_port))?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let action = match ingress.protocol {
        Protocol::Http => format!("request {}", quoted(&format!("https://{address}/"))),
        Protocol::Tcp => format!("verify {}", quoted(&format!("https://{address}"))),
    };
    let policy = quoted(&std::path::absolute(dir).ok()?.join("policy.yaml").to_string_lossy());
    let mut line = format!("vestibule-attest {action} --policy {policy} --allow-simulated");
    if attested.count() > 1 && address.port() != ingress.listen_port {
        line += &format!(" --ingress {}", ingress.listen_port);
    }
    if needs_certificate(&ingress) && ingress.protocol == Protocol::Http {
        line += " --cert client.pem --key client.key";
    }
    Some(line + "\n")
}

/// With no `tls`, an embedded runtime attests the port.
fn is_attested(ingress: &Ingress) -> bool {
    ingress.tls.is_none() || (ingress.key().is_some() && ingress.keyless().is_none())
}

fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
