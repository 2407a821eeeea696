//! What ties a document to one TLS connection.

use std::fmt;

use crate::Sha256;

/// One side's own view of a TLS connection, for comparison with what the enclave signed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TlsBinding {
    pub(crate) key: Sha256,
    pub(crate) exporter: Option<[u8; 32]>,
}

impl TlsBinding {
    /// The RFC 9266 label. The exporter value is 32 bytes, with an empty context.
    pub const EXPORTER_LABEL: &[u8] = b"EXPORTER-Channel-Binding";

    /// Describes a connection by the server's SubjectPublicKeyInfo, in DER, and by its exporter
    /// value, which is `None` before TLS 1.3.
    ///
    /// A client must have checked that this key signed this connection's handshake. A resumed
    /// session has no such signature.
    pub fn new(server_key: &[u8], exporter: Option<[u8; 32]>) -> Self {
        Self { key: Sha256::of(server_key), exporter }
    }

    /// The hash of the server's SubjectPublicKeyInfo.
    pub fn key(&self) -> Sha256 {
        self.key
    }
}

impl fmt::Debug for TlsBinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsBinding").field("key", &self.key).finish_non_exhaustive()
    }
}

/// The exporter value of a finished TLS 1.3 handshake.
///
/// TLS 1.2's is left out: without the extended master secret, two sessions can share one.
#[cfg(any(feature = "session", feature = "server"))]
pub(crate) fn exporter<Side>(connection: &rustls::ConnectionCommon<Side>) -> Option<[u8; 32]> {
    if connection.protocol_version()? != rustls::ProtocolVersion::TLSv1_3 {
        return None;
    }
    connection.export_keying_material([0; 32], TlsBinding::EXPORTER_LABEL, None).ok()
}

/// The hash of the TLS certificate in nitriding's `user_data`, in either of its layouts.
pub(crate) fn nitriding_certificate(user_data: &[u8]) -> Option<Sha256> {
    const MULTIHASH: &[u8] = &[0x12, 0x20];
    const LAYOUTS: [(&[u8], &[u8]); 2] = [(MULTIHASH, MULTIHASH), (b"sha256:", b";sha256:")];
    LAYOUTS.into_iter().find_map(|(before, between)| {
        let (certificate, rest) = user_data.strip_prefix(before)?.split_first_chunk()?;
        let app_hash = rest.strip_prefix(between)?;
        (app_hash.len() == 32).then_some(Sha256(*certificate))
    })
}
