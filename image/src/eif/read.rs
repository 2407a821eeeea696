//! Checking and measuring an image, in one pass.

use std::path::Path;

use super::header::{CRC_OFFSET, HEADER_LEN, Header, MAGIC, SECTION_HEADER_LEN, Section};
use super::pcr::PcrHasher;
use super::{Measurements, signature};
use crate::content::Content;
use crate::error::{Corrupt, Error, ErrorKind, Result};
use crate::progress::{Event, Observer};

/// Checks the image at `path`, and computes the PCRs that an enclave will have if it boots it.
///
/// PCR8 is given only if the signature is the certificate's, over this image's PCR0. The
/// certificate's dates are reported, and not checked.
pub fn measure(path: &Path, observer: &mut dyn FnMut(Event<'_>)) -> Result<Measurements> {
    Ok(read(path, observer)?.0)
}

/// As [`measure`], with the image's ramdisks.
pub(crate) fn read(path: &Path, observer: Observer<'_>) -> Result<(Measurements, Vec<Content>)> {
    let refuse = |fault| Error(ErrorKind::Corrupt { path: path.to_owned(), fault });
    let file = Content::of_file(path)?;
    let start = file.read_at(0, HEADER_LEN as u64)?;
    let header = read_header(&start, file.len()).map_err(refuse)?;
    observer(Event::Stage { name: "measuring the image", bytes: file.len() });

    let mut crc = crc32fast::Hasher::new();
    let mut pcrs = PcrHasher::new();
    crc.update(&start[..CRC_OFFSET]);
    let mut offset = HEADER_LEN as u64;
    let mut sections = Vec::new();
    let mut signed = None;
    let mut ramdisks = Vec::new();
    let mut next = |len| {
        let part = file.slice(offset, len).expect("the header accounts for the file's length");
        offset += len;
        part
    };
    for (index, &size) in header.sizes.iter().enumerate() {
        let head = next(SECTION_HEADER_LEN as u64).read_at(0, u64::MAX)?;
        let head = head.try_into().expect("a slice is read whole");
        let section = Section::parse(&head, index, size).map_err(refuse)?;
        crc.update(&head);
        pcrs.begin(section);
        let body = next(size);
        body.stream(&mut |bytes| {
            crc.update(bytes);
            pcrs.update(bytes);
            observer(Event::Advanced(bytes.len() as u64));
            Ok(())
        })?;
        if section == Section::Signature {
            signed = Some(body.read_at(0, signature::MAX_LEN as u64 + 1)?);
        }
        ramdisks.extend((section == Section::Ramdisk).then_some(body));
        sections.push(section);
    }

    let actual = crc.finalize().into();
    if actual != header.crc {
        return Err(refuse(Corrupt::Crc { expected: header.crc, actual }));
    }
    check_layout(&sections, header.needs_metadata).map_err(refuse)?;
    let measurements = pcrs.measurements();
    let signer = signed.map(|section| signature::verify(&section, measurements.pcr0)).transpose();
    let (pcr8, validity) = signer.map_err(|fault| refuse(Corrupt::Signature(fault)))?.unzip();
    Ok((Measurements { pcr8, validity, ..measurements }, ramdisks))
}

fn read_header(start: &[u8], actual: u64) -> Result<Header, Corrupt> {
    if !start.starts_with(MAGIC) && !MAGIC.starts_with(start) {
        return Err(Corrupt::Magic);
    }
    let cut_short = Corrupt::Truncated { expected: HEADER_LEN as u64, actual };
    let header = Header::parse(start.try_into().map_err(|_| cut_short)?)?;
    match actual.checked_sub(header.file_len) {
        None => Err(Corrupt::Truncated { expected: header.file_len, actual }),
        Some(0) => Ok(header),
        Some(extra) => Err(Corrupt::TrailingBytes(extra)),
    }
}

fn check_layout(sections: &[Section], needs_metadata: bool) -> Result<(), Corrupt> {
    let count = |kind| sections.iter().filter(|&&section| section == kind).count();
    let first = |kind| sections.iter().position(|&section| section == kind);
    let rules = [
        (count(Section::Kernel) == 1, "exactly one kernel"),
        (count(Section::Cmdline) == 1, "exactly one command line"),
        (first(Section::Ramdisk) > first(Section::Kernel), "ramdisks, all after the kernel"),
        (count(Section::Signature) <= 1, "at most one signature"),
        (count(Section::Metadata) == 1 || !needs_metadata, "exactly one section of metadata"),
    ];
    rules.into_iter().try_for_each(|(holds, rule)| holds.then_some(()).ok_or(Corrupt::Layout(rule)))
}
