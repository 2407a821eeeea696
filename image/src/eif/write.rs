//! Writing an image, in one pass over its inputs.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::header::{self, HEADER_LEN, Section};
use super::pcr::PcrHasher;
use super::{Measurements, Signer};
use crate::Arch;
use crate::content::{CHUNK_LEN, Content, Sink};
use crate::cpio::Ramdisk;
use crate::error::{Error, Result};
use crate::progress::{Event, Observer};

pub(crate) struct Sections<'a> {
    pub(crate) arch: Arch,
    pub(crate) kernel: Content,
    pub(crate) cmdline: String,
    pub(crate) metadata: String,
    pub(crate) ramdisks: [Ramdisk<'a>; 2],
    pub(crate) signer: Option<&'a Signer>,
}

/// `path` names `file` in errors.
pub(crate) fn write(
    sections: &Sections<'_>,
    file: &File,
    path: &Path,
    observer: Observer<'_>,
) -> Result<Measurements> {
    let bytes = sections.kernel.len() + sections.ramdisks.iter().map(Ramdisk::len).sum::<u64>();
    observer(Event::Stage { name: "writing the image", bytes });
    let mut out = BufWriter::with_capacity(CHUNK_LEN, file);
    out.write_all(&[0; HEADER_LEN]).map_err(Error::write(path))?;
    let mut body = Body {
        out,
        path,
        observer,
        sizes: Vec::new(),
        crc: crc32fast::Hasher::new(),
        pcrs: PcrHasher::new(),
    };

    body.add(Section::Kernel, sections.kernel.len(), |sink| sections.kernel.stream(sink))?;
    body.add_bytes(Section::Cmdline, sections.cmdline.as_bytes())?;
    body.add_bytes(Section::Metadata, sections.metadata.as_bytes())?;
    for ramdisk in &sections.ramdisks {
        body.add(Section::Ramdisk, ramdisk.len(), |sink| ramdisk.stream(sink))?;
    }
    let mut measurements = body.pcrs.measurements();
    if let Some(signer) = sections.signer {
        body.add_bytes(Section::Signature, &signer.sign(measurements.pcr0))?;
        measurements.pcr8 = Some(signer.pcr8());
        measurements.validity = Some(signer.validity);
    }

    let header = header::encode(sections.arch, &body.sizes);
    let mut crc = crc32fast::Hasher::new();
    crc.update(&header);
    crc.combine(&body.crc);
    let header = [&header[..], &crc.finalize().to_be_bytes()].concat();
    body.out.flush().and_then(|()| file.write_all_at(&header, 0)).map_err(Error::write(path))?;
    Ok(measurements)
}

/// All that follows the header.
struct Body<'a> {
    out: BufWriter<&'a File>,
    path: &'a Path,
    observer: Observer<'a>,
    sizes: Vec<u64>,
    crc: crc32fast::Hasher,
    pcrs: PcrHasher,
}

impl Body<'_> {
    fn add_bytes(&mut self, section: Section, bytes: &[u8]) -> Result<()> {
        self.add(section, bytes.len() as u64, |sink| sink(bytes))
    }

    fn add(
        &mut self,
        section: Section,
        size: u64,
        stream: impl FnOnce(Sink<'_>) -> Result<()>,
    ) -> Result<()> {
        self.put(&section.encode(size))?;
        self.pcrs.begin(section);
        let mut written = 0;
        stream(&mut |bytes| {
            written += bytes.len() as u64;
            self.pcrs.update(bytes);
            (self.observer)(Event::Advanced(bytes.len() as u64));
            self.put(bytes)
        })?;
        assert_eq!(written, size, "a {section:?} section is not the size that it announced");
        self.sizes.push(size);
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.crc.update(bytes);
        self.out.write_all(bytes).map_err(Error::write(self.path))
    }
}
