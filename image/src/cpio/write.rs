//! Writing a ramdisk.
//!
//! Times are zero, inodes are numbered in order, and nothing is compressed: a compressor's output
//! changes with its version, and the PCRs would change with it.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use super::{HEADER_LEN, TRAILER};
use crate::content::Sink;
use crate::error::Result;
use crate::tree::{Kind, Node, Tree};

/// Trees, each under a prefix that an earlier one has made.
pub(crate) struct Ramdisk<'a>(Vec<Record<'a>>);

struct Record<'a> {
    prefix: &'static str,
    path: &'a Path,
    node: &'a Node,
    inode: u64,
    links: u64,
    /// Of the names of one file, only the last carries its bytes.
    has_body: bool,
}

impl<'a> Ramdisk<'a> {
    pub(crate) fn new(trees: &[(&'static str, &'a Tree)]) -> Self {
        let entries = || {
            let entries = |&(prefix, tree): &(_, &'a Tree)| tree.iter().map(move |e| (prefix, e));
            (1..).zip(trees.iter().flat_map(entries))
        };
        // For each node: how many names it has, and the number of the last.
        let mut names = HashMap::<_, (u64, u64)>::new();
        for (number, (_, (_, node))) in entries() {
            let (count, last) = names.entry(Rc::as_ptr(node)).or_default();
            (*count, *last) = (*count + 1, number);
        }
        let records = entries().map(|(number, (prefix, (path, node)))| {
            let (links, inode) = match node.kind {
                Kind::File(_) => names[&Rc::as_ptr(node)],
                Kind::Directory => (2, number),
                _ => (1, number),
            };
            Record { prefix, path, node, inode, links, has_body: inode == number }
        });
        Self(records.collect())
    }

    pub(crate) fn len(&self) -> u64 {
        let head = |name_len: usize| (HEADER_LEN + name_len + 1).next_multiple_of(4) as u64;
        let record =
            |record: &Record<'_>| head(record.name().len()) + record.body_len().next_multiple_of(4);
        self.0.iter().map(record).sum::<u64>() + head(TRAILER.len())
    }

    pub(crate) fn stream(&self, sink: Sink<'_>) -> Result<()> {
        for record in &self.0 {
            sink(&head(record.fields(), &record.name()))?;
            match &record.node.kind {
                Kind::File(content) if record.has_body => content.stream(sink)?,
                Kind::Symlink(target) => sink(target.as_os_str().as_encoded_bytes())?,
                _ => {}
            }
            sink(&[0; 3][..(record.body_len().wrapping_neg() % 4) as usize])?;
        }
        sink(&head([0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0], TRAILER))
    }
}

impl Record<'_> {
    fn name(&self) -> Vec<u8> {
        [self.prefix.as_bytes(), self.path.as_os_str().as_encoded_bytes()].concat()
    }

    fn body_len(&self) -> u64 {
        match &self.node.kind {
            Kind::File(content) if self.has_body => content.len(),
            Kind::Symlink(target) => target.as_os_str().len() as u64,
            _ => 0,
        }
    }

    /// The tree's limits keep each within the 32 bits that a field has.
    fn fields(&self) -> [u64; 11] {
        let (file_type, major, minor) = match self.node.kind {
            Kind::Fifo => (0o01, 0, 0),
            Kind::CharDevice { major, minor } => (0o02, major, minor),
            Kind::Directory => (0o04, 0, 0),
            Kind::BlockDevice { major, minor } => (0o06, major, minor),
            Kind::File(_) => (0o10, 0, 0),
            Kind::Symlink(_) => (0o12, 0, 0),
        };
        let Node { permissions, uid, gid, .. } = *self.node;
        let [mode, uid, gid, major, minor] =
            [(file_type << 12) | permissions, uid, gid, major, minor].map(u64::from);
        // The zeros are the time, and the device that holds the file.
        [self.inode, mode, uid, gid, self.links, 0, self.body_len(), 0, 0, major, minor]
    }
}

/// A header and the name after it.
fn head(fields: [u64; 11], name: &[u8]) -> Vec<u8> {
    let name_len = name.len() as u64 + 1;
    let checksum = 0;
    let fields = fields.into_iter().chain([name_len, checksum]);
    let digits: String = fields.map(|field| format!("{field:08X}")).collect();
    let mut head = [b"070701", digits.as_bytes(), name, b"\0"].concat();
    head.resize(head.len().next_multiple_of(4), 0);
    head
}
