//! The simulator's certificates, with the constraints, lifetimes and size of AWS's.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use rcgen::KeyUsagePurpose::{ContentCommitment, CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{
    BasicConstraints, CertificateParams, CrlDistributionPoint, DistinguishedName, DnType, IsCa,
    Issuer, KeyPair, PKCS_ECDSA_P384_SHA384,
};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use super::Error;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);
const LEAF_LIFETIME: Duration = Duration::from_secs(3 * 3600);

/// The root certificate and its key.
#[derive(Debug)]
pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    root: CertificateDer<'static>,
    pub(super) root_pem: String,
}

/// A leaf key, and the chain that vouches for it.
#[derive(Debug)]
pub(super) struct Credentials {
    /// The root first.
    pub(super) cabundle: Vec<CertificateDer<'static>>,
    pub(super) leaf: CertificateDer<'static>,
    pub(super) key: EcdsaKeyPair,
    issued: SystemTime,
}

impl Authority {
    /// Makes a new root, as the text that [`load`](Self::load) reads: its key, then its certificate.
    pub(super) fn generate(now: SystemTime) -> Result<String, Error> {
        let key = new_key()?;
        let root = root_params(now).self_signed(&key).map_err(Error::simulator_failed)?;
        Ok(key.serialize_pem() + &root.pem())
    }

    pub(super) fn load(text: &str) -> Option<Self> {
        let (key_pem, root_pem) = text.split_at(text.find("-----BEGIN CERTIFICATE")?);
        Some(Self {
            // An issuer takes only its name and usage from the parameters, not its dates.
            issuer: Issuer::new(root_params(UNIX_EPOCH + DAY), KeyPair::from_pem(key_pem).ok()?),
            root: CertificateDer::from_pem_slice(root_pem.as_bytes()).ok()?,
            root_pem: root_pem.to_owned(),
        })
    }

    /// Makes everything below the root anew.
    pub(super) fn issue(&self, module_id: &str, now: SystemTime) -> Result<Credentials, Error> {
        let mut cabundle = vec![self.root.clone()];
        let mut issuer = None;
        for (name, path_len, age, lifetime) in [
            ("regional", 2, DAY, 20 * DAY),
            ("zonal", 1, 6 * HOUR, 6 * DAY),
            ("instance", 0, HOUR, DAY),
        ] {
            let mut params = params(&format!("{module_id}.{name}.simulated"), now - age, lifetime);
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(path_len));
            params.use_authority_key_identifier_extension = true;
            params.key_usages = vec![KeyCertSign];
            if path_len > 0 {
                params.key_usages.extend([DigitalSignature, CrlSign]);
                let uris = vec![format!("http://crl.simulated.invalid/{name}/{module_id}.crl")];
                params.crl_distribution_points = vec![CrlDistributionPoint { uris }];
            }
            let key = new_key()?;
            let certificate = params.signed_by(&key, issuer.as_ref().unwrap_or(&self.issuer));
            cabundle.push(certificate.map_err(Error::simulator_failed)?.into());
            issuer = Some(Issuer::new(params, key));
        }

        // Like AWS's, the leaf is not backdated, so clients meet the same clock trouble here.
        let mut params = params(&format!("{module_id}.simulated"), now, LEAF_LIFETIME);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![DigitalSignature, ContentCommitment];
        let key = new_key()?;
        let leaf = params.signed_by(&key, issuer.as_ref().unwrap_or(&self.issuer));
        Ok(Credentials {
            cabundle,
            leaf: leaf.map_err(Error::simulator_failed)?.into(),
            key: EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, key.serialized_der())
                .map_err(Error::simulator_failed)?,
            issued: now,
        })
    }
}

impl Credentials {
    /// AWS renews a quarter of an hour before the leaf expires. A clock that was set back counts too.
    pub(super) fn need_renewal(&self, now: SystemTime) -> bool {
        !(self.issued..self.issued + LEAF_LIFETIME - 15 * MINUTE).contains(&now)
    }
}

fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).map_err(Error::simulator_failed)
}

fn root_params(now: SystemTime) -> CertificateParams {
    let mut params = params("root.simulated", now - DAY, 30 * 365 * DAY);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![DigitalSignature, KeyCertSign, CrlSign];
    params
}

fn params(common_name: &str, not_before: SystemTime, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Vestibule");
    params.distinguished_name.push(DnType::OrganizationalUnitName, "Simulated NSM, not AWS");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = rcgen::date_time_ymd(1970, 1, 1)
        + not_before.duration_since(UNIX_EPOCH).unwrap_or_default();
    params.not_after = params.not_before + lifetime;
    params
}
