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
    /// The key that the manifest asks for, and so the names that belong to this port.
    pub(crate) named: Option<KeySpec>,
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
        let port = Port {
            service: service(ingress, settings)?,
            hides_client_address: ingress.hide_client_address,
            named: ingress.key().cloned(),
        };
        ports.insert(ingress.listen_port, port);
    }
    if let Some(&port) = settings.plain.iter().find(|port| !ports.contains_key(port)) {
        return Err(Error::UnknownPlainPort { port, known: ports.into_keys().collect() });
    }
    let sync = Port { service: Service::Sync, hides_client_address: false, named: None };
    ports.extend(settings.manifest.sync().map(|block| (block.listen_port, sync)));
    Ok(ports)
}

/// The port that a TLS server name belongs to, if the manifest gives it to one and not to `port`.
pub(crate) fn other_owner(ports: &BTreeMap<u16, Port>, port: u16, name: &str) -> Option<u16> {
    let name = name.strip_suffix('.').unwrap_or(name);
    if ports.get(&port)?.key()?.spec.covers(name) {
        return None;
    }
    let owns = |other: &Port| other.named.as_ref().is_some_and(|key| key.covers(name));
    ports.iter().find(|(_, other)| owns(other)).map(|(&number, _)| number)
}

fn service(ingress: &Ingress, settings: &Builder) -> Result<Service, Error> {
    let port = ingress.listen_port;
    let tls = |spec| Ok(Service::Tls(Arc::new(KeySlot::new(port, spec))));
    match (&ingress.tls, settings.plain.contains(&port), &settings.supervised) {
        (Some(Tls::Passthrough), _, None) | (None, true, None) => Ok(Service::Plain),
        (Some(_), true, _) => Err(Error::PlainWithTls(port)),
        (Some(Tls::Enclave(spec)), false, _) => tls(spec.clone()),
        (_, _, Some(supervised)) => {
            Passthrough::new(ingress, &supervised.manifest_dir).map(Service::Passthrough)
        }
        (Some(Tls::Files { .. }), false, None) => Err(Error::KeyFile(port)),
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
    fn an_embedded_app_gets_a_passthrough_ports_bytes_as_plain_http() {
        let settings = settings("[{listen_port: 1, tls: passthrough}]");
        for settings in [settings.clone(), settings.plain(1)] {
            assert!(matches!(plan(&settings).unwrap()[&1].service, Service::Plain));
        }
    }

    #[test]
    fn a_name_has_another_owner_only_if_the_manifest_gives_it_to_other_ports_alone() {
        let ports = "[{listen_port: 1}, {listen_port: 2, tls: {self_signed: [a.test, both.test]}},
                      {listen_port: 3, tls: {self_signed: ['*.b.test', both.test]}}]";
        let ports = plan(&settings(ports)).unwrap();
        let owners = |name| [1, 2, 3].map(|port| other_owner(&ports, port, name));
        assert_eq!(owners("a.test."), [Some(2), None, Some(2)]);
        assert_eq!(owners("x.b.test"), [Some(3), Some(3), None]);
        assert_eq!(owners("both.test"), [Some(2), None, None]);
        assert_eq!([owners("localhost"), owners("balancer.test")], [[None; 3]; 2]);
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
