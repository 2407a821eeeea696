//! Strict CBOR on top of minicbor. Nothing here allocates by a length that the input claims.

use std::collections::BTreeSet;
use std::convert::Infallible;

use minicbor::data::Type;
use minicbor::{Decoder, Encoder};

use crate::Malformed;

pub(crate) type Written = Result<(), minicbor::encode::Error<Infallible>>;

/// Runs `write` and returns what it wrote.
pub(crate) fn encode(write: impl FnOnce(&mut Encoder<Vec<u8>>) -> Written) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::new());
    write(&mut encoder).expect("writing to a Vec cannot fail");
    encoder.into_writer()
}

/// Reads the parts of one item, and names the part in each error.
pub(crate) struct Reader<'a>(Decoder<'a>);

impl<'a> Reader<'a> {
    /// Runs `read`, which must use up `bytes`.
    pub(crate) fn whole<T>(
        part: &str,
        bytes: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        let mut reader = Self(Decoder::new(bytes));
        let value = read(&mut reader)?;
        match bytes.len().saturating_sub(reader.0.position()) {
            0 => Ok(value),
            extra => Err(Malformed::new(part, format!("{extra} bytes follow its end"))),
        }
    }

    pub(crate) fn read<T>(
        &mut self,
        part: &str,
        read: impl FnOnce(&mut Decoder<'a>) -> Result<T, minicbor::decode::Error>,
    ) -> Result<T, Malformed> {
        read(&mut self.0).map_err(|error| match error.is_end_of_input() {
            true => Malformed::new(part, "it is cut short"),
            false => Malformed::new(part, error),
        })
    }

    pub(crate) fn next_is(&self, kind: Type) -> bool {
        self.0.datatype().is_ok_and(|next| next == kind)
    }

    pub(crate) fn bytes(
        &mut self,
        part: &str,
        min: usize,
        max: usize,
    ) -> Result<&'a [u8], Malformed> {
        let bytes = self.read(part, Decoder::bytes)?;
        let len = bytes.len();
        if (min..=max).contains(&len) {
            Ok(bytes)
        } else if min == max {
            Err(Malformed::new(part, format!("{len} bytes, not {max}")))
        } else {
            Err(Malformed::new(part, format!("{len} bytes, not {min} to {max}")))
        }
    }

    /// Calls `entry` for each entry of the map or array that `open` begins, of either length form.
    pub(crate) fn each(
        &mut self,
        part: &str,
        open: impl FnOnce(&mut Decoder<'a>) -> Result<Option<u64>, minicbor::decode::Error>,
        mut entry: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        // Each entry consumes input or fails, so the input's size bounds both loops.
        if let Some(len) = self.read(part, open)? {
            return (0..len).try_for_each(|_| entry(self));
        }
        while !self.next_is(Type::Break) {
            entry(self)?;
        }
        self.0.set_position(self.0.position() + 1);
        Ok(())
    }

    /// Calls `field` to read each value of a map whose keys are distinct texts.
    pub(crate) fn fields(
        &mut self,
        part: &str,
        mut field: impl FnMut(&mut Self, &'a str) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let mut seen = BTreeSet::new();
        self.each(part, Decoder::map, |reader| {
            let key = reader.read(part, Decoder::str)?;
            if !seen.insert(key) {
                return Err(Malformed::new(part, format!("{key:?} appears twice")));
            }
            field(reader, key)
        })
    }
}

pub(crate) fn required<T>(part: &str, value: Option<T>) -> Result<T, Malformed> {
    value.ok_or_else(|| Malformed::new(part, "it is missing"))
}
