//! Property tests, on envelopes from an encoder that shares nothing with the parser.

use std::sync::LazyLock;

use aws_lc_rs::cipher::{AES_256, DecryptionContext, PaddedBlockEncryptingKey, UnboundCipherKey};
use aws_lc_rs::rsa::{
    KeySize, OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey, OaepPublicEncryptingKey,
    PrivateDecryptingKey,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::Envelope;

static RECIPIENT: LazyLock<PrivateDecryptingKey> =
    LazyLock::new(|| PrivateDecryptingKey::generate(KeySize::Rsa2048).unwrap());

/// The choices that BER leaves to an encoder.
#[derive(Clone, Copy, Debug)]
struct Style {
    /// Bit N says whether a constructed value at depth N has an indefinite length.
    indefinite: u8,
    /// The size of a string's pieces, or 0 for a whole string.
    piece: usize,
}

impl Style {
    fn constructed(self, depth: u8, tag: u8, parts: &[Vec<u8>]) -> Vec<u8> {
        match self.indefinite >> depth & 1 {
            1 => [&[tag, 0x80][..], &parts.concat(), &[0, 0]].concat(),
            _ => definite(tag, &parts.concat()),
        }
    }

    fn string(self, tag: u8, bytes: &[u8]) -> Vec<u8> {
        if self.piece == 0 {
            return definite(tag, bytes);
        }
        let pieces: Vec<_> = bytes.chunks(self.piece).map(|piece| definite(4, piece)).collect();
        self.constructed(6, tag | 0x20, &pieces)
    }

    fn encode(self, envelope: &Envelope) -> Vec<u8> {
        let oid = |hex: &str| definite(6, &hex::decode(hex).unwrap());
        let version = definite(2, &[2]);
        let oaep = self.constructed(5, 0x30, &[oid("2a864886f70d010107"), definite(0x30, &[])]);
        let key_id = definite(0x80, &[7; 32]);
        let recipient = [version.clone(), key_id, oaep, self.string(4, &envelope.wrapped_key)];
        let recipients = self.constructed(3, 0x31, &[self.constructed(4, 0x30, &recipient)]);
        let aes = [oid("60864801650304012a"), self.string(4, &envelope.iv)];
        let aes = self.constructed(4, 0x30, &aes);
        let content = [oid("2a864886f70d010701"), aes, self.string(0x80, &envelope.content)];
        let content = self.constructed(3, 0x30, &content);
        let data = self.constructed(2, 0x30, &[version, recipients, content]);
        self.constructed(0, 0x30, &[oid("2a864886f70d010703"), self.constructed(1, 0xa0, &[data])])
    }
}

fn definite(tag: u8, content: &[u8]) -> Vec<u8> {
    match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => [&[tag, short][..], content].concat(),
        [high, low] => [&[tag, 0x82, high, low][..], content].concat(),
    }
}

fn styles() -> impl Strategy<Value = Style> {
    (any::<u8>(), prop_oneof![Just(0), 1..300_usize])
        .prop_map(|(indefinite, piece)| Style { indefinite, piece })
}

fn seal(secret: &[u8], aes: &[u8; 32]) -> Envelope {
    let rsa = OaepPublicEncryptingKey::new(RECIPIENT.public_key()).unwrap();
    let mut wrapped_key = vec![0; rsa.ciphertext_size()];
    rsa.encrypt(&OAEP_SHA256_MGF1SHA256, aes, &mut wrapped_key, None).unwrap();
    let aes = PaddedBlockEncryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, aes).unwrap());
    let mut content = secret.to_vec();
    let DecryptionContext::Iv128(iv) = aes.unwrap().encrypt(&mut content).unwrap() else {
        panic!("CBC has an IV")
    };
    Envelope { wrapped_key, iv: iv.as_ref().to_vec(), content }
}

fn open(ber: &[u8]) -> Option<Vec<u8>> {
    let key = OaepPrivateDecryptingKey::new(RECIPIENT.clone()).unwrap();
    Some(Envelope::parse(ber).ok()?.open(&key).ok()?.expose().to_vec())
}

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=most)
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_secret_opens_in_any_encoding(secret in bytes(4096), aes: [u8; 32], style in styles()) {
        prop_assert_eq!(open(&style.encode(&seal(&secret, &aes))), Some(secret));
    }

    #[test]
    fn an_envelope_that_is_cut_anywhere_is_refused(
        secret in bytes(64),
        style in styles(),
        cut: Index,
    ) {
        let ber = style.encode(&seal(&secret, &[1; 32]));
        for length in [cut.index(ber.len()), ber.len() - 1, ber.len() - 2] {
            prop_assert!(Envelope::parse(&ber[..length]).is_err(), "cut to {}", length);
        }
    }

    #[test]
    fn a_changed_key_or_a_part_of_the_wrong_length_opens_nothing(
        secret in bytes(64),
        style in styles(),
        part in 0..4,
        at: Index,
        change in 1..16_u8,
    ) {
        let mut envelope = seal(&secret, &[1; 32]);
        match part {
            0 => *at.get_mut(&mut envelope.wrapped_key) ^= change,
            1 => envelope.iv.truncate(at.index(16)),
            2 => envelope.content.extend(vec![change; change.into()]),
            _ => envelope.content.clear(),
        }
        prop_assert_eq!(open(&style.encode(&envelope)), None);
    }

    /// CBC has no integrity, so a damaged envelope may open. TLS to KMS keeps it whole.
    #[test]
    fn no_damage_causes_a_panic_or_a_secret_longer_than_its_envelope(
        secret in bytes(64),
        style in styles(),
        edits in vec((any::<Index>(), 0..3_usize, bytes(3)), 1..4),
    ) {
        let mut ber = style.encode(&seal(&secret, &[1; 32]));
        for (at, removed, added) in edits {
            let start = at.index(ber.len());
            ber.splice(start..ber.len().min(start + removed), added);
        }
        prop_assert!(open(&ber).is_none_or(|opened| opened.len() < ber.len()));
    }
}
