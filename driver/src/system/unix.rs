//! What Linux, Android and macOS share.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub(super) fn page_size() -> usize {
    // SAFETY: a query with no side effect.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Keeps other users out of a new folder.
pub fn close_to_others(folder: &std::path::Path) -> std::io::Result<()> {
    std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))
}

/// The signal that ended a process, if one did.
pub fn signal_of(status: std::process::ExitStatus) -> Option<i32> {
    std::os::unix::process::ExitStatusExt::signal(&status)
}

/// The library that holds an address, and the exported symbol that starts there, if one does.
pub fn locate(address: usize) -> Option<(PathBuf, Option<String>)> {
    // SAFETY: dladdr takes any address, and fills the record with strings that live as long as the library.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(address as *const _, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        let starts_there = !info.dli_sname.is_null() && info.dli_saddr as usize == address;
        let symbol = starts_there.then(|| CStr::from_ptr(info.dli_sname).to_string_lossy().into());
        Some((std::ffi::OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into(), symbol))
    }
}
