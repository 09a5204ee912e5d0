//! What differs by operating system: starting a program, its signals, and the life of its processes.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
