//! The folder in which the proxy leaves signing requests, and the operator leaves certificates.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;
use vestibule_attest::Sha256;
use vestibule_attest::encoding::without_bom;
use vestibule_manifest::file;
use vestibule_transport::lock;
use vestibule_transport::protocol::control::Offer;

use crate::error::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Two writes that are closer together than this may leave a file with the same timestamps.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

type Chain = Vec<CertificateDer<'static>>;

#[derive(Debug)]
pub(crate) struct Certificates {
    dir: Option<PathBuf>,
    /// The keys that are on offer, by the stem of their files' names.
    keys: Mutex<BTreeMap<String, Weak<Issued>>>,
}

/// What the operator's CA has issued for one key.
#[derive(Debug)]
pub(super) struct Issued {
    key: Sha256,
    signing_request: Vec<u8>,
    chain: Mutex<Option<Chain>>,
    /// The version of the file that `chain` came from.
    loaded: Mutex<Option<FileVersion>>,
    /// So that an error is logged once, and not at each poll.
    last_error: Mutex<Option<String>>,
}

impl Certificates {
    pub(super) fn new(dir: Option<PathBuf>) -> Result<Self, Error> {
        if let Some(path) = &dir {
            fs::create_dir_all(path).map_err(|error| Error::File {
                path: path.clone(),
                problem: format!("cannot create the folder for --certificates: {error}"),
            })?;
        }
        Ok(Self { dir, keys: Mutex::default() })
    }

    /// Polls for the key's certificate for as long as the result is kept.
    pub(super) fn watch(&self, offer: &Offer) -> Arc<Issued> {
        let key = Sha256(offer.key);
        let stem = format!("{}-{:.16}", offer.port, key.to_string());
        let mut keys = lock(&self.keys);
        keys.retain(|_, issued| issued.strong_count() > 0);
        keys.get(&stem).and_then(Weak::upgrade).unwrap_or_else(|| {
            let issued = Arc::new(Issued::new(key, offer.signing_request.clone()));
            // Now, so that after a restart of the proxy no client sees the self-signed one.
            self.refresh(&stem, &issued, false);
            keys.insert(stem, Arc::downgrade(&issued));
            issued
        })
    }

    pub(crate) async fn follow(&self) -> Infallible {
        while self.dir.is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
            let keys = lock(&self.keys).clone();
            for (stem, issued) in keys {
                issued.upgrade().inspect(|issued| self.refresh(&stem, issued, true));
            }
        }
        std::future::pending().await
    }

    /// Requests are written only on the timer, so that a broken enclave cannot fill the disk quickly.
    fn refresh(&self, stem: &str, issued: &Issued, may_write: bool) {
        let Some(dir) = self.dir.as_ref().filter(|_| !issued.signing_request.is_empty()) else {
            return;
        };
        let request = dir.join(format!("{stem}.csr"));
        let chain = dir.join(format!("{stem}.pem"));
        let outcome = if chain.exists() {
            let loaded = issued.load_if_changed(&chain, SystemTime::now());
            loaded.map_err(|error| format!("cannot use {chain:?}: {error}"))
        } else if may_write && !request.exists() {
            fs::write(&request, &issued.signing_request)
                .map(|()| {
                    tracing::info!("wrote {request:?}; put its certificate chain in {chain:?}")
                })
                .map_err(|error| format!("cannot write {request:?}: {error}"))
        } else {
            Ok(())
        };
        let error = outcome.err();
        let previous = std::mem::replace(&mut *lock(&issued.last_error), error.clone());
        if error != previous
            && let Some(error) = error
        {
            tracing::warn!("{error}");
        }
    }
}

impl Issued {
    fn new(key: Sha256, signing_request: Vec<u8>) -> Self {
        Self {
            key,
            signing_request,
            chain: None.into(),
            loaded: None.into(),
            last_error: None.into(),
        }
    }

    pub(super) fn chain(&self) -> Option<Chain> {
        lock(&self.chain).clone()
    }

    /// A file that cannot be used is tried again at each call, and the last good chain stays.
    fn load_if_changed(
        &self,
        path: &Path,
        now: SystemTime,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let version = FileVersion::of(&fs::metadata(path)?, now);
        if version.is_some() && version == *lock(&self.loaded) {
            return Ok(());
        }
        let pem = file::read(path, file::SMALL)?;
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
        *lock(&self.loaded) = version;
        Ok(())
    }
}

/// Changes whenever a file is written or replaced. Unlike mtime, no copy can preserve a ctime.
#[derive(Debug, PartialEq)]
struct FileVersion {
    device: u64,
    inode: u64,
    ctime: SystemTime,
}

impl FileVersion {
    /// `None` if the file has changed so recently that another write might not show.
    fn of(file: &fs::Metadata, now: SystemTime) -> Option<Self> {
        let since_epoch =
            Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        let ctime = SystemTime::UNIX_EPOCH.checked_add(since_epoch)?;
        let is_settled = now.duration_since(ctime).ok()? >= TIMESTAMP_RESOLUTION;
        is_settled.then(|| Self { device: file.dev(), inode: file.ino(), ctime })
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, PublicKeyData};

    use super::*;

    #[test]
    fn an_endless_chain_is_refused() {
        let issued = Issued::new(Sha256::of(b""), Vec::new());
        let error = issued.load_if_changed(Path::new("/dev/zero"), SystemTime::now()).unwrap_err();
        assert_eq!(error.to_string(), "it is over 1 MiB");
    }

    #[test]
    fn a_chain_is_read_again_only_if_its_file_may_have_changed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("chain.pem");
        let key = KeyPair::generate().unwrap();
        let issued = Issued::new(Sha256::of(&key.subject_public_key_info()), Vec::new());
        let load = |now| {
            issued.load_if_changed(&path, now).unwrap();
            lock(&issued.chain).take()
        };
        for _renewal in 0..2 {
            let certificate = CertificateParams::default().self_signed(&key).unwrap();
            fs::write(dir.path().join("new"), certificate.pem()).unwrap();
            fs::rename(dir.path().join("new"), &path).unwrap();
            let chain = Some(vec![certificate.der().clone()]);
            let written = fs::metadata(&path).unwrap().modified().unwrap();
            let later = written + Duration::from_secs(3600);

            assert_eq!(load(later), chain);
            assert_eq!(load(later), None);
            assert_eq!(load(written), chain, "a file that is still new is always read");
            assert_eq!(load(later), chain);
        }
    }
}
