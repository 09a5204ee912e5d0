//! A worker's process on Linux and its relatives.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

/// Ctrl-C does not reach it, and it can be ended with all that it started.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

pub fn kill_group(leader: u32) {
    // SAFETY: a signal to a group that this program made.
    unsafe { libc::killpg(leader as i32, libc::SIGKILL) };
}

/// Whether a signal such as SIGSTOP holds the process.
pub fn is_stopped(child: &Child) -> bool {
    // SAFETY: the call only fills the record, and leaves the child to be waited for.
    unsafe {
        let mut info = std::mem::zeroed::<libc::siginfo_t>();
        let asked =
            libc::waitid(libc::P_PID, child.id() as _, &mut info, libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT);
        asked == 0 && info.si_code == libc::CLD_STOPPED
    }
}

/// What happened to a process that ended in a way which no driver brings about.
pub fn outside_cause(status: ExitStatus) -> Option<&'static str> {
    match status.signal()? {
        libc::SIGKILL => Some("was killed from outside by SIGKILL, perhaps because the machine ran out of memory"),
        libc::SIGTERM => Some("was killed from outside by SIGTERM"),
        libc::SIGINT => Some("was killed from outside by SIGINT"),
        libc::SIGHUP => Some("was killed from outside by SIGHUP"),
        libc::SIGQUIT => Some("was killed from outside by SIGQUIT"),
        libc::SIGXCPU => Some("reached the limit on processor time (ulimit -t)"),
        libc::SIGXFSZ => Some("reached the limit on file sizes (ulimit -f)"),
        _ => None,
    }
}

/// As `ulimit -v` sets it. The worker inherits it.
pub fn address_space_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it only writes to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    // The type is narrower on some systems.
    #[allow(clippy::useless_conversion)]
    if limit.rlim_cur == libc::RLIM_INFINITY { None } else { Some(limit.rlim_cur.into()) }
}

pub use cltrace_driver::variables::may_reach_driver as worker_needs_variable;

/// From now on, standard output and standard error go to these files.
pub fn print_to([output, error]: [File; 2]) {
    // SAFETY: both descriptors are open, and nothing else owns the standard ones.
    unsafe {
        libc::dup2(output.as_raw_fd(), libc::STDOUT_FILENO);
        libc::dup2(error.as_raw_fd(), libc::STDERR_FILENO);
    }
}

/// A crash is an expected result, so it leaves no core file, and is not the runtime's to report.
pub fn prepare_worker() {
    // SAFETY: these only change this process's own limit and signal actions.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
    }
}

pub fn standard_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Up to `limit` bytes from `offset` of what this process has printed on standard output or error.
pub fn printed(error: bool, offset: u64, limit: usize) -> Vec<u8> {
    // SAFETY: flushing all C streams is always allowed.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let stream =
        if error { io::stderr().as_fd().try_clone_to_owned() } else { io::stdout().as_fd().try_clone_to_owned() };
    let read = |file: File| {
        let mut bytes = vec![0; file.metadata()?.len().saturating_sub(offset).min(limit as u64) as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    };
    stream.map(File::from).and_then(read).unwrap_or_default()
}

/// Ends the process without the drivers' destructors, which are no part of any trace.
pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: nothing runs after these.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}
