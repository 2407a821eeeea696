//! Policy files: our YAML, and the JSON that nitro-cli prints. JSON is YAML, so one parser reads both.
//!
//! The visitors are written out because untagged enums lose an error's line, and would read a PCR
//! that happens to be all digits as a number.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{
    DeserializeSeed, Deserializer, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use vestibule_manifest::yaml;

use super::printed::Printed;
use super::{AWS_ROOT, PcrSet, Policy, PolicyError};

impl Policy {
    /// Reads a policy file. See [`parse`](Self::parse) for what it may hold.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PolicyFileError> {
        load(path.as_ref(), Self::parse)
    }

    /// Reads a policy in YAML, the output of nitro-cli's `build-enclave`, `describe-eif` or
    /// `describe-enclaves`, or one PCR to a line, as `HEX PCR0` or `PCR0=HEX`.
    ///
    /// A policy whose `root` would replace AWS's is refused. A simulator's has one, and needs
    /// [`danger::parse_policy`](crate::danger::parse_policy).
    ///
    /// ```
    /// # let (old, new) = ("a1".repeat(48), "b2".repeat(48));
    /// let policy = vestibule_attest::Policy::parse(&format!("
    /// accept:
    ///   - PCR0: {old}
    ///   - PCR0: {new}
    /// "))?;
    /// # Ok::<(), vestibule_attest::PolicyError>(())
    /// ```
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let policy = parse_with_root(text)?;
        if policy.root == AWS_ROOT { Ok(policy) } else { Err(PolicyError::OwnRoot) }
    }
}

pub(crate) fn parse_with_root(text: &str) -> Result<Policy, PolicyError> {
    let contents = parse_yaml(text).or_else(|not_yaml| {
        let printed = Printed::new(text);
        if let Some(json) = printed.json_report() {
            return parse_yaml(&json?);
        }
        Ok(Contents {
            accepted: vec![printed.pcr_lines().ok_or(not_yaml)??],
            ..Contents::default()
        })
    })?;
    let policy = Policy::new(contents.accepted)?;
    let policy = if contents.settings.is_some() { policy.with_any_settings() } else { policy };
    match contents.root {
        Some(pem) => policy.with_root(pem.as_bytes()),
        None => Ok(policy),
    }
}

fn parse_yaml(text: &str) -> Result<Contents, PolicyError> {
    let contents = yaml::parse(text).map_err(|problem| PolicyError::Syntax(problem.to_string()))?;
    Ok(contents.unwrap_or_default())
}

pub(crate) fn load(
    path: &Path,
    parse: fn(&str) -> Result<Policy, PolicyError>,
) -> Result<Policy, PolicyFileError> {
    let text = yaml::read_file(path)
        .map_err(|error| PolicyFileError::Read { path: path.to_owned(), error })?;
    parse(&text).map_err(|error| PolicyFileError::Invalid { path: path.to_owned(), error })
}

/// Why a policy file cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyFileError {
    /// It cannot be read as text.
    #[error("cannot read the policy {}: {error}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// The cause.
        error: io::Error,
    },
    /// Its text is not a usable policy.
    #[error("{}: {error}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The cause.
        error: PolicyError,
    },
}

#[derive(Default)]
struct Contents {
    accepted: Vec<PcrSet>,
    root: Option<String>,
    settings: Option<Any>,
}

/// The one value of the key `settings`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Any;

impl TryFrom<String> for Any {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        let is_any = word.eq_ignore_ascii_case("any");
        is_any.then_some(Self).ok_or("write `settings: any`, or pin the settings as PCR16")
    }
}

impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Contents {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a policy with an `accept` list, nitro-cli's JSON, or lines of `PCR0: HEX`")
    }

    /// `describe-enclaves` prints a list.
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut enclaves: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Enclave {
            #[serde(rename = "Measurements")]
            measurements: PcrSet,
        }
        while let Some(enclave) = enclaves.next_element::<Enclave>()? {
            self.accepted.push(enclave.measurements);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut listed = None;
        let mut measured = None;
        let mut bare = Pcrs::default();
        let mut unknown = None;
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "accept" => listed = Some(map.next_value()?),
                "root" => self.root = Some(map.next_value()?),
                "settings" => self.settings = Some(map.next_value()?),
                "Measurements" | "measurements" if measured.is_none() => {
                    measured = Some(map.next_value()?);
                }
                "Measurements" | "measurements" => {
                    return Err(A::Error::custom("Measurements is given twice"));
                }
                _ => match PcrKey::try_from(key.clone()) {
                    Ok(key) => bare.read_value(key, &mut map)?,
                    // Even beside `Measurements`, this was meant to restrict the policy.
                    Err(problem) if resembles_pcr(&key) => {
                        return Err(A::Error::custom(problem));
                    }
                    Err(_) => {
                        map.next_value::<IgnoredAny>()?;
                        unknown.get_or_insert(key);
                    }
                },
            }
        }
        // nitro-cli prints much beside its measurements. Anywhere else, a stray key is a mistake.
        if let (Some(key), None) = (unknown, &measured) {
            return Err(A::Error::custom(format!(
                "unknown key {key:?} (expected accept, root, settings, Measurements or PCR0 to PCR31)"
            )));
        }
        self.accepted = match (listed, measured, bare.0 != PcrSet::new()) {
            (listed, None, false) => listed.unwrap_or_default(),
            (None, Some(measured), false) => vec![measured],
            (None, None, true) => vec![bare.0],
            _ => {
                return Err(A::Error::custom(
                    "PCRs are given in more than one of accept, Measurements and the top level",
                ));
            }
        };
        Ok(self)
    }
}

/// A line that is indented with no-break spaces is a top-level key that begins with them.
fn resembles_pcr(key: &str) -> bool {
    let word = key.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    word.to_ascii_uppercase().starts_with("PCR")
}

/// A map from `PCR0` and the like to hex.
#[derive(Default)]
struct Pcrs(PcrSet);

impl Pcrs {
    fn read_value<'de, A: MapAccess<'de>>(
        &mut self,
        key: PcrKey,
        map: &mut A,
    ) -> Result<(), A::Error> {
        match key {
            PcrKey::HashAlgorithm => drop(map.next_value::<IgnoredAny>()?),
            PcrKey::Settings => self.0.takes_any_settings = map.next_value().map(|Any| true)?,
            PcrKey::Index(index) => {
                self.0 =
                    map.next_value_seed(PcrValue { set: std::mem::take(&mut self.0), index })?;
            }
        }
        Ok(())
    }
}

/// Reads a map from `PCR0` and the like to hex, so that other files can hold such sets.
impl<'de> Deserialize<'de> for PcrSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Pcrs::default()).map(|pcrs| pcrs.0)
    }
}

impl<'de> Visitor<'de> for Pcrs {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PCRs, such as `PCR0: HEX`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key()? {
            self.read_value(key, &mut map)?;
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum PcrKey {
    Index(u8),
    /// nitro-cli prints it among the PCRs.
    HashAlgorithm,
    Settings,
}

impl TryFrom<String> for PcrKey {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        match key.to_ascii_uppercase().strip_prefix("PCR").map(str::parse) {
            Some(Ok(index)) => Ok(Self::Index(index)),
            _ if key == "HashAlgorithm" => Ok(Self::HashAlgorithm),
            _ if key == "settings" => Ok(Self::Settings),
            _ => Err(format!("unknown key {key:?} (expected PCR0 to PCR31)")),
        }
    }
}

/// Adds a value to a set while the parser is still on its line.
struct PcrValue {
    set: PcrSet,
    index: u8,
}

impl<'de> DeserializeSeed<'de> for PcrValue {
    type Value = PcrSet;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<PcrSet, D::Error> {
        let value = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
        self.set.with_hex(self.index, &value).map_err(D::Error::custom)
    }
}
