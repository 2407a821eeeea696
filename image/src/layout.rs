//! Where things are in an enclave's file system, and what init's mounts hide there.

use std::path::Path;

use crate::error::EntryFault;
use crate::tree::Tree;

pub(crate) const MANIFEST_PATH: &str = vestibule_manifest::IMAGE_PATH;
pub(crate) const SUPERVISOR_PATH: &str = vestibule_manifest::supervisor::IMAGE_PATH;
/// Both inits mount over these, which hides what the image has there.
pub(crate) const MOUNT_POINTS: [&str; 5] = ["dev", "proc", "run", "sys", "tmp"];

pub(crate) fn is_hidden(path: &Path) -> bool {
    let path = path.strip_prefix("/").unwrap_or(path);
    MOUNT_POINTS.iter().any(|point| path.starts_with(point))
}

/// A mount hides the links that are under it too, so each step of the way counts.
pub(crate) fn refuse_hidden(rootfs: &Tree, path: &Path) -> Result<(), EntryFault> {
    for point in MOUNT_POINTS {
        let covered = rootfs.resolve(point.as_ref())?;
        let mut is_hidden = false;
        rootfs.trace(path, |step| is_hidden |= step.parent() == Some(&covered))?;
        if is_hidden {
            return Err(EntryFault::Hidden(point));
        }
    }
    Ok(())
}
