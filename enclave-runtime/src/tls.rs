//! Which ports speak TLS, and with which key.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use tokio_rustls::TlsAcceptor;
use vestibule_attest::server::TlsKey;
use vestibule_manifest::{Manifest, Tls};

use crate::Error;

/// Each ingress port, with the names for its certificate unless it is plain.
pub(crate) fn plan(
    manifest: &Manifest,
    plain: &[u16],
) -> Result<BTreeMap<u16, Option<Vec<String>>>, Error> {
    let mut ports = BTreeMap::new();
    for ingress in manifest.ingress() {
        let port = ingress.listen_port;
        let names = match (&ingress.tls, plain.contains(&port)) {
            (None, true) => None,
            (None, false) => Some(vec!["localhost".to_owned()]),
            (Some(_), true) => return Err(Error::PlainWithTls(port)),
            (Some(Tls::SelfSigned(names)), false) => Some(names.clone()),
            (Some(Tls::Files { .. }), false) => return Err(Error::KeyFile(port)),
        };
        ports.insert(port, names);
    }
    match plain.iter().find(|port| !ports.contains_key(port)) {
        Some(&port) => Err(Error::UnknownPlainPort { port, known: ports.into_keys().collect() }),
        None => Ok(ports),
    }
}

/// An ingress port, ready to serve.
pub(crate) struct Port {
    pub(crate) tls: Option<PortTls>,
    pub(crate) hides_client_address: bool,
}

/// Makes the keys for a [`plan`] of `manifest`.
pub(crate) fn generate(
    manifest: &Manifest,
    plan: BTreeMap<u16, Option<Vec<String>>>,
) -> Result<BTreeMap<u16, Port>, Error> {
    let ports = manifest.ingress().iter().map(|ingress| {
        let tls = plan[&ingress.listen_port].as_deref().map(PortTls::generate).transpose()?;
        Ok((ingress.listen_port, Port { tls, hides_client_address: ingress.hide_client_address }))
    });
    ports.collect()
}

/// One port's TLS. Its session cache is its own, so a resumed session was made under this key.
pub(crate) struct PortTls {
    pub(crate) key: TlsKey,
    pub(crate) acceptor: TlsAcceptor,
}

impl PortTls {
    fn generate(names: &[String]) -> Result<Self, Error> {
        let key = TlsKey::generate(names)?;
        // Named, since the app may enable a second provider, and rustls then has no default.
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key.certified())));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Self { key, acceptor: Arc::new(config).into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(ingress: &str) -> Manifest {
        Manifest::parse(&format!("version: v1\nname: test\ningress: {ingress}\n"), "test").unwrap()
    }

    #[test]
    fn every_port_has_tls_unless_the_code_says_otherwise() {
        let ports =
            "[{listen_port: 1}, {listen_port: 2}, {listen_port: 3, tls: {self_signed: [a.test]}}]";
        let names = |name: &str| Some(vec![name.to_owned()]);
        let expected = [(1, names("localhost")), (2, None), (3, names("a.test"))];
        assert_eq!(plan(&manifest(ports), &[2]).unwrap(), expected.into());
    }

    #[test]
    fn a_key_from_a_file_and_a_wrong_plain_port_are_refused() {
        let files = manifest("[{listen_port: 1, tls: {key_file: k, cert_file: c}}]");
        assert!(matches!(plan(&files, &[]), Err(Error::KeyFile(1))));
        assert!(matches!(plan(&files, &[1]), Err(Error::PlainWithTls(1))));
        assert!(matches!(
            plan(&Manifest::default(), &[80]),
            Err(Error::UnknownPlainPort { port: 80, .. })
        ));
    }
}
