//! Writes the stack of a thread that crashes to a file, with glibc's unwinder. It needs no debugger.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

const MAX_FRAMES: usize = 48;
/// Those of the handler, and of the return from it.
const OWN_FRAMES: usize = 2;
/// The unwinder may wait for a lock that the crashed thread holds.
const MAX_SECONDS: u32 = 3;

static FILE: AtomicI32 = AtomicI32::new(-1);
static HAS_CRASHED: AtomicBool = AtomicBool::new(false);

pub fn write_backtrace_at_crash(file: File) {
    FILE.store(file.into_raw_fd(), Ordering::Relaxed);
    let mut frame = [std::ptr::null_mut::<c_void>()];
    // SAFETY: the first call loads the unwinder, which a handler may not do; the rest sets this process's handlers.
    unsafe {
        libc::backtrace(frame.as_mut_ptr(), 1);
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP] {
            libc::signal(signal, on_crash as *const () as libc::sighandler_t);
        }
    }
}

extern "C" fn on_crash(signal: c_int) {
    let mut frames = [std::ptr::null_mut::<c_void>(); MAX_FRAMES];
    // SAFETY: these calls allocate nothing, and the process then dies of the signal as it would have.
    unsafe {
        if HAS_CRASHED.swap(true, Ordering::Relaxed) {
            // Several threads of one kernel crash together, and the first must get to write.
            libc::sleep(MAX_SECONDS);
        } else {
            libc::alarm(MAX_SECONDS);
            let count = libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as c_int) - OWN_FRAMES as c_int;
            libc::backtrace_symbols_fd(frames[OWN_FRAMES..].as_ptr(), count.max(0), FILE.load(Ordering::Relaxed));
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
