//! What an image holds for its program: its files, its command and its variables.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use vestibule_manifest::{Manifest, supervisor};

use crate::content::Content;
use crate::cpio::{self, Entry};
use crate::error::{EntryFault, Error, ErrorKind, Result};
use crate::layout::MANIFEST_PATH;
use crate::source::Unpacker;
use crate::tree::{Node, Tree};
use crate::{Event, Measurements, Owners, eif, unpack};

/// More than `execve` takes of arguments or of variables.
const MAX_LIST_LEN: u64 = 8 << 20;

/// An image that has passed the checks of [`measure`](crate::measure).
///
/// ```no_run
/// let image = vestibule_image::Image::open("app.eif".as_ref(), &mut |_| {})?;
/// println!("{:?}", image.contents()?.command);
/// # Ok::<(), vestibule_image::Error>(())
/// ```
#[derive(Debug)]
pub struct Image {
    /// Its PCRs.
    pub measurements: Measurements,
    ramdisks: Vec<Content>,
}

/// What init finds for the program.
#[derive(Debug, Default)]
pub struct Contents {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Its variables.
    pub variables: Vec<(String, String)>,
    rootfs: Tree,
}

impl Image {
    /// Checks and measures the file.
    pub fn open(path: &Path, observer: &mut dyn FnMut(Event<'_>)) -> Result<Self> {
        let (measurements, ramdisks) = eif::read(path, observer)?;
        Ok(Self { measurements, ramdisks })
    }

    /// Reads the ramdisks. Compressed ones, as nitro-cli makes, go through a temporary file.
    pub fn contents(&self) -> Result<Contents> {
        Contents::of(&self.ramdisks)
    }
}

impl Contents {
    fn of(ramdisks: &[Content]) -> Result<Self> {
        let scratch = std::env::temp_dir();
        let mut unpacker = Unpacker::new(&scratch);
        let mut contents = Self::default();
        for ramdisk in ramdisks {
            let mut names = HashMap::new();
            let ramdisk = unpacker.unpack(ramdisk, "a ramdisk", &mut |_| {})?;
            cpio::entries(&ramdisk, |entry| contents.add(entry, &mut names))?;
        }
        Ok(contents)
    }

    /// The manifest, unless another builder has left it out.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        let file = self.rootfs.follow(MANIFEST_PATH.as_ref()).and_then(|(_, node)| node.file());
        let parse = |file| {
            let text = text(file, vestibule_manifest::MAX_SIZE as u64 + 1)?;
            let origin = format!("the image's {MANIFEST_PATH}");
            Ok(Manifest::parse(&text, &origin).map_err(ErrorKind::Manifest)?)
        };
        file.map(parse).transpose()
    }

    /// The supervisor's options, if that is what the image starts.
    pub fn supervisor(&self) -> Option<supervisor::Options> {
        self.command.first().filter(|name| Path::new(name).ends_with("vestibule-init"))?;
        supervisor::Options::read(&self.command).ok()
    }

    /// Writes the program's files into the empty folder `root`, but for devices.
    pub fn unpack(&self, root: &Path, owners: &Owners) -> Result<()> {
        unpack::tree(&self.rootfs, root, owners)
    }

    /// `names` has the earlier names of each file that has several.
    fn add(&mut self, entry: Entry, names: &mut HashMap<u32, Vec<PathBuf>>) -> Result<()> {
        let Entry { path, node, shared_inode } = entry;
        let path = path.strip_prefix("/").or(path.strip_prefix(".")).unwrap_or(&path);
        if let Ok(path) = path.strip_prefix("rootfs") {
            let earlier = shared_inode.map(|inode| names.entry(inode).or_default());
            return self.add_file(path, node, earlier).map_err(Error::entry(path));
        }
        match (path.to_str(), node.file()) {
            (Some("cmd"), Some(file)) => {
                let words = text(file, MAX_LIST_LEN)?;
                self.command = words.split_terminator('\n').map(str::to_owned).collect();
            }
            (Some("env"), Some(file)) => {
                let lines = text(file, MAX_LIST_LEN)?;
                let pairs = lines.split_terminator('\n').filter_map(|line| line.split_once('='));
                self.variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            }
            _ => {}
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        path: &Path,
        node: Node,
        earlier: Option<&mut Vec<PathBuf>>,
    ) -> Result<(), EntryFault> {
        let Some(earlier) = earlier else { return self.rootfs.insert(path, node) };
        match earlier.first().filter(|_| node.file().is_some_and(|file| file.len() == 0)) {
            Some(first) => self.rootfs.hard_link(path, first)?,
            None => {
                self.rootfs.insert(path, node)?;
                earlier.drain(..).try_for_each(|name| self.rootfs.hard_link(&name, path))?;
            }
        }
        earlier.push(path.to_owned());
        Ok(())
    }
}

fn text(file: &Content, limit: u64) -> Result<String> {
    Ok(String::from_utf8_lossy(&file.read_at(0, limit)?).into_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
    use crate::cpio::Ramdisk;
    use crate::tree::Kind;

    fn archive() -> Vec<u8> {
        let file = |text| Node::data(Content::of_bytes(text));
        let mut tree = Tree::of([
            ("cmd".into(), file("app\n\n")),
            ("rootfs/a".into(), file("shared")),
            ("rootfs/etc".into(), Node::new(Kind::Symlink("/config".into()), 0o777)),
            ("rootfs/config/enclaver/enclaver.yaml".into(), file("{version: v1, name: inside}")),
        ])
        .unwrap();
        tree.hard_link("rootfs/b".as_ref(), "rootfs/a".as_ref()).unwrap();
        let mut bytes = Vec::new();
        let mut sink = |part: &[u8]| bytes.write_all(part).map_err(Error::write("".as_ref()));
        Ramdisk::new(&[("", &tree)]).stream(&mut sink).unwrap();
        bytes
    }

    #[test]
    fn a_compressed_ramdisk_gives_its_command_its_manifest_and_its_hard_links() {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(&archive()).unwrap();
        let contents = Contents::of(&[Content::of_bytes(packed.finish().unwrap())]).unwrap();
        assert_eq!(contents.command, ["app", ""]);
        assert_eq!(contents.manifest().unwrap().unwrap().name(), "inside");
        let dir = tempfile::tempdir().unwrap();
        contents.unpack(dir.path(), &Owners::Viewer(supervisor::User::default())).unwrap();
        assert_eq!(std::fs::read(dir.path().join("a")).unwrap(), b"shared");
        assert_eq!(dir.path().join("b").metadata().unwrap().nlink(), 2);
    }

    #[test]
    fn a_ramdisk_that_is_cut_anywhere_is_refused() {
        let bytes = archive();
        // The last three bytes are padding.
        for len in 0..bytes.len() - 3 {
            assert!(Contents::of(&[Content::of_bytes(&bytes[..len])]).is_err(), "{len}");
        }
    }
}
