//! The manifest as it is written: its keys and their types, with lines kept for later checks.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use crate::{KeyType, Protocol};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Document {
    // Fields with a leading underscore are checked for their type and not used.
    #[serde(rename = "version")]
    _version: String,
    pub(crate) name: Spanned<String>,
    pub(crate) target: Option<String>,
    pub(crate) sources: Option<Sources>,
    #[serde(rename = "signature")]
    _signature: Option<Signature>,
    #[serde(rename = "defaults")]
    _defaults: Option<Defaults>,
    pub(crate) ingress: Option<Vec<Ingress>>,
    pub(crate) egress: Option<Spanned<Egress>>,
    pub(crate) kms: Option<Spanned<Kms>>,
    pub(crate) kms_proxy: Option<KmsProxy>,
    pub(crate) api: Option<Api>,
    pub(crate) logs: Option<Logs>,
    pub(crate) metrics: Option<Spanned<Metrics>>,
    pub(crate) settings: Option<Vec<Spanned<String>>>,
    pub(crate) secrets: Option<Vec<Spanned<String>>>,
    pub(crate) nitriding: Option<Spanned<Nitriding>>,
    pub(crate) sync: Option<KeySync>,
    pub(crate) acme: Option<Acme>,
    pub(crate) spire: Option<Spanned<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ingress {
    pub(crate) listen_port: Spanned<u16>,
    pub(crate) tls: Option<Spanned<TlsSetting>>,
    pub(crate) protocol: Option<Spanned<Protocol>>,
    pub(crate) hide_client_address: Option<bool>,
    pub(crate) forward_to: Option<Spanned<String>>,
    pub(crate) browser_origins: Option<Spanned<Vec<Spanned<String>>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Logs {
    pub(crate) forward: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Metrics {
    pub(crate) forward: bool,
    pub(crate) port: Option<Spanned<u16>>,
    pub(crate) path: Option<Spanned<String>>,
}

pub(crate) enum TlsSetting {
    Passthrough,
    Block(Box<Tls>),
}

// An untagged enum would lose the lines of the block's values.
impl<'de> Deserialize<'de> for TlsSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TlsVisitor)
    }
}

struct TlsVisitor;

impl<'de> Visitor<'de> for TlsVisitor {
    type Value = TlsSetting;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`passthrough`, or a block such as {self_signed: [example.com]}")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<TlsSetting, E> {
        match word.eq_ignore_ascii_case("passthrough") {
            true => Ok(TlsSetting::Passthrough),
            false => Err(E::invalid_value(de::Unexpected::Str(word), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, block: A) -> Result<TlsSetting, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(block)).map(TlsSetting::Block)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    pub(crate) self_signed: Option<Spanned<Vec<Spanned<String>>>>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) acme: Option<Spanned<Vec<Spanned<String>>>>,
    pub(crate) key_type: Option<KeyType>,
    /// Unlike other keys, it may not be null: a template that left it empty would open the port.
    #[serde(default, deserialize_with = "present")]
    pub(crate) client_ca: Option<Spanned<String>>,
    pub(crate) session_keys: Option<SessionKeys>,
    pub(crate) backend: Option<Spanned<String>>,
    pub(crate) alpn: Option<Vec<Spanned<String>>>,
    pub(crate) signatures_per_second: Option<Spanned<u32>>,
}

fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Spanned<String>>, D::Error> {
    Spanned::deserialize(value).map(Some)
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SessionKeys {
    Inside,
    Outside,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Egress {
    pub(crate) proxy_port: Option<Spanned<u16>>,
    pub(crate) allow: Option<Vec<Spanned<String>>>,
    pub(crate) deny: Option<Vec<Spanned<String>>>,
    pub(crate) transparent: Option<bool>,
}

pub(crate) type Endpoints = Option<BTreeMap<String, Spanned<String>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KmsProxy {
    pub(crate) listen_port: Spanned<u16>,
    pub(crate) endpoints: Endpoints,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Kms {
    pub(crate) keys: Option<Spanned<Vec<Spanned<String>>>>,
    pub(crate) region: Option<Spanned<String>>,
    pub(crate) endpoints: Endpoints,
    pub(crate) roots: Option<Spanned<String>>,
    pub(crate) metadata_endpoint: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nitriding {
    pub(crate) internal_port: Option<Spanned<u16>>,
    pub(crate) wait_for_app: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeySync {
    pub(crate) listen_port: Spanned<u16>,
    pub(crate) peers: Spanned<Vec<Spanned<String>>>,
    pub(crate) role: Option<Spanned<String>>,
    pub(crate) upgrades: Option<Upgrades>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Upgrades {
    pub(crate) signer: Spanned<String>,
    pub(crate) version: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Acme {
    pub(crate) directory: Spanned<String>,
    pub(crate) contact: Option<Vec<Spanned<String>>>,
    pub(crate) roots: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Api {
    pub(crate) listen_port: Spanned<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sources {
    #[serde(rename = "app")]
    _app: String,
    pub(crate) odyn: Option<String>,
    pub(crate) sleeve: Option<String>,
    /// enclaver's name for `odyn` up to v0.6.0.
    pub(crate) supervisor: Option<Spanned<String>>,
    /// enclaver's name for `sleeve` up to v0.6.0.
    pub(crate) wrapper: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only enclaver's builder uses these")]
struct Signature {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only enclaver's launcher uses these")]
struct Defaults {
    cpu_count: Option<i32>,
    memory_mb: Option<i32>,
}
