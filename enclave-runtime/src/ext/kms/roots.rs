//! The roots that KMS's certificate must lead to.

use bcder::{ConstOid, Mode, Oid};
use rustls::RootCertStore;
use rustls::pki_types::TrustAnchor;

use crate::keys;

const COMMON_NAME: ConstOid = Oid(&[85, 4, 3]);
/// How the names of Amazon Trust Services' roots begin. The second has cross-signed the others.
const AMAZON: [&str; 2] = ["Amazon Root CA ", "Starfield Services Root Certificate Authority"];

/// The manifest's, or else Amazon's alone: whoever can pose as KMS can choose every secret.
pub(super) fn trusted(pem: Option<&str>) -> Result<RootCertStore, crate::Error> {
    let is_amazons = |root: &&TrustAnchor<'_>| {
        let name = common_name(root);
        AMAZON.iter().any(|start| name.starts_with(start))
    };
    match pem {
        Some(pem) => keys::roots_from(pem, "kms.roots"),
        None => Ok(webpki_roots::TLS_SERVER_ROOTS.iter().filter(is_amazons).cloned().collect()),
    }
}

/// Empty if the root has none.
pub(super) fn common_name(root: &TrustAnchor<'_>) -> String {
    let mut name = String::new();
    // The subject comes without its outer SEQUENCE, so each part is a message of its own.
    let mut parts = bcder::decode::SliceSource::new(&root.subject);
    while let Ok((kind, value)) = Mode::Der.decode(&mut parts, |part| {
        part.take_set(|set| {
            set.take_sequence(|pair| {
                Ok((Oid::take_from(pair)?, pair.take_primitive(|_, text| text.take_all())?))
            })
        })
    }) {
        if kind == COMMON_NAME {
            name = String::from_utf8_lossy(&value).into_owned();
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_amazons_roots_are_trusted() {
        let mut names: Vec<_> = trusted(None).unwrap().roots.iter().map(common_name).collect();
        names.sort();
        assert_eq!(
            names,
            [
                "Amazon Root CA 1",
                "Amazon Root CA 2",
                "Amazon Root CA 3",
                "Amazon Root CA 4",
                "Starfield Services Root Certificate Authority - G2",
            ]
        );
    }
}
