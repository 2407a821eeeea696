//! The JSON object of a request or a reply, any of whose strings may be a secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::{Map, Value};
use zeroize::{Zeroize, Zeroizing};

use super::{Error, Secret};

/// Room for all that is not a top-level string, in a message that holds a secret.
const SPARE_CAPACITY: usize = 16 * 1024;

/// What is passed on is always written anew from this. So a name that came twice cannot mean one
/// thing to our checks and another to the next parser.
#[derive(Default)]
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    /// There is no reason with a failure, since serde's would quote the input.
    pub(super) fn parse(json: &[u8]) -> Option<Self> {
        // Actions with nothing to report reply with no body.
        if json.is_empty() {
            Some(Self::default())
        } else {
            serde_json::from_slice(json).ok().map(Self)
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// To KMS, null is the same as absent.
    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// A reply's base64 field.
    pub(super) fn blob(&self, name: &str) -> Result<Vec<u8>, Error> {
        let text = self.text(name).ok_or_else(|| Error::Reply(format!("it has no {name}")))?;
        BASE64_STANDARD.decode(text).map_err(|_| Error::Reply(format!("its {name} is not base64")))
    }

    pub(super) fn secret(&self, name: &str) -> Result<Secret, Error> {
        Ok(Secret(self.blob(name)?.into()))
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    pub(super) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }

    pub(super) fn with_blob(self, name: &str, bytes: &[u8]) -> Self {
        self.with(name, BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    /// The JSON, which is wiped when its last clone is dropped.
    pub(super) fn to_json(&self) -> Bytes {
        // A buffer that grew would leave copies behind.
        let strings: usize = self.0.values().filter_map(Value::as_str).map(str::len).sum();
        let mut json = Zeroizing::new(Vec::with_capacity(strings + SPARE_CAPACITY));
        serde_json::to_writer(&mut *json, &self.0).expect("a Vec takes any JSON value");
        Bytes::from_owner(json)
    }
}

impl Drop for Fields {
    fn drop(&mut self) {
        for value in self.0.values_mut() {
            if let Value::String(text) = value {
                text.zeroize();
            }
        }
    }
}
