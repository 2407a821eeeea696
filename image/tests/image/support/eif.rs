//! Taking an image apart, with none of the crate's code.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(PartialEq, Eq)]
pub(crate) struct Eif(pub(crate) Vec<u8>);

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) inode: usize,
    pub(crate) mode: usize,
    pub(crate) owner: [usize; 2],
    pub(crate) links: usize,
    pub(crate) device: [usize; 2],
    pub(crate) body: Vec<u8>,
}

impl Eif {
    pub(crate) fn range(&self, section: usize) -> Range<usize> {
        let field =
            |table| usize::from_be_bytes(self.0[table + 8 * section..][..8].try_into().unwrap());
        field(0x1c) + 12..field(0x1c) + 12 + field(0x11c)
    }

    pub(crate) fn section(&self, index: usize) -> &[u8] {
        &self.0[self.range(index)]
    }

    pub(crate) fn mend_crc(&mut self) {
        let crc = crc32fast::hash(&[&self.0[..544], &self.0[548..]].concat());
        self.0[544..548].copy_from_slice(&crc.to_be_bytes());
    }

    pub(crate) fn boot(&self) -> BTreeMap<String, Entry> {
        unpack(self.section(3))
    }

    pub(crate) fn app(&self) -> BTreeMap<String, Entry> {
        unpack(self.section(4))
    }

    pub(crate) fn text(&self, name: &str) -> String {
        String::from_utf8(self.app().remove(name).unwrap().body).unwrap()
    }

    /// The names in the root file system, without those that every image of these tests has.
    pub(crate) fn own_names(&self) -> Vec<String> {
        let given = ["app", "dev", "etc", "proc", "run", "sys", "tmp"];
        let is_own = |name: &&str| !given.contains(name) && !name.starts_with("etc/enclaver");
        let own = |path: String| path.strip_prefix("rootfs/").filter(is_own).map(str::to_owned);
        self.app().into_keys().filter_map(own).collect()
    }
}

fn unpack(mut cpio: &[u8]) -> BTreeMap<String, Entry> {
    let mut entries = BTreeMap::new();
    loop {
        assert_eq!(&cpio[..6], b"070701");
        let digits = |index: usize| str::from_utf8(&cpio[6 + 8 * index..][..8]).unwrap();
        let [inode, mode, uid, gid, links, time, len, _, _, major, minor, name_len] =
            std::array::from_fn(|index| usize::from_str_radix(digits(index), 16).unwrap());
        assert_eq!(time, 0);
        let name = String::from_utf8_lossy(&cpio[110..][..name_len - 1]).into_owned();
        let rest = &cpio[(110 + name_len).next_multiple_of(4)..];
        if name == "TRAILER!!!" {
            assert!(rest.is_empty());
            return entries;
        }
        let owner = [uid, gid];
        let device = [major, minor];
        let body = rest[..len].to_vec();
        assert!(entries.insert(name, Entry { inode, mode, owner, links, device, body }).is_none());
        cpio = &rest[len.next_multiple_of(4)..];
    }
}
