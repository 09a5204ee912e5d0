//! The launcher's and the collector's processes, and the signals that they get.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;
use std::{io, mem, ptr};

use crate::system::Request;

pub const HAS_SIGNALS: bool = true;
pub const PRELOAD: &str = "LD_PRELOAD";

/// Why programs cannot be captured on this system, if they cannot.
pub const UNAVAILABLE: Option<&str> = if cfg!(target_os = "macos") {
    Some("capture is not available on macOS; traces from other systems can be read and replayed here")
} else {
    None
};

/// The `si_code` of a signal that the kernel sent, which only Linux has a name for.
const SI_KERNEL: i32 = 0x80;

const RELAYED: [i32; 7] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

static CHILD: AtomicI32 = AtomicI32::new(0);
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// For each [`Request`]: its signal, the collector to which the launcher passes it, and whether it has come.
const REQUEST_SIGNALS: [i32; 2] = [libc::SIGUSR1, libc::SIGUSR2];
static REQUEST_TAKERS: [AtomicI32; 2] = [const { AtomicI32::new(0) }; 2];
static REQUESTED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Keeps the process out of reach of what is sent to the program's group or terminal.
pub fn detach(command: &mut Command) {
    command.process_group(0);
}

/// A limit on file sizes is then an error like a full disk, and a shutdown lets the program end first.
/// Each recorded process takes two descriptors, so the collector gets as many as it may have.
pub fn harden_collector() {
    // SAFETY: the record is filled by the first call, and only this process's own limit changes.
    unsafe {
        let mut limit = mem::zeroed::<libc::rlimit>();
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
    for signal in [libc::SIGXFSZ, libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGTTOU] {
        // SAFETY: no handler is involved.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// # Safety
/// The kernel calls this as a signal handler.
unsafe extern "C" fn relay(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    for (request_signal, taker) in REQUEST_SIGNALS.into_iter().zip(&REQUEST_TAKERS) {
        let collector = taker.load(Ordering::SeqCst);
        if signal == request_signal && collector > 0 {
            // SAFETY: kill may be called in a handler.
            unsafe { libc::kill(collector, signal) };
            return;
        }
    }
    let child = CHILD.load(Ordering::SeqCst);
    RECEIVED.store(signal, Ordering::SeqCst);
    // SAFETY: the kernel passes the record, and kill may be called in a handler.
    unsafe {
        // The terminal sends its signals to the program as well.
        if child > 0 && (*info).si_code != SI_KERNEL && (*info).si_pid() != child {
            libc::kill(child, signal);
        }
    }
}

/// From now on these signals do not end this process, but are noted, and passed on to the program.
pub fn catch_signals() {
    for signal in RELAYED {
        // SAFETY: the handler does only what a handler may. A signal that is ignored stays so, for
        // the program to inherit.
        unsafe {
            let mut action = mem::zeroed::<libc::sigaction>();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = relay as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

/// From now on the signals of requests go to this collector, and not to the program.
pub fn pass_requests_to(collector: u32, with_start: bool) {
    REQUEST_TAKERS[Request::Save as usize].store(collector as i32, Ordering::SeqCst);
    if with_start {
        REQUEST_TAKERS[Request::Start as usize].store(collector as i32, Ordering::SeqCst);
    }
    catch_signals();
}

/// For the collector: from now on the signals of requests are noted for [`take_request`].
pub fn note_requests() {
    extern "C" fn note(signal: i32) {
        for (request_signal, requested) in REQUEST_SIGNALS.into_iter().zip(&REQUESTED) {
            requested.fetch_or(signal == request_signal, Ordering::SeqCst);
        }
    }
    for signal in REQUEST_SIGNALS {
        // SAFETY: the handler only sets a flag.
        unsafe { libc::signal(signal, note as *const () as usize) };
    }
}

pub fn take_request(request: Request) -> bool {
    REQUESTED[request as usize].swap(false, Ordering::SeqCst)
}

/// For when there is no program to inherit an ignored Ctrl-C.
pub fn heed_interrupt() {
    // SAFETY: no handler is involved.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
}

pub fn was_signalled() -> bool {
    RECEIVED.load(Ordering::SeqCst) != 0
}

pub fn wait_relaying_signals(child: &mut Child) -> io::Result<ExitStatus> {
    CHILD.store(child.id() as i32, Ordering::SeqCst);
    if was_signalled() {
        // SAFETY: the child has not been waited for, so its id is still its own.
        unsafe { libc::kill(child.id() as i32, RECEIVED.load(Ordering::SeqCst)) };
    }
    let status = child.wait();
    CHILD.store(0, Ordering::SeqCst);
    status
}

/// Ends this process in the way that the program ended.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: these calls only arrange this process's own end, with no core file over the program's.
        unsafe {
            #[cfg(not(target_os = "macos"))]
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

/// Whether any process has a variable that ends with `text`. `age` is how long this process has run: older
/// ones cannot have the text.
pub fn any_process_has(text: &[u8], age: Duration) -> bool {
    // Ids rise until they wrap, which cannot happen twice in a second. If they have not wrapped, every
    // younger process has a higher id than this one.
    let own_id = std::process::id();
    let has_not_wrapped = age.as_secs() == 0 && latest_process_id() >= Some(own_id);
    let last_skipped = if has_not_wrapped { own_id } else { 0 };
    let Ok(processes) = std::fs::read_dir("/proc") else { return false };
    for process in processes.flatten() {
        let Ok(id) = process.file_name().to_string_lossy().parse::<u32>() else { continue };
        if id <= last_skipped {
            continue;
        }
        let Ok(environment) = std::fs::read(process.path().join("environ")) else { continue };
        if environment.split(|&byte| byte == 0).any(|variable| variable.ends_with(text)) {
            return true;
        }
    }
    false
}

fn latest_process_id() -> Option<u32> {
    let line = std::fs::read_to_string("/proc/loadavg").ok()?;
    line.rsplit(' ').next()?.trim().parse().ok()
}
