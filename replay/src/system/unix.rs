//! A worker's process on Linux and its relatives.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Ctrl-C does not reach it, and it can be ended with all that it started.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

pub fn kill_group(leader: u32) {
    // SAFETY: a signal to a group that this program made.
    unsafe { libc::killpg(leader as i32, libc::SIGKILL) };
}

/// The variables that drivers need, beyond those that configure OpenCL.
pub fn worker_needs_variable(name: &str) -> bool {
    const PREFIXES: [&str; 13] = [
        "PATH", "LD_", "DYLD_", "CUDA_", "NVIDIA_", "HSA_", "ROCR_", "ROCM_", "MESA_", "GALLIUM_", "LP_", "NEO",
        "VALGRIND",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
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
