//! A document in a file: by itself, or somewhere in the JSON that a service replied with.

use std::collections::BTreeSet;
use std::path::Path;

use crate::{Document, encoding};
use serde_json::Value;
use vestibule_manifest::file::SMALL;

use super::failure::Failure;
use super::input;

/// How every document begins: a COSE_Sign1 whose algorithm is ES384.
const COSE_PREFIX: [u8; 6] = [0x84, 0x44, 0xa1, 0x01, 0x38, 0x22];
const COSE_TAG: u8 = 0xd2;

/// The document's bytes, and what they say.
pub(super) fn read(path: &Path) -> Result<(Vec<u8>, Document), Failure> {
    let unusable = |cause| Failure::unusable(format!("{}: {cause}", path.display()));
    let bytes = decode(&input::read(path, SMALL)?).map_err(unusable)?;
    let document = Document::parse_unverified(&bytes)
        .map_err(|error| unusable(format!("it is not a whole COSE_Sign1 document ({error})")))?;
    Ok((bytes, document))
}

fn decode(file: &[u8]) -> Result<Vec<u8>, String> {
    let text = encoding::without_bom(file);
    if !matches!(text.trim_ascii_start(), [b'{' | b'[' | b'"', ..]) {
        return encoding::decode(file).map_err(|error| error.to_string());
    }
    let json =
        serde_json::from_slice(text).map_err(|error| format!("its JSON is damaged: {error}"))?;
    let mut found = BTreeSet::new();
    collect(&json, &mut found);
    match (found.pop_first(), found.len()) {
        (Some(document), 0) => Ok(document),
        (Some(_), others) => Err(format!("its JSON has {} documents; keep one", others + 1)),
        (None, _) => Err("its JSON has no document in hex, in base64 or as bytes".to_owned()),
    }
}

/// serde_json bounds the depth, and each level of JSON inside a string doubles its backslashes.
fn collect(json: &Value, found: &mut BTreeSet<Vec<u8>>) {
    let bytes = match json {
        // A Lambda's reply has its `body` like this.
        Value::String(text) if text.starts_with('{') => {
            return serde_json::from_str(text).iter().for_each(|inner| collect(inner, found));
        }
        Value::String(text) => encoding::decode(text.as_bytes()).ok(),
        Value::Array(items) => {
            items.iter().for_each(|item| collect(item, found));
            items.iter().map(byte).collect()
        }
        Value::Object(fields) => {
            fields.values().for_each(|field| collect(field, found));
            // JavaScript writes a Uint8Array as an object whose keys are its indices.
            (0..fields.len()).map(|index| byte(fields.get(&index.to_string())?)).collect()
        }
        _ => return,
    };
    found.extend(
        bytes.filter(|all| all.strip_prefix(&[COSE_TAG]).unwrap_or(all).starts_with(&COSE_PREFIX)),
    );
}

/// Java's bytes are signed.
fn byte(json: &Value) -> Option<u8> {
    let number = json.as_i64()?;
    u8::try_from(number).or(i8::try_from(number).map(i8::cast_unsigned)).ok()
}
