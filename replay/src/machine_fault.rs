//! Tells a fault of the machine from one of the driver. The first is an error, and never a finding.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitStatus;

use cltrace_proto::schema::Summary;
use cltrace_proto::{Api, text};

use crate::process::Worker;
use crate::system;

/// A compiler removes its files when it fails, so a disk that was full for it may have some room afterwards.
/// With less than this, a failure cannot be held against the driver.
const NEEDED_BYTES: u64 = 16 << 20;

/// What compilers and linkers print when they cannot write.
const COMPLAINTS: [&str; 4] =
    ["No space left on device", "File too large", "Disk quota exceeded", "File size limit exceeded"];

/// What libraries print when memory runs out. A C++ driver throws, and the exception reaches the worker.
const MEMORY_COMPLAINTS: [&str; 5] =
    ["bad_alloc", "out of memory", "Cannot allocate memory", "memory allocation of", "foreign exceptions"];

/// Why the worker has failed, where the cause is not the driver. `status` is `None` while it still runs.
pub fn find(worker: &Worker, status: Option<ExitStatus>) -> Option<String> {
    if let Some(cause) = status.and_then(system::outside_cause) {
        return Some(format!("the process that runs the driver {cause}"));
    }
    if let Err(error) = check_room(worker.folder.path()) {
        return Some(describe_lack_of_room(&error));
    }
    let [_, printed] = worker.printed();
    let printed = String::from_utf8_lossy(&printed);
    if let Some(limit) = system::address_space_limit()
        && MEMORY_COMPLAINTS.iter().any(|complaint| printed.contains(complaint))
    {
        return Some(format!(
            "the driver ran out of memory: a process may have only {} (ulimit -v)",
            text::size(limit)
        ));
    }
    let complaint = COMPLAINTS.iter().find(|complaint| printed.contains(**complaint))?;
    Some(describe_lack_of_room(complaint))
}

pub fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

/// Says where room is lacking and what to do, for an error of that kind. Other errors stay as they are.
pub fn explain(error: io::Error) -> io::Error {
    if is_lack_of_room(&error) { io::Error::other(describe_lack_of_room(&error)) } else { error }
}

/// Whether more of the calls that make a driver write files have failed in the replay than in the recording.
pub fn compiler_failed(replay: &Summary, recording: impl FnOnce() -> Summary) -> bool {
    let failures = count_compiler_failures(replay);
    failures > 0 && failures > count_compiler_failures(&recording())
}

fn count_compiler_failures(summary: &Summary) -> u64 {
    let mut failures = 0u64;
    for tally in &summary.functions {
        let api = Api::from_id(tally.function);
        let loads_code = matches!(
            api,
            Api::clCreateProgramWithBinary
                | Api::clCreateProgramWithIL
                | Api::clCreateKernel
                | Api::clCreateKernelsInProgram
        );
        if api.is_build() || loads_code {
            failures = failures.saturating_add(tally.failed);
        }
    }
    failures
}

/// Fails where a file of [`NEEDED_BYTES`] does not fit into the folder.
fn check_room(folder: &Path) -> io::Result<()> {
    let reserved = tempfile::tempfile_in(folder).and_then(|file| {
        file.set_len(NEEDED_BYTES)?;
        cltrace_proto::system::reserve(&file, NEEDED_BYTES)
    });
    match reserved {
        Err(error) if is_lack_of_room(&error) => Err(error),
        _ => Ok(()),
    }
}

fn describe_lack_of_room(cause: &dyn std::fmt::Display) -> String {
    let remedy = match cltrace_proto::system::file_size_limit() {
        u64::MAX => "free some space there, or set TMPDIR to another folder".into(),
        limit => format!("files may have only {} (ulimit -f)", text::size(limit)),
    };
    format!("too little room for temporary files in {}: {cause}; {remedy}", std::env::temp_dir().display())
}
