//! The lock by which one `run` keeps a CID. Its file remembers the enclave's settings.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use vestibule_manifest::Supplied;

pub(super) struct CidLock(File);

impl CidLock {
    /// `folder` is nitro-cli's, which looks only at the sockets in it.
    pub(super) fn take(folder: &Path, cid: u32) -> Result<Self, String> {
        let path = folder.join(format!("vestibule-{cid}.lock"));
        let unusable =
            |error| format!("cannot lock {path:?} (is this user in the group `ne`?): {error}");
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .mode(0o660)
            .open(&path)
            .map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) => {
                Err(format!("another `run` keeps the enclave with CID {cid}: give another --cid"))
            }
        }
    }

    pub(super) fn remember(&self, settings: &[u8]) -> io::Result<()> {
        self.0.write_all_at(settings, 0)?;
        self.0.set_len(settings.len() as u64)
    }

    pub(super) fn remembers(&self, settings: &[u8]) -> bool {
        let mut stored = vec![0; Supplied::MAX_LEN + 1];
        self.0.read_at(&mut stored, 0).is_ok_and(|len| stored[..len] == *settings)
    }
}
