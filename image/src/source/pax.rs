//! PAX records, which override the fields of the tar header that follows them.
//!
//! A record is `LENGTH KEY=VALUE\n`, where the length counts all of it. Only the length says where
//! it ends: a value, such as an extended attribute's, may hold any bytes.

use std::io;

/// The records that bear on an image.
#[derive(Debug, Default)]
pub(super) struct Pax<'a> {
    pub(super) path: Option<&'a [u8]>,
    pub(super) link_path: Option<&'a [u8]>,
    pub(super) size: Option<u64>,
    pub(super) uid: Option<u64>,
    pub(super) gid: Option<u64>,
    pub(super) is_sparse: bool,
}

impl<'a> Pax<'a> {
    pub(super) fn parse(mut data: &'a [u8]) -> io::Result<Self> {
        let malformed = || io::Error::other("a PAX record is malformed");
        let mut pax = Self::default();
        while !data.is_empty() {
            let (key, value) = take_record(&mut data).ok_or_else(malformed)?;
            // As in Docker, an empty value leaves the header's field in force.
            let value = Some(value).filter(|value| !value.is_empty());
            let number = || value.map(|value| decimal(value).ok_or_else(malformed)).transpose();
            match key {
                b"path" => pax.path = value,
                b"linkpath" => pax.link_path = value,
                b"size" => pax.size = number()?,
                b"uid" => pax.uid = number()?,
                b"gid" => pax.gid = number()?,
                _ => pax.is_sparse |= key.starts_with(b"GNU.sparse."),
            }
        }
        Ok(pax)
    }
}

fn take_record<'a>(data: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (digits, _) = split_at_first(data, b' ')?;
    let (record, rest) = data.split_at_checked(decimal(digits)?.try_into().ok()?)?;
    *data = rest;
    split_at_first(record.get(digits.len() + 1..)?.strip_suffix(b"\n")?, b'=')
}

fn split_at_first(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
