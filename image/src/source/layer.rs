//! Applying one layer of a container image to the layers below it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::tarball::{self, Member};
use crate::content::Content;
use crate::error::{EntryFault, Error, Result};
use crate::tree::{Keep, Tree};

/// `.wh.NAME` removes `NAME`.
const WHITEOUT: &[u8] = b".wh.";
/// `.wh..wh..opq` empties its directory.
const OPAQUE: &[u8] = b".wh..opq";

pub(super) fn apply(layer: &Content, tree: &mut Tree) -> Result<()> {
    // Whiteouts act on lower layers only, wherever they stand in this one. So they go first.
    tarball::list(layer, |path, _| {
        let folder = path.parent().unwrap_or(&path);
        white_out(&path, folder, tree, &|_| false).map_err(Error::entry(&path))
    })?;
    let mut placed = BTreeSet::new();
    tarball::list(layer, |path, member| {
        place(&path, member, tree, &mut placed).map_err(Error::entry(&path))
    })
}

/// `placed` has the real paths of this layer's members so far.
fn place(
    path: &Path,
    member: Member,
    tree: &mut Tree,
    placed: &mut BTreeSet<PathBuf>,
) -> Result<(), EntryFault> {
    if path.iter().any(|name| name.as_bytes().starts_with(WHITEOUT)) {
        // One under a link must wait its turn, since this layer may make or replace the link.
        let folder = tree.resolve(path.parent().unwrap_or(path))?;
        return white_out(path, &folder, tree, &|entry| {
            let mut from = placed.range::<Path, _>((Bound::Included(entry), Bound::Unbounded));
            from.next().is_some_and(|own| own.starts_with(entry))
        });
    }
    let real = tree.locate(path)?;
    match member {
        Member::Node(node) => tree.insert(path, node)?,
        Member::HardLink(target) => tree.hard_link(path, &target)?,
    }
    placed.insert(real);
    Ok(())
}

/// If `path` is a whiteout, applies it to `folder`.
fn white_out(
    path: &Path,
    folder: &Path,
    tree: &mut Tree,
    keep: Keep<'_>,
) -> Result<(), EntryFault> {
    match path.file_name().and_then(|name| name.as_bytes().strip_prefix(WHITEOUT)) {
        None => Ok(()),
        Some(OPAQUE) => tree.empty(folder, keep),
        Some(b"" | b".") => Err(EntryFault::BadName),
        Some(name) => tree.remove(&folder.join(OsStr::from_bytes(name)), keep),
    }
}
