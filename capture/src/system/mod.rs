//! What differs by operating system: starting a program, its signals, the life of its processes, and which of its
//! pages it has written.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub use unix::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;

#[cfg(target_os = "linux")]
mod written_pages;
#[cfg(not(target_os = "linux"))]
#[path = "no_written_pages.rs"]
mod written_pages;
pub use written_pages::WrittenPages;

/// What the user can ask of a capture that keeps a window, by a signal.
#[cfg(feature = "launcher")]
#[derive(Clone, Copy)]
pub enum Request {
    Save,
    Start,
}
