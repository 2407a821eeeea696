//! Documents as people keep them: raw, hex or base64.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};

use crate::{Document, Malformed};

/// The most input that [`decode`] takes: the longest document, in hex with spaces and line breaks.
pub const MAX_INPUT_LEN: usize = 4 * Document::MAX_LEN;

/// Returns the raw bytes of a document that is raw, hex or base64. White space in text is ignored.
///
/// The three cannot be confused: a document begins with the byte `84` or, if tagged, `D2`. Those
/// are not ASCII, and in base64 they give `h` and `0o`, which are not hex.
///
/// ```
/// use vestibule_attest::encoding::decode;
///
/// assert_eq!(decode(b"8444 A1\r\n")?, [0x84, 0x44, 0xa1]);
/// assert_eq!(decode(b"hESh\n")?, [0x84, 0x44, 0xa1]);
/// # Ok::<(), vestibule_attest::Malformed>(())
/// ```
pub fn decode(input: &[u8]) -> Result<Vec<u8>, Malformed> {
    const PART: &str = "document";
    if input.len() > MAX_INPUT_LEN {
        return Err(Malformed::new(PART, format!("it is over {MAX_INPUT_LEN} bytes")));
    }
    if let [0x84 | 0xd2, ..] = input {
        return Ok(input.to_vec());
    }
    let mut text = without_bom(input).to_vec();
    text.retain(|byte| !byte.is_ascii_whitespace());
    let digits = text.strip_prefix(b"0x").or(text.strip_prefix(b"0X")).unwrap_or(&text);
    if text.is_empty() {
        Err(Malformed::new(PART, "it is empty"))
    } else if digits.iter().all(u8::is_ascii_hexdigit) {
        hex::decode(digits).map_err(|_| Malformed::new(PART, "it has an odd number of hex digits"))
    } else {
        STANDARD_PAD_INDIFFERENT
            .decode(&text)
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text))
            .map_err(|_| {
                Malformed::new(PART, "it is not raw COSE_Sign1, nor hex or base64 in UTF-8")
            })
    }
}

/// Text without the byte order mark that some editors put first, and that PEM parsers refuse.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
