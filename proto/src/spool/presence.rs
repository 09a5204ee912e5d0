//! How a recording process learns that its collector is gone: from a file lock, which the kernel
//! drops however the collector ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::system;

const LOCK_NAME: &str = "collector.lock";

/// Shows that a collector serves a folder, for as long as it is held.
pub struct Presence(#[allow(dead_code)] File);

impl Presence {
    pub fn announce(folder: &Path) -> io::Result<Self> {
        // A program that has changed its user must still be able to test the lock.
        let file = system::create_with_mode(&folder.join(LOCK_NAME), 0o644)?;
        file.lock()?;
        Ok(Self(file))
    }

    /// Whether a collector serves `folder`. A process that is out of descriptors assumes so.
    pub fn is_in(folder: &Path) -> bool {
        match Self::test(folder) {
            Ok(is_held) => is_held,
            Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied),
        }
    }

    /// Whether the lock is held. It fails where this process cannot open the lock's file.
    pub(super) fn test(folder: &Path) -> io::Result<bool> {
        let file = File::open(folder.join(LOCK_NAME))?;
        Ok(matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Removes the folder of a collector that was killed, if nothing but empty folders is left in it.
    pub(super) fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
        if Self::test(folder)? {
            return Ok(());
        }
        std::fs::remove_file(folder.join(LOCK_NAME))?;
        for entry in folder.read_dir()? {
            std::fs::remove_dir(entry?.path())?;
        }
        std::fs::remove_dir(folder)
    }
}
