//! What the doctor knows about each operating system.

#[cfg(any(target_os = "linux", target_os = "android"))]
mod linux;
#[cfg(any(target_os = "linux", target_os = "android"))]
pub use linux::*;

#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "macos")]
pub use macos::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;

pub use cltrace_driver::system::VENDORS_FOLDER;

/// Whether the linker takes the name as it is, and does not search for it.
pub fn is_path(name: &std::ffi::OsStr) -> bool {
    name.to_string_lossy().contains(std::path::is_separator)
}
