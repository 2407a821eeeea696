//! A document by itself, or somewhere in the JSON that a service replied with.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Malformed, encoding};

/// How every document begins: a COSE_Sign1 whose algorithm is ES384.
const COSE_PREFIX: [u8; 6] = [0x84, 0x44, 0xa1, 0x01, 0x38, 0x22];
const COSE_TAG: u8 = 0xd2;

/// The most input that is searched.
const MAX_INPUT_LEN: usize = 1 << 20;

/// As [`encoding::decode`], and also finds the one document in a JSON text, wherever it is.
///
/// ```
/// let reply = br#"{"result": {"attestation": "hEShATgi"}}"#;
/// assert_eq!(vestibule_attest::json::find_document(reply)?[..2], [0x84, 0x44]);
/// # Ok::<(), vestibule_attest::Malformed>(())
/// ```
pub fn find_document(input: &[u8]) -> Result<Vec<u8>, Malformed> {
    let text = encoding::without_bom(input);
    if input.len() > MAX_INPUT_LEN || !matches!(text.trim_ascii_start(), [b'{' | b'[' | b'"', ..]) {
        return encoding::decode(input);
    }
    let malformed = |problem| Malformed::new("document", problem);
    let json = serde_json::from_slice(text)
        .map_err(|error| malformed(format!("its JSON is damaged: {error}")))?;
    let mut found = BTreeSet::new();
    collect(&json, &mut found);
    match (found.pop_first(), found.len()) {
        (Some(document), 0) => Ok(document),
        (Some(_), others) => {
            Err(malformed(format!("its JSON has {} documents; keep one", others + 1)))
        }
        (None, _) => {
            Err(malformed("its JSON has no document in hex, in base64 or as bytes".into()))
        }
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
