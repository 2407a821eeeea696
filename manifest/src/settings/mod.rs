//! The values that a parent supplies at launch, for the names that a manifest declares.

mod dotenv;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use crate::error::{Error, Problem};
use crate::{Manifest, file};

/// What PCR16 measures begins with this.
const MEASURED_PREFIX: &str = "vestibule settings v1\0";

/// Names and values as a parent gives them, not yet compared with a manifest.
///
/// ```
/// use vestibule_manifest::{Manifest, Supplied};
///
/// let manifest = Manifest::parse("{version: v1, name: app, settings: [REGION]}", "app.yaml")?;
/// let supplied = Supplied::parse("export REGION='eu-west-1'  # Dublin", "prod.env")?;
/// assert_eq!(supplied.check(&manifest)?.get("REGION"), Some("eu-west-1"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Supplied(BTreeMap<String, String>);

/// A value for each of a manifest's `settings` and `secrets`, and for nothing else.
/// [`Supplied::check`] makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    values: Supplied,
    ciphertexts: Supplied,
}

/// Why supplied values do not suit a manifest. It never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// These names are supplied and not declared, and those the reverse.
    #[error("{}", mismatch(undeclared, missing))]
    Names {
        /// The manifest does not have them.
        undeclared: Vec<String>,
        /// They have no value.
        missing: Vec<String>,
    },
    /// This secret's value cannot be a ciphertext.
    #[error(
        "{0} is among the manifest's `secrets`, so its value must be a KMS ciphertext in base64"
    )]
    NotCiphertext(String),
    /// The bytes are not what [`Supplied::encode`] writes.
    #[error("the settings that the parent sent are malformed")]
    Malformed,
}

impl Supplied {
    /// The most bytes that all names and values may have, with two more for each pair.
    pub const MAX_LEN: usize = 32 * 1024;

    /// Reads a `.env` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let origin = path.as_ref().to_string_lossy();
        let text = file::read_text(path.as_ref(), file::SMALL).map_err(|cause| {
            Error::new(&origin, Problem::in_file(format!("cannot read the settings: {cause}")))
        })?;
        Self::parse(&text, &origin)
    }

    /// Reads the text of a `.env` file. Errors name `origin` as its file.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        let supplied = dotenv::parse(text).map(Self).and_then(|supplied| {
            let too_large = format!("the settings are over {} bytes in all", Self::MAX_LEN);
            let fits = supplied.encode().len() <= Self::MAX_LEN;
            fits.then_some(supplied).ok_or(Problem::in_file(too_large))
        });
        supplied.map_err(|problem| Error::new(origin, problem))
    }

    /// `NAME=VALUE` and a zero byte for each pair, in the order of the names' bytes.
    pub fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|(name, value)| format!("{name}={value}\0").into_bytes()).collect()
    }

    /// Takes only what [`encode`](Self::encode) writes.
    pub fn decode(bytes: &[u8]) -> Result<Self, SettingsError> {
        let text = str::from_utf8(bytes).unwrap_or_default();
        let pairs = text.split_terminator('\0').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.filter(|(name, _)| is_name(name));
        let supplied = Self(pairs.map(|(name, value)| (name.into(), value.into())).collect());
        (supplied.encode() == bytes).then_some(supplied).ok_or(SettingsError::Malformed)
    }

    /// Checks that these are just the names that `manifest` declares.
    pub fn check(&self, manifest: &Manifest) -> Result<Settings, SettingsError> {
        let settings = self.split(manifest, manifest.secrets())?;
        let bad = settings.ciphertexts().find(|(_, value)| !is_base64(value));
        let bad = bad.map(|(name, _)| SettingsError::NotCiphertext(name.to_owned()));
        bad.map_or(Ok(settings), Err)
    }

    /// What [`Settings::measured`] will be. Secrets may be absent, since they are bound to it.
    pub fn measured(&self, manifest: &Manifest) -> Result<Vec<u8>, SettingsError> {
        Ok(self.split(manifest, &[])?.measured())
    }

    fn split(&self, manifest: &Manifest, secrets: &[String]) -> Result<Settings, SettingsError> {
        let mut rest = self.0.clone();
        let mut take = |names: &[String]| {
            Self(names.iter().filter_map(|name| rest.remove_entry(name)).collect())
        };
        let values = take(manifest.settings());
        let ciphertexts = take(manifest.secrets());
        let required = manifest.settings().iter().chain(secrets);
        let missing: Vec<_> =
            required.filter(|name| !self.0.contains_key(*name)).cloned().collect();
        match rest.is_empty() && missing.is_empty() {
            true => Ok(Settings { values, ciphertexts }),
            false => Err(SettingsError::Names { undeclared: rest.into_keys().collect(), missing }),
        }
    }
}

/// It shows the names alone.
impl fmt::Debug for Supplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Settings {
    /// The value of one of the manifest's `settings`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.0.get(name).map(String::as_str)
    }

    /// Each of the manifest's `secrets`, with its ciphertext in base64.
    pub fn ciphertexts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ciphertexts.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The bytes with whose SHA-384 hash PCR16 is extended. They leave the secrets out.
    pub fn measured(&self) -> Vec<u8> {
        [MEASURED_PREFIX.as_bytes(), &self.values.encode()].concat()
    }
}

/// Whether every shell would take it for a variable's name.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_base64(text: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && text.trim_end_matches('=').bytes().all(is_digit)
}

fn mismatch(undeclared: &[String], missing: &[String]) -> String {
    let parts = [
        (undeclared, "the manifest's `settings` and `secrets` do not declare"),
        (missing, "the settings have no value for"),
    ];
    let parts = parts.iter().filter(|(names, _)| !names.is_empty());
    Vec::from_iter(parts.map(|(names, what)| format!("{what} {}", names.join(", ")))).join("; ")
}
