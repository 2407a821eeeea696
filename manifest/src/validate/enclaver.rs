//! Tells enclaver's own manifests from ours.

use crate::Rule;
use crate::schema::{Document, Egress, Ingress, TlsSetting};

/// Whether it has the keys that enclaver requires, and none that enclaver would refuse.
pub(super) fn is_enclavers(document: &Document) -> bool {
    let Document { target, sources, ingress, egress, kms, logs, nitriding, sync, acme, .. } =
        document;
    let added = [
        kms.is_some(),
        logs.is_some(),
        nitriding.is_some(),
        sync.is_some(),
        acme.is_some(),
        document.metrics.is_some(),
        document.settings.is_some(),
        document.secrets.is_some(),
    ];
    target.is_some()
        && sources.is_some()
        && !added.contains(&true)
        && !ingress.iter().flatten().any(adds_to_ingress)
        && !egress.iter().any(|block| adds_to_egress(&block.value))
}

fn adds_to_ingress(entry: &Ingress) -> bool {
    let Ingress { listen_port: _, tls, protocol, hide_client_address, forward_to, browser_origins } =
        entry;
    // No other key may stand beside `key_file` and `cert_file`.
    let is_files = |setting: &TlsSetting| matches!(setting, TlsSetting::Block(block) if block.key_file.is_some());
    hide_client_address.is_some()
        || protocol.is_some()
        || forward_to.is_some()
        || browser_origins.is_some()
        || tls.as_ref().is_some_and(|setting| !is_files(&setting.value))
}

fn adds_to_egress(block: &Egress) -> bool {
    let Egress { proxy_port: _, allow, deny, transparent } = block;
    let is_ours =
        |text: &str| Rule::parse(text).is_ok_and(|rule| rule.port.is_some() || rule.is_udp);
    transparent.is_some() || allow.iter().chain(deny).flatten().any(|rule| is_ours(&rule.value))
}
