//! What shared memory and the reader need from each operating system.

mod thread_guard;
pub use thread_guard::ThreadGuard;

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub use unix::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;
