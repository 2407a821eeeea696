//! The folder in which the proxy leaves signing requests, and the operator leaves certificates.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, io};
use vestibule_transport::lock;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;
use vestibule_attest::Sha256;
use vestibule_attest::encoding::without_bom;
use vestibule_transport::link::control::Offer;

const PERIOD: Duration = Duration::from_millis(500);

type Chain = Vec<CertificateDer<'static>>;

#[derive(Debug)]
pub(crate) struct Certificates {
    dir: Option<PathBuf>,
    /// The keys that are on offer, by the stem of their files' names.
    keys: Mutex<BTreeMap<String, Weak<Issued>>>,
}

/// What the operator's CA has issued for one key.
#[derive(Debug)]
pub(crate) struct Issued {
    key: Sha256,
    signing_request: Vec<u8>,
    chain: Mutex<Option<Chain>>,
    /// So that a fault is logged once, and not at each look.
    last_fault: Mutex<String>,
}

impl Certificates {
    pub(crate) fn new(dir: Option<PathBuf>) -> io::Result<Self> {
        dir.as_ref().map(fs::create_dir_all).transpose()?;
        Ok(Self { dir, keys: Mutex::default() })
    }

    /// Looks for the key's certificate for as long as the result is kept.
    pub(crate) fn watch(&self, offer: &Offer) -> Arc<Issued> {
        let key = Sha256(offer.key);
        let stem = format!("{}-{:.16}", offer.port, key.to_string());
        let mut keys = lock(&self.keys);
        keys.retain(|_, issued| issued.strong_count() > 0);
        keys.get(&stem).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (chain, last_fault) = Default::default();
            let signing_request = offer.signing_request.clone();
            let issued = Arc::new(Issued { key, signing_request, chain, last_fault });
            // Now, so that after a restart of the proxy no client sees the self-signed one.
            self.look(&stem, &issued, false);
            keys.insert(stem, Arc::downgrade(&issued));
            issued
        })
    }

    pub(crate) async fn follow(&self) -> Infallible {
        while self.dir.is_some() {
            tokio::time::sleep(PERIOD).await;
            let keys = lock(&self.keys).clone();
            for (stem, issued) in keys {
                issued.upgrade().inspect(|issued| self.look(&stem, issued, true));
            }
        }
        std::future::pending().await
    }

    /// Requests are written only on the timer, so that a broken enclave cannot fill the disk quickly.
    fn look(&self, stem: &str, issued: &Issued, may_write: bool) {
        let Some(dir) = self.dir.as_ref().filter(|_| !issued.signing_request.is_empty()) else {
            return;
        };
        let (request, chain) = (dir.join(format!("{stem}.csr")), dir.join(format!("{stem}.pem")));
        let outcome = if chain.exists() {
            issued.load(&chain).map_err(|error| format!("cannot use {chain:?}: {error}"))
        } else if may_write && !request.exists() {
            let written = fs::write(&request, &issued.signing_request);
            written
                .map(|()| {
                    tracing::info!("wrote {request:?}; put its certificate chain in {chain:?}")
                })
                .map_err(|error| format!("cannot write {request:?}: {error}"))
        } else {
            Ok(())
        };
        let fault = outcome.err().unwrap_or_default();
        if std::mem::replace(&mut *lock(&issued.last_fault), fault.clone()) != fault
            && !fault.is_empty()
        {
            tracing::warn!("{fault}");
        }
    }
}

impl Issued {
    pub(super) fn chain(&self) -> Option<Chain> {
        lock(&self.chain).clone()
    }

    fn load(&self, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
        let pem = fs::read(path)?;
        let chain: Chain =
            CertificateDer::pem_slice_iter(without_bom(&pem)).collect::<Result<_, _>>()?;
        let leaf =
            ParsedCertificate::try_from(chain.first().ok_or("it holds no PEM certificate")?)?;
        if Sha256::of(&leaf.subject_public_key_info()) != self.key {
            return Err("its first certificate is for another key".into());
        }
        if lock(&self.chain).replace(chain.clone()) != Some(chain) {
            tracing::info!("serving {path:?}");
        }
        Ok(())
    }
}
