//! Ingress that reaches a supervised program as bytes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use vestibule_attest::encoding::without_bom;
use vestibule_manifest::{Ingress, Tls, file};
use vestibule_transport::link::Stream;
use vestibule_transport::relay::{Relay, RelayError};
use vestibule_transport::{Socket, Truncation, bridge};

use super::program_address::ProgramAddress;
use crate::boxed::BoxError;
use crate::limits::ClientSocket;
use crate::{Error, keys};

/// enclaver reads a port's `key.pem` and `cert.pem` here, whatever the manifest says.
const ENCLAVER_KEYS: &str = "/etc/enclaver/tls/server";

pub(super) struct Passthrough {
    program: ProgramAddress,
    /// Its key is from the image, so no document binds it.
    tls: Option<TlsAcceptor>,
}

/// A client that a [`Relay`] can carry.
pub(super) trait Relayed: ClientSocket + Sync {
    fn relay(
        &self,
        relay: Relay<'_>,
        program: &Socket,
    ) -> impl Future<Output = Result<(), RelayError>> + Send;
}

impl Relayed for Stream {
    async fn relay(&self, relay: Relay<'_>, program: &Socket) -> Result<(), RelayError> {
        relay.from_link(self, program).await
    }
}

impl Relayed for Socket {
    async fn relay(&self, relay: Relay<'_>, program: &Socket) -> Result<(), RelayError> {
        relay.sockets(self, program).await
    }
}

impl Passthrough {
    pub(super) fn new(ingress: &Ingress, manifest_dir: &Path) -> Result<Self, Error> {
        let fixed = Path::new(ENCLAVER_KEYS).join(ingress.listen_port.to_string());
        let tls = match &ingress.tls {
            Some(Tls::Files { .. }) if fixed.is_dir() => {
                Some(load(&fixed.join("key.pem"), &fixed.join("cert.pem"))?)
            }
            Some(Tls::Files { key_file, cert_file }) => {
                Some(load(&manifest_dir.join(key_file), &manifest_dir.join(cert_file))?)
            }
            _ => None,
        };
        Ok(Self { program: ProgramAddress::of(ingress), tls })
    }

    pub(super) async fn serve(
        &self,
        client: impl Relayed,
        relay: Relay<'_>,
        handshake_timeout: Duration,
    ) -> Result<(), BoxError> {
        let Some(acceptor) = &self.tls else {
            let program = Box::pin(self.program.connect()).await?;
            return Ok(client.relay(relay, &program).await?);
        };
        Box::pin(async {
            let client = timeout(handshake_timeout, acceptor.accept(client)).await??;
            let mut program = self.program.connect().await?;
            program.reset_unless_finished()?;
            let bridged = bridge(client, &mut program, Truncation::Abort, &relay).await;
            let Err(error) = bridged else { return Ok(()) };
            relay.linger(&error, &program).await;
            Err(error.into())
        })
        .await
    }
}

fn load(key_file: &Path, cert_file: &Path) -> Result<TlsAcceptor, Error> {
    fn read<T, E: Into<BoxError>>(
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, Error> {
        let parsed = file::read(path, file::SMALL)
            .map_err(BoxError::from)
            .and_then(|bytes| parse(without_bom(&bytes)).map_err(Into::into));
        parsed.map_err(|cause| Error::TlsFile { path: path.to_owned(), cause })
    }
    let key = read(key_file, PrivateKeyDer::from_pem_slice)?;
    let certified = read(cert_file, |pem| -> Result<_, BoxError> {
        let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
        Ok(CertifiedKey::from_der(chain, key, &keys::provider())?)
    })?;
    Ok(keys::server_config(Arc::new(certified), &[])?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_key_file_is_refused() {
        let endless = Path::new("/dev/zero");
        let error = load(endless, endless).err().unwrap().to_string();
        assert_eq!(error, "cannot use \"/dev/zero\" for TLS: it is over 1 MiB");
    }
}
