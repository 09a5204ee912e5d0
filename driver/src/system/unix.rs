//! What Linux, Android and macOS share.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub fn page_size() -> usize {
    // SAFETY: a query with no side effect.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Keeps other users out of a new folder.
pub fn close_to_others(folder: &std::path::Path) -> std::io::Result<()> {
    std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))
}

/// Lets cltrace see what goes wrong: it can wait for its children though its caller ignored SIGCHLD, and
/// a limit on file sizes gives it an error where it would have ended it.
pub fn prepare_own_signals() {
    // Unlike an ignored signal, a handled one is not passed on to the programs that this process starts.
    extern "C" fn do_nothing(_signal: i32) {}
    // SAFETY: the records are filled by the calls, and the handler does nothing.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        libc::sigaction(libc::SIGXFSZ, std::ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            libc::signal(libc::SIGXFSZ, do_nothing as *const () as usize);
        }
    }
}

/// The signal that ended a process, if one did.
pub fn signal_of(status: std::process::ExitStatus) -> Option<i32> {
    std::os::unix::process::ExitStatusExt::signal(&status)
}

/// The library that holds an address, and the exported symbol that starts there, if one does.
pub fn locate(address: usize) -> Option<(PathBuf, Option<String>)> {
    // SAFETY: dladdr takes any address, and fills the record with strings that live as long as the library.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(address as *const _, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        let library = PathBuf::from(std::ffi::OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()));
        if info.dli_sname.is_null() || info.dli_saddr as usize != address {
            return Some((library, None));
        }
        let symbol = CStr::from_ptr(info.dli_sname).to_string_lossy().into();
        Some((library, Some(symbol)))
    }
}

/// The executable or library that holds an address, and where that is loaded.
pub fn module_of(address: usize) -> Option<(PathBuf, usize)> {
    let (path, _) = locate(address)?;
    // SAFETY: dladdr takes any address, and fills the record.
    let base = unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        libc::dladdr(address as *const _, &mut info);
        info.dli_fbase as usize
    };
    // The executable goes by the name that it was started with.
    let is_executable = std::env::args_os().next().is_some_and(|name| name == path);
    let path = if is_executable { std::env::current_exe() } else { std::path::absolute(path) };
    Some((path.ok()?, base))
}

/// # Safety
/// This runs the library's code.
pub(crate) unsafe fn load_library(name: &std::ffi::OsStr) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller's promise.
    unsafe { libloading::Library::new(name) }
}
