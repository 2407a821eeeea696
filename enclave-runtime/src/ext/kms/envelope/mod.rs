//! `CiphertextForRecipient`: a CMS EnvelopedData (RFC 5652) in BER, with indefinite lengths.
//!
//! It has one recipient, for whom an AES-256 key is wrapped with RSA-OAEP, and content in CBC mode.

use std::convert::Infallible;

use aws_lc_rs::cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::{OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey};
use bcder::decode::{Constructed, Content, DecodeError, Source};
use bcder::{ConstOid, Mode, Oid, Tag};
use zeroize::Zeroizing;

use super::Secret;

const ENVELOPED_DATA: ConstOid = Oid(&[42, 134, 72, 134, 247, 13, 1, 7, 3]);
const DATA: ConstOid = Oid(&[42, 134, 72, 134, 247, 13, 1, 7, 1]);
const RSAES_OAEP: ConstOid = Oid(&[42, 134, 72, 134, 247, 13, 1, 1, 7]);
const AES_256_CBC: ConstOid = Oid(&[96, 134, 72, 1, 101, 3, 4, 1, 42]);

type Parsed<T, S> = Result<T, DecodeError<<S as Source>::Error>>;

pub(super) struct Envelope {
    wrapped_key: Vec<u8>,
    iv: Vec<u8>,
    content: Vec<u8>,
}

impl Envelope {
    pub(super) fn parse(ber: &[u8]) -> Result<Self, DecodeError<Infallible>> {
        Mode::Ber.decode(ber, |message| {
            message.take_sequence(|info| {
                ENVELOPED_DATA.skip_if(info)?;
                info.take_constructed_if(Tag::CTX_0, |data| data.take_sequence(enveloped_data))
            })
        })
    }

    /// Every failure looks the same, so that none can serve as a padding oracle.
    pub(super) fn open(self, key: &OaepPrivateDecryptingKey) -> Result<Secret, Unspecified> {
        let mut buffer = Zeroizing::new(vec![0; key.min_output_size()]);
        let aes = key.decrypt(&OAEP_SHA256_MGF1SHA256, &self.wrapped_key, &mut buffer, None)?;
        let aes = PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, aes)?)?;
        let iv = DecryptionContext::Iv128(self.iv.as_slice().try_into()?);
        let mut content = Zeroizing::new(self.content);
        let length = aes.decrypt(&mut content, iv)?.len();
        content.truncate(length);
        Ok(Secret(content))
    }
}

fn enveloped_data<S: Source>(data: &mut Constructed<S>) -> Parsed<Envelope, S> {
    let _version = data.take_u8()?;
    let wrapped_key = data.take_set(|recipients| recipients.take_sequence(recipient))?;
    data.take_sequence(|info| {
        DATA.skip_if(info)?;
        let iv = info.take_sequence(|algorithm| {
            AES_256_CBC.skip_if(algorithm)?;
            algorithm.take_value_if(Tag::OCTET_STRING, octets)
        })?;
        Ok(Envelope { wrapped_key, iv, content: info.take_value_if(Tag::CTX_0, octets)? })
    })
}

/// Passes over the key's id and OAEP's parameters: if either is not ours, nothing decrypts.
fn recipient<S: Source>(info: &mut Constructed<S>) -> Parsed<Vec<u8>, S> {
    let _version = info.take_u8()?;
    info.skip_one()?;
    info.take_sequence(|algorithm| {
        RSAES_OAEP.skip_if(algorithm)?;
        // bcder's `skip_all` fails in a value of indefinite length.
        algorithm.skip_opt(|_, _, _| Ok(()))
    })?;
    info.take_value_if(Tag::OCTET_STRING, octets)
}

/// A string that is whole, or in pieces.
fn octets<S: Source>(content: &mut Content<S>) -> Parsed<Vec<u8>, S> {
    let pieces = match content {
        Content::Primitive(whole) => return Ok(whole.take_all()?.to_vec()),
        Content::Constructed(pieces) => pieces,
    };
    let mut joined = Vec::new();
    while let Some(piece) = pieces.take_opt_primitive_if(Tag::OCTET_STRING, |it| it.take_all())? {
        joined.extend_from_slice(&piece);
    }
    Ok(joined)
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::{env, fs};

    use serde_json::Value;

    use super::*;

    /// Each envelope, with its known parts.
    fn samples() -> Vec<(Vec<u8>, Value)> {
        let data = env::var_os("VESTIBULE_TEST_DATA").expect("VESTIBULE_TEST_DATA is set");
        let places = ["kms", "../kms"].map(|place| PathBuf::from(&data).join(place));
        let folder = places.into_iter().find(|path| path.is_dir()).expect("a `kms` folder");
        let read = |name: &str| fs::read(folder.join(name)).unwrap();
        let expected: Vec<Value> = serde_json::from_slice(&read("expected.json")).unwrap();
        assert!(!expected.is_empty());
        let file = |parts: &Value| format!("{}.ciphertext.ber", parts["name"].as_str().unwrap());
        expected.into_iter().map(|parts| (read(&file(&parts)), parts)).collect()
    }

    #[test]
    #[ignore = "needs envelopes from AWS in a `kms` folder in or beside VESTIBULE_TEST_DATA"]
    fn real_envelopes_have_their_known_parts() {
        for (ber, expected) in samples() {
            let envelope = Envelope::parse(&ber).unwrap();
            assert_eq!(hex::encode(envelope.wrapped_key), expected["encrypted_key_hex"]);
            assert_eq!(hex::encode(envelope.iv), expected["iv_hex"]);
            assert_eq!(hex::encode(envelope.content), expected["content_hex"]);
        }
    }

    #[test]
    #[ignore = "needs envelopes from AWS in a `kms` folder in or beside VESTIBULE_TEST_DATA"]
    fn real_envelopes_are_refused_when_cut_and_cause_no_panic_when_changed() {
        for (ber, _) in samples() {
            for index in 0..ber.len() {
                assert!(Envelope::parse(&ber[..index]).is_err(), "cut to {index} bytes");
                for byte in [0x00, 0x04, 0x1f, 0x24, 0x30, 0x7f, 0x80, 0x84, 0xff] {
                    let mut changed = ber.clone();
                    changed[index] = byte;
                    let _ = Envelope::parse(&changed);
                }
            }
        }
    }
}
