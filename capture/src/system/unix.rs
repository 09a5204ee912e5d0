//! Processes and signals on Linux, Android and macOS.

/// Where spool files go by default. An Android app may write only to its own folders.
pub fn spool_folder() -> std::path::PathBuf {
    let words = std::fs::read("/proc/self/cmdline").ok().filter(|_| cfg!(target_os = "android")).unwrap_or_default();
    let package = String::from_utf8_lossy(words.split(|byte| b"\0:".contains(byte)).next().unwrap_or_default());
    let own = std::path::PathBuf::from(format!("/data/data/{package}/cache"));
    if own.is_dir() { own } else { std::env::temp_dir() }
}

pub fn on_fork_and_exit(in_child: extern "C" fn(), at_exit: extern "C" fn()) {
    // SAFETY: both functions stay loaded, since the layer's library is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
    }
}

#[cfg(feature = "launcher")]
pub use launching::*;

#[cfg(feature = "launcher")]
mod launching {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::path::{Path, PathBuf};
    use std::process::{Child, Command, ExitStatus};
    use std::sync::atomic::{AtomicI32, Ordering};
    use std::time::Duration;
    use std::{io, mem, ptr};

    pub const PRELOAD: &str = "LD_PRELOAD";

    /// Why programs cannot be captured on this system, if they cannot.
    pub const UNAVAILABLE: Option<&str> = match cfg!(target_os = "macos") {
        true => Some("capture is not available on macOS; traces from other systems can be read and replayed here"),
        false => None,
    };

    /// The `si_code` of a signal that the kernel sent, which only Linux has a name for.
    const SI_KERNEL: i32 = 0x80;

    const RELAYED: [i32; 7] =
        [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

    static CHILD: AtomicI32 = AtomicI32::new(0);
    static RECEIVED: AtomicI32 = AtomicI32::new(0);

    /// Where rings may go, best first.
    pub fn shared_memory_folders() -> Vec<PathBuf> {
        // SAFETY: the record is filled by the call, which is given a terminated path.
        let free = unsafe {
            let mut about = mem::zeroed::<libc::statvfs>();
            if libc::statvfs(c"/dev/shm".as_ptr(), &mut about) == 0 {
                about.f_bavail as u128 * about.f_frsize as u128
            } else {
                0
            }
        };
        (free >= 16 << 20).then(|| "/dev/shm".into()).into_iter().chain([std::env::temp_dir()]).collect()
    }

    /// Makes a folder that only this user can change, or checks that it is one.
    pub fn private_folder(path: &Path) -> io::Result<()> {
        std::fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
        let about = path.symlink_metadata()?;
        // SAFETY: a query with no side effect.
        if about.uid() != unsafe { libc::geteuid() } || (about.is_dir() && about.mode() & 0o022 != 0) {
            return Err(io::Error::other("another user can change it"));
        }
        Ok(())
    }

    pub fn user_tag() -> String {
        // SAFETY: a query with no side effect.
        unsafe { libc::geteuid() }.to_string()
    }

    /// Keeps the process out of reach of what is sent to the program's group or terminal.
    pub fn detach(command: &mut Command) {
        command.process_group(0);
    }

    /// A limit on file sizes is then an error like a full disk, and a shutdown lets the program end first.
    pub fn harden_collector() {
        for signal in [libc::SIGXFSZ, libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGTTOU] {
            // SAFETY: no handler is involved.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
    }

    extern "C" fn relay(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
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

    /// Replaces this process with the command. Returns only where that fails.
    pub fn become_program(command: &mut Command) -> io::Error {
        command.exec()
    }

    /// Whether a process was started with this text in its environment, which none had before this one,
    /// `age` ago.
    pub fn any_process_has(text: &[u8], age: Duration) -> bool {
        // Ids rise until they wrap, which cannot happen twice in a second.
        let latest =
            std::fs::read_to_string("/proc/loadavg").ok().and_then(|line| line.rsplit(' ').next()?.trim().parse().ok());
        let first = if age.as_secs() == 0 && latest >= Some(std::process::id()) { std::process::id() } else { 0 };
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let numbered =
            processes.filter(|entry| entry.file_name().to_string_lossy().parse().is_ok_and(|id: u32| id > first));
        let mut environments = numbered.filter_map(|entry| std::fs::read(entry.path().join("environ")).ok());
        environments.any(|environment| environment.split(|&byte| byte == 0).any(|variable| variable.ends_with(text)))
    }
}
