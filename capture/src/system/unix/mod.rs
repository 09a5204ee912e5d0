//! Processes and signals on Linux, Android and macOS.

#[cfg(feature = "launcher")]
mod folders;
#[cfg(feature = "launcher")]
mod processes;
#[cfg(feature = "launcher")]
mod program;

#[cfg(feature = "launcher")]
pub use {folders::*, processes::*, program::*};

/// Where spool files go by default. An Android app may write only to its own folders.
pub fn spool_folder() -> std::path::PathBuf {
    if cfg!(target_os = "android") {
        // An app's process is called `PACKAGE` or `PACKAGE:SERVICE`.
        let command_line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        let package = command_line.split(|byte| b"\0:".contains(byte)).next().unwrap_or_default();
        let cache = std::path::PathBuf::from(format!("/data/data/{}/cache", String::from_utf8_lossy(package)));
        if cache.is_dir() {
            return cache;
        }
    }
    std::env::temp_dir()
}

pub fn on_fork_and_exit(in_child: extern "C" fn(), at_exit: extern "C" fn()) {
    // SAFETY: both functions stay loaded, since the layer's library is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    }
}

/// Runs `write` so that a closed pipe or a limit on file sizes gives it an error, and the program no signal.
pub fn write_without_signals(write: impl FnOnce() -> std::io::Result<()>) -> std::io::Result<()> {
    const SIGNALS: [i32; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
    let mut mask = signal_set(&[]);
    // SAFETY: this changes only this thread's mask, which is put back below.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set(&SIGNALS), &mut mask) };
    let were_pending = SIGNALS.map(is_pending);

    let written = write();

    for (signal, was_pending) in SIGNALS.into_iter().zip(were_pending) {
        if written.is_err() && !was_pending && is_pending(signal) {
            // SAFETY: the failed write has raised the signal for this thread, so taking it does not wait.
            unsafe { libc::sigwait(&signal_set(&[signal]), &mut 0) };
        }
    }
    // SAFETY: the mask is the one that the thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut()) };
    written
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: the set is initialised before it is added to.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn is_pending(signal: i32) -> bool {
    let mut pending = signal_set(&[]);
    // SAFETY: the first call fills the set that the second reads.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}
