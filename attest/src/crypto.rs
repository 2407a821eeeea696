//! The one choice of a cryptography library: AWS-LC, or ring where that does not build.

#[cfg(not(target_family = "wasm"))]
pub(crate) use aws_lc_rs::{digest, rand, signature};
#[cfg(target_family = "wasm")]
pub(crate) use ring::{digest, rand, signature};
#[cfg(all(feature = "session", not(target_family = "wasm")))]
pub(crate) use rustls::crypto::aws_lc_rs::default_provider as tls_provider;

/// Without AES instructions, ChaCha20 is several times as fast.
#[cfg(all(feature = "session", target_family = "wasm"))]
#[allow(deprecated, reason = "ring has no post-quantum key exchange; security.md says so")]
pub(crate) fn tls_provider() -> rustls::crypto::CryptoProvider {
    use rustls::crypto::{CryptoProvider, ring};
    CryptoProvider {
        cipher_suites: vec![ring::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256],
        ..ring::default_provider()
    }
}
