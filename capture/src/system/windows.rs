//! Processes and Ctrl-C on Windows.

/// Where spool files go by default.
pub fn spool_folder() -> std::path::PathBuf {
    std::env::temp_dir()
}

/// There is no fork. The library is kept loaded, since drivers' tables point into it.
pub fn on_fork_and_exit(_in_child: extern "C" fn(), at_exit: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(function: extern "C" fn()) -> i32;
    }
    cltrace_driver::system::pin(at_exit as usize);
    atexit(at_exit);
}

/// A failed write raises no signal here.
pub fn write_without_signals(write: impl FnOnce() -> std::io::Result<()>) -> std::io::Result<()> {
    write()
}

#[cfg(feature = "launcher")]
pub use launching::*;

#[cfg(feature = "launcher")]
mod launching {
    use std::ffi::OsString;
    use std::io;
    use std::os::windows::process::CommandExt;
    use std::path::{Path, PathBuf};
    use std::process::{Child, Command, ExitStatus};
    use std::sync::atomic::{AtomicBool, Ordering};

    use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
    use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, DETACHED_PROCESS};

    /// Windows preloads nothing, so this is never set.
    pub const PRELOAD: &str = "LD_PRELOAD";
    pub const UNAVAILABLE: Option<&str> = None;

    static RECEIVED: AtomicBool = AtomicBool::new(false);

    pub fn shared_memory_folders() -> Vec<PathBuf> {
        vec![std::env::temp_dir()]
    }

    /// A user's cache and temporary folders are private already, and what is made in them inherits that.
    pub fn private_folder(path: &Path) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    pub fn user_tag() -> String {
        "user".into()
    }

    /// No process turns into another user here.
    pub fn is_root() -> bool {
        false
    }

    /// Files take their permissions from their folder.
    pub fn set_mode(_path: &Path, _mode: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn is_device(path: &Path) -> bool {
        path.as_os_str().eq_ignore_ascii_case("NUL")
    }

    /// A lock would keep readers out as well, so none is taken.
    pub fn claim(_file: &std::fs::File) -> bool {
        true
    }

    /// Without the console, neither Ctrl-C nor the closing of its window reaches the process.
    pub fn detach(command: &mut Command) {
        command.creation_flags(CREATE_NEW_PROCESS_GROUP | DETACHED_PROCESS);
    }

    pub fn harden_collector() {}

    /// From now on Ctrl-C is only noted. The console sends it to the program as well.
    pub fn catch_signals() {
        extern "system" fn note(_event: u32) -> i32 {
            RECEIVED.store(true, Ordering::SeqCst);
            1
        }
        // SAFETY: the handler only sets a flag.
        unsafe { SetConsoleCtrlHandler(Some(note), 1) };
    }

    /// There are no signals to make requests with.
    pub const HAS_SIGNALS: bool = false;

    pub fn pass_requests_to(_collector: u32, _with_start: bool) {}

    pub fn note_requests() {}

    pub fn take_request(_request: crate::system::Request) -> bool {
        false
    }

    /// Ctrl-C is never ignored here.
    pub fn heed_interrupt() {}

    pub fn was_signalled() -> bool {
        RECEIVED.load(Ordering::SeqCst)
    }

    pub fn wait_relaying_signals(child: &mut Child) -> io::Result<ExitStatus> {
        child.wait()
    }

    pub fn exit_like(status: ExitStatus) -> ! {
        std::process::exit(status.code().unwrap_or(1))
    }

    /// Starts the program with these variables added to this process's own.
    pub fn start_program(words: &[OsString], variables: &[(OsString, OsString)]) -> io::Result<Child> {
        Command::new(&words[0]).args(&words[1..]).envs(variables.iter().cloned()).spawn()
    }

    /// Runs the program and ends as it did. Returns only where it does not start.
    pub fn become_program(words: &[OsString], variables: &[(OsString, OsString)]) -> io::Error {
        match start_program(words, variables).and_then(|mut program| program.wait()) {
            Ok(status) => exit_like(status),
            Err(error) => error,
        }
    }

    /// Other processes' variables cannot be listed, so one that begins to use OpenCL only after the
    /// program has ended is not recorded.
    pub fn any_process_has(_text: &[u8], _age: std::time::Duration) -> bool {
        false
    }
}
