//! What differs by operating system: a worker's process, and confining it.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "linux")]
mod readable;
#[cfg(target_os = "linux")]
pub use readable::{loaded_files, variables_for_loaded};
#[cfg(target_os = "linux")]
mod renaming;

#[cfg(not(target_os = "linux"))]
mod unconfined;
#[cfg(not(target_os = "linux"))]
pub use unconfined::*;

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod backtrace;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use backtrace::*;
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn write_backtrace_at_crash(_file: std::fs::File) {}

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub use unix::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;
