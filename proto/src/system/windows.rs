//! Windows.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::MmapRaw;

/// NTFS has allocated all of the file when it was given its length.
pub fn reserve(_: &File, _length: u64) -> io::Result<()> {
    Ok(())
}

/// Windows has no limit on the size of a process's files.
pub fn file_size_limit() -> u64 {
    u64::MAX
}

/// Makes a new file. It takes its permissions from its folder.
pub fn create_with_mode(path: &Path, _mode: u32) -> io::Result<File> {
    File::create_new(path)
}

/// Only this user can make files in the folders that this is used on.
pub fn open_unless_link(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Keeps the file's lock until this process ends.
pub fn hold_lock_with(file: File, _: &MmapRaw) -> io::Result<()> {
    std::mem::forget(file);
    Ok(())
}

/// Takes a mapped file's name away. It cannot be deleted while it is mapped, so it goes with its folder.
pub fn unname(path: &Path) -> io::Result<()> {
    std::fs::rename(path, path.with_extension("taken"))
}

/// Fills `bytes` from `offset`, whatever other threads and processes do with the same open file.
#[cfg(feature = "file")]
pub fn read_at(file: &File, mut bytes: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let length = std::os::windows::fs::FileExt::seek_read(file, bytes, offset)?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes = &mut bytes[length..];
        offset += length as u64;
    }
    Ok(())
}
