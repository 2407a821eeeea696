//! A ledger as a sequence of CBOR items. Format 2 is written, and Vestibule 0.1's format 1 is read.
//!
//! ```text
//! format 2: 2, lineage, [version...], (name, version, created, lot, value)...
//!           where a version of the app's state is [[[number, writer]...], value]
//! format 1: lineage, (name, version, lot, value)...
//! ```
//!
//! A version whose value an earlier one has gives that one's index in its place. The format is
//! sealed with the rest and under the sender's document, so a parent cannot choose it.

use std::cmp::Reverse;
use std::convert::Infallible;

use bytes::Bytes;
use minicbor::data::Type;
use minicbor::{Decoder, Encoder, decode, encode};
use vestibule_attest::Sha256;

use super::history::{History, WriteId};
use super::register::{MAX_VALUES, Register, Version};
use super::{Ledger, Lineage, Stamp};

const FORMAT: u8 = 2;
/// The entry that holds the app's state in format 1.
const APP_ENTRY: &str = "app";

type Out = Encoder<Vec<u8>>;
type Encoded = Result<(), encode::Error<Infallible>>;

impl Ledger {
    /// The app's values of 1 MiB each, as much again for their histories, and as much for keys.
    pub(in crate::ext::fleet) const MAX_ENCODED: usize = (MAX_VALUES + 2) * Register::MAX_LEN;

    /// Equal for ledgers that hold the same writes. It hashes no value, since the parent sees it.
    pub(in crate::ext::fleet) fn digest(&self) -> Sha256 {
        Sha256::of(&self.write(|out| out.bytes(&self.app.full_tag().0)?.ok(), |_| &[]))
    }

    pub(in crate::ext::fleet) fn encode(&self) -> Vec<u8> {
        self.write(|out| write_register(out, &self.app), |value| value)
    }

    fn write(&self, app: impl FnOnce(&mut Out) -> Encoded, show: fn(&[u8]) -> &[u8]) -> Vec<u8> {
        let write = |out: &mut Out| -> Encoded {
            app(out.u8(FORMAT)?.bytes(&self.lineage.0)?)?;
            self.entries.iter().try_for_each(|(name, (stamp, value))| {
                out.str(name)?.u64(stamp.version)?.u64(stamp.created.0)?.u64(stamp.lot)?;
                out.bytes(show(value))?.ok()
            })
        };
        let mut out = Encoder::new(Vec::new());
        write(&mut out).expect("a vector takes any write");
        out.into_writer()
    }

    pub(in crate::ext::fleet) fn decode(bytes: &[u8]) -> Result<Self, decode::Error> {
        let mut input = Decoder::new(bytes);
        let is_format_1 = input.datatype()? == Type::Bytes;
        if !is_format_1 && input.u8()? != FORMAT {
            return Err(decode::Error::message("the ledger has a later format"));
        }
        let mut ledger = Self::new(Lineage(read_array(&mut input)?));
        if !is_format_1 {
            ledger.app = read_register(&mut input)?;
        }
        while input.position() < bytes.len() {
            let name = input.str()?.to_owned();
            let version = input.u64()?;
            let created = Reverse(if is_format_1 { 0 } else { input.u64()? });
            let stamp = Stamp { version, created, lot: input.u64()? };
            let value = Bytes::copy_from_slice(input.bytes()?);
            if is_format_1 && name == APP_ENTRY {
                ledger.app = without_history(stamp, value);
            } else {
                ledger.entries.insert(name, (stamp, value));
            }
        }
        Ok(ledger)
    }
}

/// Format 1 does not say what a write was made from. So each has a writer of its own and descends
/// from nothing: it replaces no other, and whatever descends from it replaces no other of its kind.
fn without_history(stamp: Stamp, value: Bytes) -> Register {
    let writer = u128::from(stamp.version) << 64 | u128::from(stamp.lot);
    let history = History { head: WriteId { number: stamp.version, writer }, ancestors: vec![] };
    Register(vec![Version { history, value }])
}

fn write_register(out: &mut Out, Register(versions): &Register) -> Encoded {
    out.array(versions.len() as u64)?;
    for (index, Version { history, value }) in versions.iter().enumerate() {
        out.array(2)?.array(history.writes().count() as u64)?;
        for write in history.writes() {
            out.array(2)?.u64(write.number)?.bytes(&write.writer.to_be_bytes())?;
        }
        match versions[..index].iter().position(|earlier| earlier.value == value) {
            Some(earlier) => out.u64(earlier as u64)?,
            None => out.bytes(value)?,
        };
    }
    Ok(())
}

fn read_register(input: &mut Decoder<'_>) -> Result<Register, decode::Error> {
    let mut versions: Vec<Version> = Vec::new();
    for _ in 0..read_length(input)? {
        read_length(input)?;
        let count = read_length(input)?;
        let head = read_write(input)?;
        let ancestors = (1..count).map(|_| read_write(input)).collect::<Result<_, _>>()?;
        let value = if input.datatype()? == Type::Bytes {
            Bytes::copy_from_slice(input.bytes()?)
        } else {
            let earlier = versions.get(usize::from(input.u8()?));
            earlier.ok_or_else(|| decode::Error::message("no such version"))?.value.clone()
        };
        versions.push(Version { history: History { head, ancestors }, value });
    }
    Ok(Register(versions))
}

fn read_write(input: &mut Decoder<'_>) -> Result<WriteId, decode::Error> {
    read_length(input)?;
    Ok(WriteId { number: input.u64()?, writer: u128::from_be_bytes(read_array(input)?) })
}

fn read_length(input: &mut Decoder<'_>) -> Result<u64, decode::Error> {
    input.array()?.ok_or_else(|| decode::Error::message("an array has no length"))
}

fn read_array(input: &mut Decoder<'_>) -> Result<[u8; 16], decode::Error> {
    input.bytes()?.try_into().map_err(decode::Error::custom)
}
