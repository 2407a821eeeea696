//! What each port is for.

use std::collections::BTreeMap;
use std::sync::Arc;

use vestibule_manifest::{Ingress, KeySpec, Tls};

use crate::keys::KeySlot;
use crate::passthrough::Passthrough;
use crate::{Builder, Error};

/// A port that the parent's clients reach.
pub(crate) struct Port {
    pub(crate) service: Service,
    pub(crate) hides_client_address: bool,
}

pub(crate) enum Service {
    /// HTTP, for the app.
    Plain,
    /// TLS with a key that the enclave made. If its sessions end here, HTTP follows.
    Tls(Arc<KeySlot>),
    /// Bytes, for a supervised program.
    Passthrough(Passthrough),
    /// Peers that ask for the fleet's state.
    Sync,
}

impl Port {
    pub(crate) fn key(&self) -> Option<&Arc<KeySlot>> {
        match &self.service {
            Service::Tls(slot) => Some(slot),
            _ => None,
        }
    }
}

/// Checks the settings against the manifest. It makes no key.
pub(crate) fn plan(settings: &Builder) -> Result<BTreeMap<u16, Port>, Error> {
    let mut ports = BTreeMap::new();
    for ingress in settings.manifest.ingress() {
        let (service, hides_client_address) =
            (service(ingress, settings)?, ingress.hide_client_address);
        ports.insert(ingress.listen_port, Port { service, hides_client_address });
    }
    if let Some(&port) = settings.plain.iter().find(|port| !ports.contains_key(port)) {
        return Err(Error::UnknownPlainPort { port, known: ports.into_keys().collect() });
    }
    let sync = Port { service: Service::Sync, hides_client_address: false };
    ports.extend(settings.manifest.sync().map(|block| (block.listen_port, sync)));
    Ok(ports)
}

fn service(ingress: &Ingress, settings: &Builder) -> Result<Service, Error> {
    let port = ingress.listen_port;
    let tls = |spec| Ok(Service::Tls(Arc::new(KeySlot::new(port, spec))));
    match (&ingress.tls, settings.plain.contains(&port), &settings.supervised) {
        (Some(_), true, _) => Err(Error::PlainWithTls(port)),
        (Some(Tls::Enclave(spec)), false, _) => tls(spec.clone()),
        (_, _, Some(supervised)) => {
            Passthrough::new(ingress, &supervised.manifest_dir).map(Service::Passthrough)
        }
        (Some(Tls::Files { .. }), false, None) => Err(Error::KeyFile(port)),
        (None, true, None) => Ok(Service::Plain),
        (None, false, None) => tls(KeySpec::self_signed(vec!["localhost".to_owned()])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Manifest;

    fn settings(ingress: &str) -> Builder {
        let text = format!("version: v1\nname: test\ningress: {ingress}\n");
        crate::builder().manifest(Manifest::parse(&text, "test").unwrap())
    }

    #[test]
    fn every_port_has_tls_unless_the_code_says_otherwise() {
        let ports =
            "[{listen_port: 1}, {listen_port: 2}, {listen_port: 3, tls: {self_signed: [a.test]}}]";
        let ports = plan(&settings(ports).plain(2)).unwrap();
        let names: Vec<_> =
            ports.values().map(|port| port.key().map(|slot| slot.spec.names.join(" "))).collect();
        assert_eq!(names, [Some("localhost".into()), None, Some("a.test".into())]);
    }

    #[test]
    fn a_key_from_a_file_and_a_wrong_plain_port_are_refused() {
        let files = settings("[{listen_port: 1, tls: {key_file: k, cert_file: c}}]");
        assert!(matches!(plan(&files), Err(Error::KeyFile(1))));
        assert!(matches!(plan(&files.plain(1)), Err(Error::PlainWithTls(1))));
        assert!(matches!(
            plan(&crate::builder().plain(80)),
            Err(Error::UnknownPlainPort { port: 80, .. })
        ));
    }
}
