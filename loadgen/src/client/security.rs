//! Which servers a connection trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use vestibule_attest::Verifier;
use vestibule_attest::client::danger;

use crate::error::{Context, Error};

/// A system's whole bundle is about 200 KiB.
const MAX_AUTHORITIES_LEN: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub(crate) enum Security {
    Plain,
    /// TLS, to whomever these settings accept.
    Tls(Arc<ClientConfig>),
    /// TLS, and no request until a fresh document has vouched for the connection.
    Attested(Arc<Verifier>),
}

impl Security {
    pub(crate) fn insecure() -> Self {
        Self::Tls(Arc::new(danger::trust_anyone()))
    }

    /// Trusts the authorities in a PEM file, or else the system's.
    pub(crate) fn certified(authorities: Option<&Path>) -> Result<Self, Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .cannot("set up TLS")?
            .with_root_certificates(authorities.map_or_else(system_roots, roots_in)?)
            .with_no_client_auth();
        // Each new connection stands for a new client, and costs what it does in the other modes.
        config.resumption = Resumption::disabled();
        Ok(Self::Tls(Arc::new(config)))
    }
}

fn system_roots() -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
        (0, _) => Err(Error::unusable(
            "this system has no root certificates; give --ca FILE, --policy FILE or --insecure",
        )),
        _ => Ok(roots),
    }
}

fn roots_in(file: &Path) -> Result<RootCertStore, Error> {
    let step = format!("read certificates from {}", file.display());
    let text = vestibule_manifest::file::read(file, MAX_AUTHORITIES_LEN).cannot(&step)?;
    let text = vestibule_attest::encoding::without_bom(&text);
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(text) {
        roots.add(certificate.cannot(&step)?).cannot(&step)?;
    }
    if roots.is_empty() { Err("it has none in PEM form").cannot(&step) } else { Ok(roots) }
}
