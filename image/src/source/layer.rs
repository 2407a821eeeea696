//! Applying one layer of a container image to the layers below it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::tarball::{self, Member};
use crate::content::Content;
use crate::error::{Error, Result};
use crate::tree::{EntryFault, Tree};

/// `.wh.NAME` removes `NAME`.
const WHITEOUT: &[u8] = b".wh.";
/// `.wh..wh..opq` empties its directory.
const OPAQUE: &[u8] = b".wh..opq";

pub(super) fn apply(layer: &Content, tree: &mut Tree) -> Result<()> {
    // Whiteouts act on lower layers only, wherever they stand in this one. So they go first.
    tarball::list(layer, |path, _| white_out(&path, tree).map_err(Error::entry(&path)))?;
    tarball::list(layer, |path, member| {
        let outcome = match member {
            _ if path.iter().any(|name| name.as_bytes().starts_with(WHITEOUT)) => Ok(()),
            Member::Node(node) => tree.insert(&path, node),
            Member::HardLink(target) => tree.hard_link(&path, &target),
        };
        outcome.map_err(Error::entry(&path))
    })
}

fn white_out(path: &Path, tree: &mut Tree) -> Result<(), EntryFault> {
    let folder = path.parent().unwrap_or(path);
    match path.file_name().and_then(|name| name.as_bytes().strip_prefix(WHITEOUT)) {
        None => Ok(()),
        Some(OPAQUE) => tree.empty(folder),
        Some(b"" | b".") => Err(EntryFault::BadName),
        Some(name) => tree.remove(&folder.join(OsStr::from_bytes(name))),
    }
}
