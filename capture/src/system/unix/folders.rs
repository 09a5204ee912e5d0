//! Where capture keeps its files, and who may use them.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{io, mem};

/// Where rings may go, best first.
pub fn shared_memory_folders() -> Vec<PathBuf> {
    // SAFETY: the record is filled by the call, which is given a terminated path.
    let free = unsafe {
        let mut about = mem::zeroed::<libc::statvfs>();
        if libc::statvfs(c"/dev/shm".as_ptr(), &mut about) == 0 {
            about.f_bavail as u128 * about.f_frsize as u128
        } else {
            0
        }
    };
    let mut folders = Vec::new();
    if free >= 16 << 20 {
        folders.push("/dev/shm".into());
    }
    folders.push(std::env::temp_dir());
    folders
}

/// Makes a folder that only this user can change, or checks that it is one.
pub fn private_folder(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    let about = path.symlink_metadata()?;
    // SAFETY: a query with no side effect.
    if about.uid() != unsafe { libc::geteuid() } || (about.is_dir() && about.mode() & 0o022 != 0) {
        return Err(io::Error::other("another user can change it"));
    }
    Ok(())
}

pub fn user_tag() -> String {
    // SAFETY: a query with no side effect.
    unsafe { libc::geteuid() }.to_string()
}

/// Whether the programs that this process starts can turn into another user.
pub fn is_root() -> bool {
    // SAFETY: a query with no side effect.
    unsafe { libc::geteuid() == 0 }
}

/// Sets permissions, whatever the umask has made of them.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode))
}

/// Whether it is something like `/dev/null`.
pub fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| about.file_type().is_char_device())
}

/// Marks the file as being written, until it is closed. False where another capture has done so.
pub fn claim(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}
