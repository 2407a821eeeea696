//! Properly signed documents with any fault that a test wants. It shares no code with the simulator.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use minicbor::bytes::ByteVec;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P384_SHA384,
};
use vestibule_attest::{Nonce, PcrSet, Policy, Refusal, VerifiedDocument, Verifier, danger};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
/// PCR0, PCR1 and PCR2, as the byte that each repeats.
pub(crate) const IMAGE: [u8; 3] = [0xa0, 0xa1, 0xa2];

/// When forged chains begin, and their documents are made: 2030-01-01T00:00:00Z.
pub(crate) fn made() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_893_456_000)
}

pub(crate) fn nonce() -> Nonce {
    Nonce::new(vec![0x4e; 20]).unwrap()
}

pub(crate) fn pcr_set(image: [u8; 3]) -> PcrSet {
    (0..).zip(image).fold(PcrSet::new(), |set, (index, byte)| set.with(index, &[byte; 48]).unwrap())
}

pub(crate) fn cbor(value: impl minicbor::Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).unwrap()
}

pub(crate) fn bytes(value: &[u8]) -> Vec<u8> {
    cbor(ByteVec::from(value.to_vec()))
}

/// A CBOR map of up to 23 PCRs, in which an index may repeat.
pub(crate) fn pcrs(entries: &[(u8, &[u8])]) -> Vec<u8> {
    let mut map = vec![0xa0 + u8::try_from(entries.len()).unwrap()];
    map.extend(entries.iter().flat_map(|(index, value)| [cbor(index), bytes(value)].concat()));
    map
}

pub(crate) fn p384_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap()
}

/// A certificate before it is issued.
pub(crate) struct Plan {
    pub(crate) params: CertificateParams,
    pub(crate) key: KeyPair,
}

pub(crate) struct Forge {
    pub(crate) root_pem: String,
    /// From the root to the leaf.
    pub(crate) chain: Vec<Vec<u8>>,
    pub(crate) leaf_key: KeyPair,
}

impl Forge {
    pub(crate) fn new() -> Self {
        Self::with_chain(|_| {})
    }

    /// `alter` gets the plans of a good chain: root, regional, zonal, instance and leaf.
    pub(crate) fn with_chain(alter: impl FnOnce(&mut Vec<Plan>)) -> Self {
        let ca = |path_len| IsCa::Ca(BasicConstraints::Constrained(path_len));
        let mut plans = vec![
            plan("root", IsCa::Ca(BasicConstraints::Unconstrained), 100_000),
            plan("regional", ca(2), 480),
            plan("zonal", ca(1), 144),
            plan("instance", ca(0), 24),
            plan("leaf", IsCa::ExplicitNoCa, 3),
        ];
        alter(&mut plans);
        let issue = |position: usize| {
            let plan = &plans[position];
            let parent = &plans[position.saturating_sub(1)];
            let issuer = Issuer::from_params(&parent.params, &parent.key);
            plan.params.signed_by(&plan.key, &issuer).unwrap()
        };
        let certificates: Vec<_> = (0..plans.len()).map(issue).collect();
        Self {
            root_pem: certificates[0].pem(),
            chain: certificates.iter().map(|certificate| certificate.der().to_vec()).collect(),
            leaf_key: plans.pop().unwrap().key,
        }
    }

    pub(crate) fn policy(&self, sets: impl IntoIterator<Item = PcrSet>) -> Policy {
        danger::trust_root(Policy::new(sets).unwrap(), self.root_pem.as_bytes()).unwrap()
    }

    pub(crate) fn verifier(&self) -> Verifier {
        Verifier::new(self.policy([pcr_set(IMAGE)]))
    }

    /// The fields of a document that [`Self::verifier`] accepts.
    pub(crate) fn draft(&self) -> Draft<'_> {
        let (leaf, cabundle) = self.chain.split_last().unwrap();
        let cabundle: Vec<_> = cabundle.iter().cloned().map(ByteVec::from).collect();
        let draft = Draft { forge: self, fields: Vec::new() };
        draft
            .set("module_id", cbor("i-0-enc0"))
            .set("digest", cbor("SHA384"))
            .at(made())
            .image(IMAGE)
            .set("certificate", bytes(leaf))
            .set("cabundle", cbor(cabundle))
            .set("nonce", bytes(nonce().as_bytes()))
    }

    pub(crate) fn sign(&self, payload: &[u8]) -> Vec<u8> {
        let protected = bytes(&[0xa1, 0x01, 0x38, 0x22]);
        let payload = bytes(payload);
        let signed = [&[0x84], &*cbor("Signature1"), &protected, &[0x40], &payload].concat();
        // A leaf key of another kind signs nothing: the chain must fail before that matters.
        let key = self.leaf_key.serialized_der();
        let signature = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, key)
            .map(|key| key.sign(&SystemRandom::new(), &signed).unwrap().as_ref().to_vec())
            .unwrap_or(vec![1; 96]);
        [&[0x84], &*protected, &[0xa0], &payload, &bytes(&signature)].concat()
    }
}

fn plan(name: &str, is_ca: IsCa, hours: u32) -> Plan {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = rcgen::date_time_ymd(2030, 1, 1);
    params.not_after = params.not_before + hours * HOUR;
    params.key_usages = match is_ca {
        IsCa::Ca(_) => vec![KeyUsagePurpose::KeyCertSign],
        _ => vec![KeyUsagePurpose::DigitalSignature],
    };
    params.is_ca = is_ca;
    Plan { params, key: p384_key() }
}

/// A payload, as names and encoded values.
pub(crate) struct Draft<'a> {
    forge: &'a Forge,
    pub(crate) fields: Vec<(&'static str, Vec<u8>)>,
}

impl Draft<'_> {
    pub(crate) fn set(self, name: &'static str, value: Vec<u8>) -> Self {
        self.without(name).and(name, value)
    }

    pub(crate) fn and(mut self, name: &'static str, value: Vec<u8>) -> Self {
        self.fields.push((name, value));
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.fields.retain(|(other, _)| *other != name);
        self
    }

    pub(crate) fn at(self, time: SystemTime) -> Self {
        let millis = time.duration_since(UNIX_EPOCH).unwrap().as_millis();
        self.set("timestamp", cbor(u64::try_from(millis).unwrap()))
    }

    /// PCR4 is set too, as it is even in debug mode.
    pub(crate) fn image(self, [zero, one, two]: [u8; 3]) -> Self {
        self.set("pcrs", pcrs(&[(0, &[zero; 48]), (1, &[one; 48]), (2, &[two; 48]), (4, &[4; 48])]))
    }

    pub(crate) fn payload(&self) -> Vec<u8> {
        let mut map = vec![0xa0 + u8::try_from(self.fields.len()).unwrap()];
        map.extend(self.fields.iter().flat_map(|(name, value)| [&*cbor(name), value].concat()));
        map
    }

    pub(crate) fn sign(&self) -> Vec<u8> {
        self.forge.sign(&self.payload())
    }

    pub(crate) fn verify(&self) -> Result<VerifiedDocument, Refusal> {
        self.verify_with(&self.forge.verifier())
    }

    pub(crate) fn verify_with(&self, verifier: &Verifier) -> Result<VerifiedDocument, Refusal> {
        verifier.verify(&self.sign(), &nonce(), made())
    }
}
