//! What each of the manifest's public ports is for.

use std::collections::BTreeMap;
use std::sync::Arc;

use vestibule_manifest::{Ingress, KeySpec, Protocol, Tls};

use super::passthrough::Passthrough;
use crate::Error;
use crate::config::Config;
use crate::keys::KeySlot;

pub(crate) struct Ports(BTreeMap<u16, Port>);

pub(super) struct Port {
    pub(super) service: Service,
    pub(super) hides_client_address: bool,
    pub(super) protocol: Protocol,
    pub(super) browser_origins: Arc<[String]>,
    /// The key that the manifest asks for, and so the names that belong to this port.
    named: Option<KeySpec>,
}

pub(super) enum Service {
    /// HTTP, for the app.
    Plain,
    /// TLS with a key that the enclave made, and then the port's protocol. With keyless TLS, the
    /// key only signs.
    Tls(Arc<KeySlot>),
    /// Bytes, for a supervised program.
    Passthrough(Passthrough),
    /// Bytes, for the hook that is registered for this port.
    Extension(u16),
}

impl Ports {
    /// Checks the configuration against the manifest. It makes no key.
    pub(crate) fn plan(config: &Config) -> Result<Self, Error> {
        let mut ports = BTreeMap::new();
        for ingress in config.manifest.ingress() {
            let port = Port {
                service: service(ingress, config)?,
                hides_client_address: ingress.hide_client_address,
                protocol: ingress.protocol,
                browser_origins: ingress.browser_origins.clone().into(),
                named: ingress.key().cloned(),
            };
            ports.insert(ingress.listen_port, port);
        }
        if let Some(&port) = config.plain.iter().find(|port| !ports.contains_key(port)) {
            return Err(Error::UnknownPlainPort { port, known: ports.into_keys().collect() });
        }
        for port in config.manifest.public_ports() {
            ports.entry(port).or_insert(Port {
                service: Service::Extension(port),
                hides_client_address: false,
                protocol: Protocol::default(),
                browser_origins: Arc::default(),
                named: None,
            });
        }
        Ok(Self(ports))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Arc<KeySlot>> {
        self.0.values().filter_map(Port::key)
    }

    pub(super) fn get(&self, port: u16) -> Option<&Port> {
        self.0.get(&port)
    }

    /// The ingress ports with this `protocol`.
    pub(super) fn serving(&self, protocol: Protocol) -> impl Iterator<Item = u16> {
        let ingress =
            self.0.iter().filter(|(_, port)| !matches!(port.service, Service::Extension(_)));
        ingress.filter(move |(_, port)| port.protocol == protocol).map(|(&number, _)| number)
    }

    pub(super) fn carries_bytes(&self, port: u16) -> bool {
        self.get(port).is_some_and(|port| {
            port.protocol == Protocol::Tcp || matches!(port.service, Service::Passthrough(_))
        })
    }

    /// Whether a client that asks for the port `wanted`, under a TLS server name, can mean no
    /// attested port but `port`, where the parent has sent it.
    pub(super) fn is_selected(&self, port: u16, wanted: u16, name: Option<&str>) -> bool {
        let mut others = (self.0.iter().filter(|&(&number, _)| number != port))
            .filter_map(|(_, other)| other.key().filter(|slot| slot.spec.keyless.is_none()));
        // A port's default name is not one that its clients have chosen it by.
        let named = self.get(port).and_then(|port| port.named.as_ref());
        let own_name =
            name.map(without_root).filter(|name| named.is_some_and(|key| key.covers(name)));
        wanted == port || others.all(|other| own_name.is_some_and(|name| !other.spec.covers(name)))
    }

    /// The port that a TLS server name belongs to, if the manifest gives it to one and not to `port`.
    pub(super) fn other_owner(&self, port: u16, name: &str) -> Option<u16> {
        let name = without_root(name);
        if self.get(port)?.key()?.spec.covers(name) {
            return None;
        }
        let owns = |other: &Port| other.named.as_ref().is_some_and(|key| key.covers(name));
        self.0.iter().find(|(_, other)| owns(other)).map(|(&number, _)| number)
    }
}

impl Port {
    fn key(&self) -> Option<&Arc<KeySlot>> {
        match &self.service {
            Service::Tls(slot) => Some(slot),
            _ => None,
        }
    }
}

fn without_root(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name)
}

fn service(ingress: &Ingress, config: &Config) -> Result<Service, Error> {
    let port = ingress.listen_port;
    let serves_pages = !ingress.browser_origins.is_empty();
    let tls = |spec| Ok(Service::Tls(Arc::new(KeySlot::new(port, spec, serves_pages)?)));
    match (&ingress.tls, config.plain.contains(&port), &config.supervised) {
        (_, true, _) if ingress.protocol == Protocol::Tcp => Err(Error::NoTcpHandler(port)),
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
    use crate::{Builder, Manifest};

    fn plan(builder: &Builder) -> Result<Ports, Error> {
        Ports::plan(&builder.0)
    }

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
            ports.0.values().map(|port| port.key().map(|slot| slot.spec.names.join(" "))).collect();
        assert_eq!(names, [Some("localhost".into()), None, Some("a.test".into())]);
    }

    #[test]
    fn an_embedded_app_gets_a_passthrough_ports_bytes_as_plain_http() {
        let settings = settings("[{listen_port: 1, tls: passthrough}]");
        for settings in [settings.clone(), settings.plain(1)] {
            assert!(matches!(plan(&settings).unwrap().0[&1].service, Service::Plain));
        }
    }

    #[test]
    fn a_name_has_another_owner_only_if_the_manifest_gives_it_to_other_ports_alone() {
        let ports = "[{listen_port: 1}, {listen_port: 2, tls: {self_signed: [a.test, both.test]}},
                      {listen_port: 3, tls: {self_signed: ['*.b.test', both.test]}}]";
        let ports = plan(&settings(ports)).unwrap();
        let owners = |name| [1, 2, 3].map(|port| ports.other_owner(port, name));
        assert_eq!(owners("a.test."), [Some(2), None, Some(2)]);
        assert_eq!(owners("x.b.test"), [Some(3), Some(3), None]);
        assert_eq!(owners("both.test"), [Some(2), None, None]);
        assert_eq!([owners("localhost"), owners("balancer.test")], [[None; 3]; 2]);
    }

    #[test]
    fn among_attested_ports_only_its_number_or_a_name_of_its_own_selects_one() {
        let ports = "[{listen_port: 1}, {listen_port: 2, tls: {self_signed: [a.test, both.test]}},
                      {listen_port: 3, tls: {self_signed: ['*.b.test', both.test]}}]";
        let ports = plan(&settings(ports)).unwrap();
        let selected = |wanted, name| {
            Vec::from_iter((1..=3).filter(|&port| ports.is_selected(port, wanted, name)))
        };
        assert_eq!(selected(443, Some("a.test.")), [2]);
        assert_eq!(selected(443, Some("x.b.test")), [3]);
        for name in [None, Some("both.test"), Some("localhost"), Some("balancer.test")] {
            assert_eq!((selected(443, name), selected(3, name)), (vec![], vec![3]), "{name:?}");
        }

        let alone = "[{listen_port: 1}, {listen_port: 2, tls: passthrough},
            {listen_port: 3, tls: {self_signed: [a.test], session_keys: outside, backend: 'b:80'}}]";
        assert!(plan(&settings(alone)).unwrap().is_selected(1, 443, None));
    }

    #[test]
    fn a_key_from_a_file_and_a_wrong_plain_port_are_refused() {
        let files = settings("[{listen_port: 1, tls: {key_file: k, cert_file: c}}]");
        assert!(matches!(plan(&files), Err(Error::KeyFile(1))));
        assert!(matches!(plan(&files.plain(1)), Err(Error::PlainWithTls(1))));
        let unknown = plan(&crate::builder().plain(80));
        assert!(matches!(unknown, Err(Error::UnknownPlainPort { port: 80, .. })));
    }
}
