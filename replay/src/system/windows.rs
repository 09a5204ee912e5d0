//! A worker's process on Windows.

use std::fs::File;
use std::io;
use std::os::windows::fs::FileExt;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use windows_sys::Win32::System::Diagnostics::Debug::{SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode};
use windows_sys::Win32::System::Threading::*;

/// Ctrl-C does not reach it.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP)
}

/// Ends the worker. What a driver has started is left to end by itself.
pub fn kill_group(leader: u32) {
    // SAFETY: the process is one that this program started, and the handle is closed once.
    unsafe {
        let handle = OpenProcess(PROCESS_TERMINATE, 0, leader);
        if !handle.is_null() {
            let process = OwnedHandle::from_raw_handle(handle);
            TerminateProcess(process.as_raw_handle(), 1);
        }
    }
}

/// A parent is not told when a process is suspended.
pub fn is_stopped(_child: &Child) -> bool {
    false
}

/// A process that was ended from outside has a plain exit status, like one that a driver ended.
pub fn outside_cause(_status: ExitStatus) -> Option<&'static str> {
    None
}

pub fn address_space_limit() -> Option<u64> {
    None
}

/// Drivers need many of them, and with no sandbox there is nothing to gain from hiding any.
pub fn worker_needs_variable(_name: &str) -> bool {
    true
}

/// A running process cannot turn its drivers' streams elsewhere, so they stay the wrapper's.
pub fn print_to(_files: [File; 2]) {}

/// A crash or a missing DLL is an expected result, and opens no dialog.
pub fn prepare_worker() {
    // SAFETY: this only changes how this process's errors are shown.
    unsafe { SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX) };
}

pub fn standard_input() -> io::Result<File> {
    Ok(io::stdin().as_handle().try_clone_to_owned()?.into())
}

/// Up to `limit` bytes from `offset` of what this process has printed on standard output or error.
pub fn printed(error: bool, offset: u64, limit: usize) -> Vec<u8> {
    let stdout = io::stdout();
    let stderr = io::stderr();
    let read = |mut file: File| {
        let mut bytes = vec![0; limit];
        let length = file.seek_read(&mut bytes, offset)?;
        bytes.truncate(length);
        // Reading has moved the position at which the driver prints.
        io::Seek::seek(&mut file, io::SeekFrom::End(0)).map(|_| bytes)
    };
    let stream = if error { stderr.as_handle() } else { stdout.as_handle() };
    stream.try_clone_to_owned().map(File::from).and_then(read).unwrap_or_default()
}

/// Ends the process without the drivers' destructors, which are no part of any trace.
pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: nothing runs after this.
    unsafe { TerminateProcess(GetCurrentProcess(), status as u32) };
    std::process::exit(status)
}
