//! The authority that issues the tests' client certificates.

use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

type Authority = CertifiedIssuer<'static, KeyPair>;

pub(super) static AUTHORITY: LazyLock<Authority> = LazyLock::new(authority);

pub(super) fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key in one PEM text.
pub(super) fn issue(authority: &Authority, last_year: i32) -> String {
    let mut params = CertificateParams::new(["client.test".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "billing");
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let key = KeyPair::generate().unwrap();
    params.signed_by(&key, authority).unwrap().pem() + &key.serialize_pem()
}
