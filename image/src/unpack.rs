//! Writing a tree out, for a simulation. A tree has only directories above each entry, so no write
//! follows a link.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use rustix::fs::{CWD, Mode, mkfifoat};
use vestibule_manifest::supervisor::User;

use crate::error::{Error, Result};
use crate::tree::{Kind, Node, Tree};

/// Who owns the unpacked files.
#[derive(Clone, Debug)]
pub enum Owners {
    /// Their owners in the image. That takes root.
    Kept,
    /// The caller, who may then do with each just what this user of the image may.
    Viewer(User),
}

pub(crate) fn tree(tree: &Tree, root: &Path, owners: &Owners) -> Result<()> {
    set_access(root, &Node::directory(), owners).map_err(Error::write(root))?;
    let mut first_names = HashMap::new();
    for (name, node) in tree.iter() {
        let path = root.join(name);
        let failed = Error::write(&path);
        let first = *first_names.entry(Rc::as_ptr(node)).or_insert(name);
        match &node.kind {
            Kind::CharDevice { .. } | Kind::BlockDevice { .. } => continue,
            _ if first != name => fs::hard_link(root.join(first), &path),
            Kind::Directory => fs::create_dir(&path),
            Kind::Symlink(target) => symlink(target, &path),
            Kind::Fifo => mkfifoat(CWD, &path, Mode::empty()).map_err(io::Error::from),
            Kind::File(content) => {
                let mut file = File::create_new(&path).map_err(&failed)?;
                content.stream(&mut |bytes| file.write_all(bytes).map_err(&failed))?;
                file.set_modified(SystemTime::UNIX_EPOCH)
            }
        }
        .and_then(|()| set_access(&path, node, owners))
        .map_err(failed)?;
    }
    Ok(())
}

fn set_access(path: &Path, node: &Node, owners: &Owners) -> io::Result<()> {
    let Node { permissions, uid, gid, .. } = *node;
    let permissions = match owners {
        Owners::Kept => lchown(path, Some(uid), Some(gid)).map(|()| permissions)?,
        Owners::Viewer(User { id: 0, .. }) => permissions,
        Owners::Viewer(user) => (permissions & !0o700) | (user.rights(uid, gid, permissions) << 6),
    };
    match node.kind {
        Kind::Symlink(_) => Ok(()),
        _ => fs::set_permissions(path, Permissions::from_mode(permissions)),
    }
}
