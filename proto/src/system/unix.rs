//! Linux and its relatives.

use std::fs::File;
use std::io;

use memmap2::MmapRaw;

/// Gives the start of the file its pages now: a store into a hole of a full file system is a SIGBUS.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length)?)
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
pub fn unname(path: &std::path::Path) -> io::Result<()> {
    std::fs::remove_file(path)
}

/// Fills `bytes` from `offset`, whatever other threads and processes do with the same open file.
#[cfg(feature = "file")]
pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}
