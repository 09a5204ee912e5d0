//! macOS has one framework, and neither a loader nor installable drivers.

use std::io;
use std::path::PathBuf;

use super::page_size;
use crate::registry::{Entry, Source};

/// Its file is only in the dynamic linker's cache, so it loads although the path does not exist.
pub const FRAMEWORK: &str = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
/// Only a loader that the user has installed reads it.
pub const VENDORS_FOLDER: &str = "/etc/OpenCL/vendors";
pub const LOADER_READS_VENDORS: bool = true;

pub fn api_libraries() -> Vec<PathBuf> {
    vec![FRAMEWORK.into()]
}

pub fn registered() -> Vec<Entry> {
    vec![Entry { name: "apple".into(), library: FRAMEWORK.into(), source: Source::System }]
}

pub fn installed() -> Vec<PathBuf> {
    Vec::new()
}

/// The folders in which the dynamic linker looks for a library that is named without one, in order.
pub(crate) fn library_search_path() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if let Some(list) = std::env::var_os("DYLD_LIBRARY_PATH") {
        folders.extend(std::env::split_paths(&list));
    }
    folders.extend(["/usr/local/lib", "/usr/lib"].map(PathBuf::from));
    folders
}

pub fn loader_vendors_folder() -> Option<PathBuf> {
    None
}

/// Whether the range is mapped, which is all that a replay asks.
pub fn is_readable(address: usize, length: usize) -> bool {
    let start = address / page_size() * page_size();
    let Some(end) = address.checked_add(length) else { return false };
    // SAFETY: this only looks at the range, and fails where a part of it is not mapped.
    unsafe { libc::msync(start as *mut _, end - start, libc::MS_ASYNC) == 0 }
}

/// Only capture changes a driver's tables.
///
/// # Safety
/// It does nothing.
pub unsafe fn overwrite(_: &[(*mut usize, usize)]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// How many libraries the process has unloaded. This system does not tell.
pub fn unloaded_modules() -> u64 {
    0
}
