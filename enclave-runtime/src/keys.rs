//! A port's key, which can arrive late and be replaced.

use std::iter;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion, crypto};
use vestibule_attest::server::{Algorithm, EnclaveKey, HandshakeSigner, KeyRole, TlsKey, Usage};
use vestibule_attest::stream::ALPN;
use vestibule_manifest::{Issuer, KeySpec, KeyType};
use vestibule_transport::protocol::control::{Offer, SignRequest};
use vestibule_transport::{RateLimiter, lock};

use crate::Error;
use crate::boxed::BoxError;

pub(crate) struct KeySlot {
    pub(crate) port: u16,
    pub(crate) spec: KeySpec,
    /// Chrome drops a WebSocket that is asked for a certificate, so only attested streams are asked.
    serves_pages: bool,
    clients: Arc<dyn ClientCertVerifier>,
    current: Mutex<Option<Installed>>,
    signatures: Mutex<RateLimiter>,
}

/// A key whose sessions end here, and the settings for each kind of client.
pub(crate) struct AttestedKey {
    pub(crate) key: TlsKey,
    /// It has its own session cache, so a resumed session was made under this key.
    pub(crate) http: Arc<ServerConfig>,
    pub(crate) stream: Arc<ServerConfig>,
}

enum Installed {
    Attested(Arc<AttestedKey>),
    /// The parent may have begun handshakes with the previous key.
    Signing {
        offer: Offer,
        signer: HandshakeSigner,
        previous: Option<HandshakeSigner>,
    },
}

impl KeySlot {
    pub(crate) fn new(port: u16, spec: KeySpec, serves_pages: bool) -> Result<Self, Error> {
        let rate = spec.keyless.as_ref().map_or(0, |keyless| keyless.signatures_per_second);
        let signatures = Mutex::new(RateLimiter::new(rate, Instant::now()));
        let clients = spec.client_ca.as_deref().map(client_verifier).transpose()?;
        let clients = clients.unwrap_or_else(WebPkiClientVerifier::no_client_auth);
        Ok(Self { port, spec, serves_pages, clients, current: Mutex::new(None), signatures })
    }

    /// Makes a key that fits this slot.
    pub(crate) fn generate(&self) -> Result<EnclaveKey, Error> {
        let role = if self.spec.keyless.is_some() { KeyRole::Signing } else { KeyRole::Attested };
        let algorithm = match self.spec.key_type {
            KeyType::Ecdsa => Algorithm::Ecdsa,
            KeyType::Rsa => Algorithm::Rsa,
        };
        Ok(EnclaveKey::generate(role, algorithm, &self.spec.names)?)
    }

    /// New connections use `key`. Open ones keep theirs, and so do their documents.
    pub(crate) fn install(&self, key: &EnclaveKey) -> Result<(), Error> {
        let installed = match key.usage() {
            Usage::Attested(key) => Installed::Attested(Arc::new(self.configure(key)?)),
            Usage::Signing(signer) => {
                let previous = match &*lock(&self.current) {
                    Some(Installed::Signing { signer, .. }) => Some(signer.clone()),
                    _ => None,
                };
                Installed::Signing { offer: self.describe(key, &signer)?, signer, previous }
            }
        };
        *lock(&self.current) = Some(installed);
        Ok(())
    }

    fn configure(&self, key: TlsKey) -> Result<AttestedKey, rustls::Error> {
        let config = |versions, clients, protocols: &[&[u8]], resumes: bool| {
            let mut config = config(key.certified(), versions, clients, protocols)?;
            if !resumes {
                config.session_storage = Arc::new(NoServerSessionStorage {});
                config.send_tls13_tickets = 0;
            }
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        // A chain of resumed sessions would outlive the client's certificate.
        let resumes = self.spec.client_ca.is_none();
        let clients = match self.serves_pages {
            true => WebPkiClientVerifier::no_client_auth(),
            false => self.clients.clone(),
        };
        let http =
            config(rustls::DEFAULT_VERSIONS, clients, &[b"h2", b"http/1.1", b"http/1.0"], resumes)?;
        let stream = config(&[&rustls::version::TLS13], self.clients.clone(), &[ALPN], false)?;
        Ok(AttestedKey { key, http, stream })
    }

    fn describe(&self, key: &EnclaveKey, signer: &HandshakeSigner) -> Result<Offer, Error> {
        let request = match self.spec.issuer {
            Issuer::Itself => key.signing_request(&self.spec.names)?.pem().unwrap_or_default(),
            Issuer::Acme => String::new(),
        };
        Ok(Offer {
            port: self.port,
            key: signer.hash().0,
            schemes: signer.schemes().map(u16::from).collect(),
            signing_request: request.into_bytes(),
            chain: signer.chain().iter().map(|certificate| certificate.to_vec()).collect(),
        })
    }

    pub(crate) fn is_filled(&self) -> bool {
        lock(&self.current).is_some()
    }

    /// The key, unless the port uses keyless TLS.
    pub(crate) fn attested(&self) -> Option<Arc<AttestedKey>> {
        match &*lock(&self.current) {
            Some(Installed::Attested(key)) => Some(key.clone()),
            _ => None,
        }
    }

    /// What the parent needs to know, if the port uses keyless TLS.
    pub(crate) fn offer(&self) -> Option<Offer> {
        match &*lock(&self.current) {
            Some(Installed::Signing { offer, .. }) => Some(offer.clone()),
            _ => None,
        }
    }

    /// Signs a handshake for the parent, within the rate that the manifest allows.
    pub(crate) fn sign(&self, request: &SignRequest) -> Option<Vec<u8>> {
        let signer = match &*lock(&self.current) {
            Some(Installed::Signing { signer, previous, .. }) => {
                iter::once(signer).chain(previous).find(|key| key.hash().0 == request.key)?.clone()
            }
            _ => return None,
        };
        let is_allowed = lock(&self.signatures).try_acquire(1, Instant::now());
        is_allowed.then(|| signer.sign(request.scheme.into(), &request.message))?
    }
}

/// The provider is named, since the app may enable a second one, and rustls then has no default.
pub(crate) fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

pub(crate) fn server_config(
    key: Arc<CertifiedKey>,
    protocols: &[&[u8]],
) -> Result<Arc<ServerConfig>, rustls::Error> {
    let anyone = WebPkiClientVerifier::no_client_auth();
    config(key, rustls::DEFAULT_VERSIONS, anyone, protocols).map(Arc::new)
}

/// The certificates in `pem`, which the manifest gives under `key`.
pub(crate) fn roots_from(pem: &str, key: &'static str) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    let added = CertificateDer::pem_slice_iter(pem.as_bytes())
        .try_for_each(|root| -> Result<_, BoxError> { Ok(roots.add(root?)?) });
    match added {
        Ok(()) if roots.is_empty() => Err(Error::Roots { key, cause: "there are none".into() }),
        Ok(()) => Ok(roots),
        Err(cause) => Err(Error::Roots { key, cause }),
    }
}

/// It lets a client with no certificate finish the handshake, since a client has to attest the key
/// before it shows one. The server then lets that client do nothing else.
fn client_verifier(pem: &str) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    const KEY: &str = "tls.client_ca";
    let roots = Arc::new(roots_from(pem, KEY)?);
    let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
    builder
        .allow_unauthenticated()
        .build()
        .map_err(|cause| Error::Roots { key: KEY, cause: cause.into() })
}

fn config(
    key: Arc<CertifiedKey>,
    versions: &[&'static SupportedProtocolVersion],
    clients: Arc<dyn ClientCertVerifier>,
    protocols: &[&[u8]],
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(config)
}

#[cfg(test)]
mod tests {
    use rustls::version::{TLS12, TLS13};
    use rustls::{ClientConfig, HandshakeKind};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio_rustls::{TlsAcceptor, TlsConnector};
    use vestibule_manifest::Manifest;

    use super::*;

    impl KeySlot {
        pub(crate) fn for_tls_block(tls: &str) -> Self {
            let text =
                format!("{{version: v1, name: a, ingress: [{{listen_port: 1, tls: {tls}}}]}}");
            let manifest = Manifest::parse(&text, "test").unwrap();
            Self::new(1, manifest.ingress()[0].key().unwrap().clone(), false).unwrap()
        }
    }

    async fn shake_hands(client: &TlsConnector, slot: &KeySlot) -> HandshakeKind {
        let (near, far) = duplex(1 << 16);
        let server = TlsAcceptor::from(slot.attested().unwrap().http.clone());
        let serve = async {
            let mut session = server.accept(far).await.unwrap();
            session.shutdown().await.unwrap();
            session
        };
        let visit = async {
            let mut session = client.connect("a.test".try_into().unwrap(), near).await.unwrap();
            // TLS 1.3's tickets come after the handshake.
            session.read_to_end(&mut Vec::new()).await.unwrap();
            session
        };
        tokio::join!(serve, visit).0.get_ref().1.handshake_kind().unwrap()
    }

    #[tokio::test]
    async fn no_session_resumes_across_a_key_rotation() {
        let slot = KeySlot::for_tls_block("{self_signed: [a.test]}");
        for version in [&TLS12, &TLS13] {
            let keys = [(); 2].map(|()| slot.generate().unwrap());
            let mut roots = RootCertStore::empty();
            for key in &keys {
                let Usage::Attested(key) = key.usage() else { panic!("not attested") };
                roots.add(key.certified().cert[0].clone()).unwrap();
            }
            let client = ClientConfig::builder_with_provider(provider());
            let client = client.with_protocol_versions(&[version]).unwrap();
            let client =
                Arc::new(client.with_root_certificates(roots).with_no_client_auth()).into();
            for key in &keys {
                slot.install(key).unwrap();
                assert_eq!(shake_hands(&client, &slot).await, HandshakeKind::Full);
                assert_eq!(shake_hands(&client, &slot).await, HandshakeKind::Resumed);
            }
        }
    }
}
