//! Landlock's first version refuses every rename from one folder to another, and PoCL fills its cache that way.
//!
//! The dynamic linker binds a driver's calls of `rename` to the one here, which then copies the file instead.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

static MAY_COPY: AtomicBool = AtomicBool::new(false);

pub fn copy_where_rename_is_refused() {
    MAY_COPY.store(true, Ordering::Relaxed);
}

/// # Safety
/// Both are terminated strings, as the C library's function asks.
#[unsafe(no_mangle)]
unsafe extern "C" fn rename(from: *const c_char, to: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let status = unsafe { libc::renameat(libc::AT_FDCWD, from, libc::AT_FDCWD, to) };
    if status == 0
        || !MAY_COPY.load(Ordering::Relaxed)
        || io::Error::last_os_error().raw_os_error() != Some(libc::EXDEV)
    {
        return status;
    }
    // SAFETY: the caller's promise.
    let [from, to] = [from, to].map(|path| Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes())));
    if move_by_copying(from, to).is_ok() { 0 } else { -1 }
}

/// The copy is renamed within its own folder, so it still appears whole or not at all.
fn move_by_copying(from: &Path, to: &Path) -> io::Result<()> {
    let mut copy = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
    io::copy(&mut std::fs::File::open(from)?, &mut copy)?;
    copy.persist(to)?;
    std::fs::remove_file(from)
}
