//! What differs by operating system: where drivers are, and what memory may be touched.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
