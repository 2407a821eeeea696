//! The hello that each side sends before its first frame.

use super::error::LinkError;
use super::yamux::FIRST_WINDOWS;

const MAGIC: [u8; 8] = *b"VESTLINK";

/// The versions of the protocol that this build speaks.
const OLDEST: u8 = 1;
const NEWEST: u8 = 1;

/// The fixed part: the magic, two versions and the length of the rest.
pub(super) const PREFIX_LEN: usize = 11;
const FIELDS_LEN: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) first_window: u32,
    pub(super) workers: u16,
}

impl Hello {
    pub(super) fn encode(&self) -> Vec<u8> {
        let window = self.first_window.to_be_bytes();
        let workers = self.workers.to_be_bytes();
        [&MAGIC[..], &[OLDEST, NEWEST, FIELDS_LEN], &window, &workers].concat()
    }

    /// Checks the fixed part, and returns how many bytes follow it.
    pub(super) fn check_prefix(prefix: [u8; PREFIX_LEN]) -> Result<usize, LinkError> {
        let [magic @ .., oldest, newest, length] = prefix;
        if magic != MAGIC {
            return Err(LinkError::NotALink { greeting: magic.escape_ascii().to_string() });
        }
        if oldest > NEWEST || newest < OLDEST {
            return Err(LinkError::Version { ours: OLDEST..=NEWEST, theirs: oldest..=newest });
        }
        Ok(length.into())
    }

    /// Reads the fields that we know. A later version may add more behind them.
    pub(super) fn decode(fields: &[u8]) -> Result<Self, LinkError> {
        let &[w0, w1, w2, w3, n0, n1, ..] = fields else {
            return Err(LinkError::ShortHello { length: fields.len() });
        };
        let first_window = u32::from_be_bytes([w0, w1, w2, w3]);
        if !FIRST_WINDOWS.contains(&first_window) {
            return Err(LinkError::FirstWindow { bytes: first_window });
        }
        Ok(Self { first_window, workers: u16::from_be_bytes([n0, n1]) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hello_is_the_documented_bytes() {
        let hello = Hello { first_window: 16384, workers: 2 };
        assert_eq!(hello.encode(), b"VESTLINK\x01\x01\x06\x00\x00\x40\x00\x00\x02");
    }

    #[test]
    fn a_later_version_that_still_speaks_ours_is_understood() {
        assert_eq!(Hello::check_prefix(*b"VESTLINK\x01\x07\x09").unwrap(), 9);
        let hello = Hello::decode(b"\x00\x00\x40\x00\x00\x02new").unwrap();
        assert_eq!(hello, Hello { first_window: 16384, workers: 2 });
    }

    #[test]
    fn a_refusal_shows_what_the_peer_said() {
        let refusal =
            |prefix: &[u8; PREFIX_LEN]| Hello::check_prefix(*prefix).unwrap_err().to_string();
        assert!(refusal(b"HTTP/1.1 40").contains("HTTP/1.1"));
        assert!(refusal(b"VESTLINK\x02\x03\x06").contains("versions 2 to 3"));
        assert!(matches!(Hello::decode(&[0; 5]), Err(LinkError::ShortHello { length: 5 })));
        assert!(matches!(Hello::decode(&[0; 6]), Err(LinkError::FirstWindow { bytes: 0 })));
    }
}
