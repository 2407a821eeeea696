//! Where things are in an enclave's file system, and what init's mounts hide there.

use std::path::{Path, PathBuf};

use vestibule_manifest::supervisor::UNCOVERED;

use crate::error::EntryFault;
use crate::progress::{Event, Observer};
use crate::tree::Tree;

pub(crate) const MANIFEST_PATH: &str = vestibule_manifest::IMAGE_PATH;
pub(crate) const SUPERVISOR_PATH: &str = vestibule_manifest::supervisor::IMAGE_PATH;
/// Both inits mount over these, which hides what the image has there.
pub(crate) const MOUNT_POINTS: [&str; 5] = ["/dev", "/proc", "/run", "/sys", "/tmp"];

/// A warning names this many hidden files.
const NAMED: usize = 10;

/// The mounts that a program finds in place.
#[derive(Clone, Copy)]
pub(crate) enum Mounts {
    Init,
    Supervised,
}

impl Mounts {
    pub(crate) fn hide(self, path: &Path) -> bool {
        let path = Path::new("/").join(path);
        self.points().any(|point| path.starts_with(point))
    }

    /// A mount hides the links that are under it too, so each step of the way counts.
    pub(crate) fn refuse_hidden(self, rootfs: &Tree, path: &Path) -> Result<(), EntryFault> {
        for point in self.points() {
            let covered = rootfs.resolve(point.as_ref())?;
            let mut is_hidden = false;
            rootfs.trace(path, |step| is_hidden |= step.parent() == Some(&covered))?;
            if is_hidden {
                return Err(EntryFault::Hidden(point));
            }
        }
        Ok(())
    }

    fn points(self) -> impl Iterator<Item = &'static str> {
        let is_kept = move |point: &&str| matches!(self, Self::Init) || !UNCOVERED.contains(point);
        MOUNT_POINTS.into_iter().filter(is_kept)
    }
}

/// Names what a program with no supervisor will miss, and would have had in a container.
pub(crate) fn warn_of_hidden_files(rootfs: &Tree, observer: Observer<'_>) {
    for point in UNCOVERED {
        let Ok(covered) = rootfs.resolve(point.as_ref()) else { continue };
        let inside = rootfs.iter().filter(|(path, _)| path.parent() == Some(&covered));
        let hidden = Vec::from_iter(inside.map(|(path, _)| PathBuf::from("/").join(path)));
        if !hidden.is_empty() {
            let (named, others) = hidden.split_at(hidden.len().min(NAMED));
            let others = match others.len() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            observer(Event::Warning(&format!(
                "init mounts an empty {point}, which hides {named:?}{others}; only --supervise keeps them"
            )));
        }
    }
}
