//! A directory as a root file system.
//!
//! Only what survives a copy or a checkout is kept: names, bytes, symbolic links, and whether the
//! owner may execute a file. Owners, times, other permissions and hard links differ between two
//! copies of one tree, and the PCRs must not.

use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::content::Content;
use crate::error::{Error, Result};
use crate::tree::{Kind, Node, Tree};

pub(super) fn read(root: &Path) -> Result<Tree> {
    let mut tree = Tree::default();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let on_disk = root.join(&folder);
        for entry in fs::read_dir(&on_disk).map_err(Error::read(&on_disk))? {
            let entry = entry.map_err(Error::read(&on_disk))?;
            let file = entry.path();
            let path = folder.join(entry.file_name());
            let metadata = entry.metadata().map_err(Error::read(&file))?;
            tree.insert(&path, node(&file, &metadata)?).map_err(Error::entry(&path))?;
            if metadata.is_dir() {
                pending.push(path);
            }
        }
    }
    Ok(tree)
}

fn node(file: &Path, metadata: &Metadata) -> Result<Node> {
    Ok(if metadata.is_dir() {
        Node::directory()
    } else if metadata.is_symlink() {
        Node::new(Kind::Symlink(file.read_link().map_err(Error::read(file))?), 0o777)
    } else if metadata.permissions().mode() & 0o100 != 0 {
        Node::program(Content::of_file(file)?)
    } else {
        Node::data(Content::of_file(file)?)
    })
}
