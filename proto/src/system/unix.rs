//! Linux and its relatives.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use memmap2::MmapRaw;

/// Gives the start of the file its pages now: a store into a hole of a full file system is a SIGBUS.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length)?)
}

/// The size that this process may give a file, as `ulimit -f` sets it. Passing it raises SIGXFSZ.
pub fn file_size_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Makes a new file with exactly these permissions, whatever the umask.
pub fn create_with_mode(path: &Path, mode: u32) -> io::Result<File> {
    let file = File::options().read(true).write(true).create_new(true).mode(mode).open(path)?;
    // Some file systems have no permissions to set.
    file.set_permissions(PermissionsExt::from_mode(mode)).ok();
    Ok(file)
}

/// Opens a file that a less privileged process may have made, unless it is a link to some other file.
pub fn open_unless_link(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
    let about = file.metadata()?;
    if !about.is_file() || about.nlink() != 1 {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok(file)
}

/// Keeps the file's lock until this process ends or replaces itself. The mapping alone holds it, so
/// the descriptor can go; a forked child must not inherit the mapping.
#[cfg(target_os = "linux")]
pub fn hold_lock_with(_file: File, map: &MmapRaw) -> io::Result<()> {
    map.advise(memmap2::Advice::DontFork)
}

/// Elsewhere the descriptor has to stay open.
#[cfg(not(target_os = "linux"))]
pub fn hold_lock_with(file: File, _: &MmapRaw) -> io::Result<()> {
    std::mem::forget(file);
    Ok(())
}

/// Takes a mapped file's name away.
pub fn unname(path: &Path) -> io::Result<()> {
    std::fs::remove_file(path)
}

/// Fills `bytes` from `offset`, whatever other threads and processes do with the same open file.
#[cfg(feature = "file")]
pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}
