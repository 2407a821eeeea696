//! An image's file system, as names and metadata in memory.
//!
//! Every entry is stored under its real path: relative, with no `..`, and with only directories
//! above it. Symbolic links are followed here, with the tree as their root. So when the kernel
//! unpacks the entries it follows no link, and nothing can land outside the tree.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use crate::content::Content;
use crate::error::{EntryFault, Error};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 128 << 20;
const TOO_MANY_ENTRIES: EntryFault = EntryFault::TooMany(MAX_ENTRIES, "entries");
const TOO_MANY_NAMES: EntryFault = EntryFault::TooMany(MAX_NAME_BYTES, "bytes of names");
/// The kernel silently skips a name over `PATH_MAX`, and the ramdisk puts a prefix before ours.
const MAX_PATH_LEN: usize = 4000;
const MAX_NAME_LEN: usize = 255;
/// As in Linux.
const MAX_LINKS_FOLLOWED: usize = 40;

/// Picks entries that a removal leaves. With an entry it must pick the directories above it.
pub(crate) type Keep<'a> = &'a dyn Fn(&Path) -> bool;

#[derive(Debug, Default)]
pub(crate) struct Tree {
    /// Paths compare by components, so a directory comes right before all that it holds.
    /// Hard links share their node.
    entries: BTreeMap<PathBuf, Rc<Node>>,
    name_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    /// The low twelve bits of the mode.
    pub(crate) permissions: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Directory,
    File(Content),
    Symlink(PathBuf),
    CharDevice { major: u32, minor: u32 },
    BlockDevice { major: u32, minor: u32 },
    Fifo,
}

impl Node {
    /// A node that belongs to root.
    pub(crate) fn new(kind: Kind, permissions: u32) -> Self {
        Self { kind, permissions, uid: 0, gid: 0 }
    }

    pub(crate) fn directory() -> Self {
        Self::new(Kind::Directory, 0o755)
    }

    pub(crate) fn data(content: Content) -> Self {
        Self::new(Kind::File(content), 0o644)
    }

    pub(crate) fn program(content: Content) -> Self {
        Self::new(Kind::File(content), 0o755)
    }

    pub(crate) fn file(&self) -> Option<&Content> {
        if let Kind::File(content) = &self.kind { Some(content) } else { None }
    }

    pub(crate) fn executable(&self) -> Option<&Content> {
        self.file().filter(|_| self.permissions & 0o111 != 0)
    }

    fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory)
    }
}

impl Tree {
    pub(crate) fn of(entries: impl IntoIterator<Item = (PathBuf, Node)>) -> Result<Self, Error> {
        let mut tree = Self::default();
        for (path, node) in entries {
            tree.insert(&path, node).map_err(Error::entry(&path))?;
        }
        Ok(tree)
    }

    /// Puts `node` at `path`, as tar would: missing directories are made, a directory over a
    /// directory keeps what is in it, and anything else replaces what was there.
    pub(crate) fn insert(&mut self, path: &Path, node: Node) -> Result<(), EntryFault> {
        match node.file().map(Content::len) {
            Some(len) if len > u32::MAX.into() => Err(EntryFault::TooLarge(len)),
            _ => self.insert_any_size(path, node),
        }
    }

    /// As [`insert`](Self::insert), for a tree that will not become a ramdisk.
    pub(crate) fn insert_any_size(&mut self, path: &Path, node: Node) -> Result<(), EntryFault> {
        match &node.kind {
            Kind::Symlink(target) if target.as_os_str().is_empty() => {
                return Err(EntryFault::BadName);
            }
            Kind::Symlink(target) => self.count_name(target)?,
            _ => {}
        }
        self.place(path, node.into())
    }

    pub(crate) fn hard_link(&mut self, path: &Path, target: &Path) -> Result<(), EntryFault> {
        let node = self.entries.get(&self.locate(target)?).filter(|node| !node.is_directory());
        self.place(path, node.ok_or_else(|| EntryFault::BadHardLink(target.to_owned()))?.clone())
    }

    /// Makes sure that `path` leads to a directory, as `mkdir -p` does.
    pub(crate) fn make_directory(&mut self, path: &Path) -> Result<(), EntryFault> {
        self.make_real_directory(&self.resolve(path)?)
    }

    /// Removes `path` and all under it. It follows no link.
    pub(crate) fn remove(&mut self, path: &Path, keep: Keep<'_>) -> Result<(), EntryFault> {
        let path = relative(path)?;
        if !keep(&path) {
            self.entries.remove(&path);
        }
        self.empty(&path, keep)
    }

    /// Removes all under `path`. It follows no link.
    pub(crate) fn empty(&mut self, path: &Path, keep: Keep<'_>) -> Result<(), EntryFault> {
        let path = relative(path)?;
        let after = self.entries.range::<Path, _>((Bound::Excluded(&*path), Bound::Unbounded));
        let under = after.map(|(name, _)| name).take_while(|name| name.starts_with(&path));
        for name in under.filter(|name| !keep(name)).cloned().collect::<Vec<_>>() {
            self.entries.remove(&name);
        }
        Ok(())
    }

    /// What `path` leads to, and its real path.
    pub(crate) fn follow(&self, path: &Path) -> Option<(&Path, &Node)> {
        let (real, node) = self.entries.get_key_value(&self.resolve(path).ok()?)?;
        Some((real, node))
    }

    /// All entries, each directory before what it holds.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Path, &Rc<Node>)> {
        self.entries.iter().map(|(path, node)| (path.as_path(), node))
    }

    fn place(&mut self, path: &Path, node: Rc<Node>) -> Result<(), EntryFault> {
        let real = self.locate(path)?;
        let Some(parent) = real.parent() else {
            // The root is always there, and always the same.
            return node.is_directory().then_some(()).ok_or(EntryFault::NotDirectory("/".into()));
        };
        self.make_real_directory(parent)?;
        if !node.is_directory() {
            self.empty(&real, &|_| false)?;
        }
        self.store(real, node)
    }

    fn make_real_directory(&mut self, real: &Path) -> Result<(), EntryFault> {
        let mut missing = Vec::new();
        for path in real.ancestors().take_while(|path| path.parent().is_some()) {
            match self.entries.get(path) {
                Some(node) if node.is_directory() => break,
                Some(_) => return Err(EntryFault::NotDirectory(path.to_owned())),
                None => missing.push(path.to_owned()),
            }
        }
        missing.into_iter().rev().try_for_each(|path| self.store(path, Node::directory().into()))
    }

    fn store(&mut self, real: PathBuf, node: Rc<Node>) -> Result<(), EntryFault> {
        self.count_name(&real)?;
        self.entries.insert(real, node);
        (self.entries.len() <= MAX_ENTRIES).then_some(()).ok_or(TOO_MANY_ENTRIES)
    }

    fn count_name(&mut self, name: &Path) -> Result<(), EntryFault> {
        let bytes = name.as_os_str().as_encoded_bytes();
        let has_long_part = name.iter().any(|part| part.len() > MAX_NAME_LEN);
        if bytes.len() > MAX_PATH_LEN || has_long_part || bytes.contains(&0) {
            return Err(EntryFault::BadName);
        }
        self.name_bytes += bytes.len();
        (self.name_bytes <= MAX_NAME_BYTES).then_some(()).ok_or(TOO_MANY_NAMES)
    }

    /// The real path of an entry's name: links are followed in all but its last part.
    pub(crate) fn locate(&self, path: &Path) -> Result<PathBuf, EntryFault> {
        let path = relative(path)?;
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) => Ok(self.resolve(parent)?.join(name)),
            None => Ok(path),
        }
    }

    /// Follows every link in `path`, as after `chroot`. The result need not exist.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf, EntryFault> {
        self.trace(path, |_| {})
    }

    /// As [`resolve`](Self::resolve), and shows `visit` each real path on the way.
    pub(crate) fn trace(
        &self,
        path: &Path,
        mut visit: impl FnMut(&Path),
    ) -> Result<PathBuf, EntryFault> {
        let mut pending: Vec<Component<'_>> = path.components().rev().collect();
        let mut real = PathBuf::new();
        let mut followed = 0;
        while let Some(component) = pending.pop() {
            match component {
                Component::Normal(name) => real.push(name),
                Component::ParentDir => drop(real.pop()),
                Component::RootDir => real.clear(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            if real.as_os_str().len() > MAX_PATH_LEN {
                return Err(EntryFault::BadName);
            }
            visit(&real);
            if let Some(Kind::Symlink(target)) = self.entries.get(&real).map(|node| &node.kind) {
                followed += 1;
                if followed > MAX_LINKS_FOLLOWED {
                    return Err(EntryFault::LinkLoop);
                }
                real.pop();
                pending.extend(target.components().rev());
            }
        }
        Ok(real)
    }
}

/// Drops a leading `/` and every `.`, and refuses `..`.
fn relative(path: &Path) -> Result<PathBuf, EntryFault> {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(EntryFault::Escapes)),
        _ => None,
    });
    names.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn path() -> impl Strategy<Value = PathBuf> {
        let part = prop::sample::select(vec!["a", "b", "a.b", "..", ".", ""]);
        prop::collection::vec(part, 1..5).prop_map(|parts| parts.join("/").into())
    }

    proptest! {
        /// This is what keeps the kernel inside the image when it unpacks the entries.
        #[test]
        fn whatever_is_done_only_directories_are_above_an_entry(
            steps in prop::collection::vec((0..6, path(), path()), 0..40),
        ) {
            let mut tree = Tree::default();
            for (action, path, target) in steps {
                // A refused step must leave the tree as sound as an accepted one.
                let _ = match action {
                    0 => tree.insert(&path, Node::directory()),
                    1 => tree.insert(&path, Node::new(Kind::Fifo, 0)),
                    2 => tree.insert(&path, Node::new(Kind::Symlink(target), 0)),
                    3 => tree.hard_link(&path, &target),
                    4 => tree.make_directory(&path),
                    _ => tree.remove(&path, &|_| false),
                };
            }
            for (path, _) in tree.iter() {
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
                let parent = path.parent().unwrap();
                let is_root = parent.parent().is_none();
                prop_assert!(is_root || tree.entries[parent].is_directory(), "{path:?}");
            }
        }
    }

    #[test]
    fn names_that_the_kernel_would_skip_are_refused() {
        for name in ["a\0b".to_owned(), "a".repeat(256), "a/".repeat(2001)] {
            let outcome = Tree::default().insert(name.as_ref(), Node::directory());
            assert_eq!(outcome, Err(EntryFault::BadName));
        }
    }

    #[test]
    fn names_cannot_fill_memory() {
        let mut tree = Tree { name_bytes: MAX_NAME_BYTES - 3, ..Tree::default() };
        assert_eq!(tree.insert("abc".as_ref(), Node::directory()), Ok(()));
        assert_eq!(tree.insert("d".as_ref(), Node::directory()), Err(TOO_MANY_NAMES));
    }
}
