//! Starts the program in the state in which cltrace itself was started.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` in place of closed standard
//! streams. So that state is noted earlier still, by a constructor.

use std::ffi::{CString, OsString, c_char};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::OnceLock;

/// The signals whose disposition cltrace changes in a way that `exec` does not undo.
const CHANGED_SIGNALS: [i32; 2] = [libc::SIGPIPE, libc::SIGCHLD];

struct StartState {
    ignored_signals: Vec<i32>,
    closed_streams: Vec<i32>,
}

static START_STATE: OnceLock<StartState> = OnceLock::new();

#[used]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = note_start_state;

extern "C" fn note_start_state() {
    START_STATE.get_or_init(|| StartState {
        ignored_signals: CHANGED_SIGNALS.into_iter().filter(|&signal| is_ignored(signal)).collect(),
        closed_streams: (0..=2).filter(|&descriptor| is_closed(descriptor)).collect(),
    });
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: the call only fills the record.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn is_closed(descriptor: i32) -> bool {
    // SAFETY: a query with no side effect.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) == -1 }
}

/// Runs just before `exec`.
fn restore_start_state() -> io::Result<()> {
    let Some(state) = START_STATE.get() else { return Ok(()) };
    for &signal in &state.ignored_signals {
        // SAFETY: no handler is involved.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    for &descriptor in &state.closed_streams {
        // SAFETY: this only marks the runtime's `/dev/null` to be closed by `exec`.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Starts the program with these variables added to this process's own.
pub fn start_program(words: &[OsString], variables: &[(OsString, OsString)]) -> io::Result<Child> {
    program_command(words, variables)?.spawn()
}

/// Replaces this process with the program. Returns only where that fails.
pub fn become_program(words: &[OsString], variables: &[(OsString, OsString)]) -> io::Error {
    match program_command(words, variables) {
        Ok(mut command) => command.exec(),
        Err(error) => error,
    }
}

/// With a `pre_exec` step, a command is run by `execvp`, which gives a script without `#!` to the shell.
fn program_command(words: &[OsString], variables: &[(OsString, OsString)]) -> io::Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables.iter().cloned());
    // SAFETY: the step allocates nothing and takes no lock.
    unsafe { command.pre_exec(restore_start_state) };

    // `execvp` would also give the shell a binary for another processor, which must fail to start instead.
    if is_binary_file(&words[0]) {
        let arguments = CStrings::new(words.iter().cloned())?;
        let environment = CStrings::new(environment_with(variables))?;
        // SAFETY: both lists are terminated, and the step allocates nothing and takes no lock.
        unsafe {
            command.pre_exec(move || {
                libc::execve(arguments.strings[0].as_ptr(), arguments.as_ptr(), environment.as_ptr());
                Err(io::Error::last_os_error())
            })
        };
    }
    Ok(command)
}

/// Whether the word is the path of a file with a zero byte in its first line, which is how shells tell.
fn is_binary_file(word: &OsString) -> bool {
    if !word.as_bytes().contains(&b'/') || !std::path::Path::new(word).is_file() {
        return false;
    }
    let mut start = Vec::new();
    std::fs::File::open(word).and_then(|file| file.take(80).read_to_end(&mut start)).ok();
    start.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0)
}

/// This process's variables and the given ones, each as `NAME=value`.
fn environment_with(variables: &[(OsString, OsString)]) -> impl Iterator<Item = OsString> {
    let mut all: std::collections::BTreeMap<_, _> = std::env::vars_os().collect();
    all.extend(variables.iter().cloned());
    all.into_iter().map(|(name, value)| [name, value].join("=".as_ref()))
}

/// A list of strings as `execve` takes it.
struct CStrings {
    strings: Vec<CString>,
    /// The address of each string, and then 0.
    addresses: Vec<usize>,
}

impl CStrings {
    fn new(items: impl Iterator<Item = OsString>) -> io::Result<Self> {
        let strings = items.map(|item| CString::new(item.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let addresses = strings.iter().map(|string| string.as_ptr() as usize).chain([0]).collect();
        Ok(Self { strings, addresses })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.addresses.as_ptr().cast()
    }
}
