//! Opens the trace that an argument names.

mod format;
mod limit;
mod search;

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cltrace_proto::file::Trace;

use crate::machine::Request;
use crate::print;

/// A trace or a spool file, alone or in any nesting of folders, archives and compressed files. `-` is standard
/// input, and no path the newest capture in this folder.
pub fn open(path: Option<&Path>) -> Result<Trace> {
    let Some(path) = path else { return newest_capture() };
    if path == "-" {
        ensure!(!std::io::stdin().is_terminal(), "standard input is a terminal: send a trace to it, or name a file");
        return open_stream(std::io::stdin().lock()).context("standard input");
    }
    open_path(path).with_context(|| path.display().to_string())
}

/// Whether the value of an option that takes a device or a trace stands for a trace.
///
/// A folder does only where no device has that name, since an export may well be in a folder called `pocl`.
pub fn is_trace_name(name: &str, is_device: impl FnOnce() -> bool) -> bool {
    const ENDINGS: [&str; 9] = [".cltrace", ".clspool", ".zip", ".tar", ".tgz", ".gz", ".xz", ".zst", ".bz2"];
    let path = Path::new(name);
    if Request::parse(name).path().is_some() {
        return false;
    }
    if path.is_dir() {
        return !is_device();
    }
    // A missing file with such an ending is reported as that, and not as a missing device.
    name == "-" || path.exists() || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn open_path(path: &Path) -> Result<Trace> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        search::in_folder(path)
    } else if metadata.is_file() {
        search::in_file(File::open(path)?)
    } else {
        open_stream(File::open(path)?)
    }
}

/// A pipe can be read only once, and only forwards, so it is copied, unless its first bytes show that it is of no use.
fn open_stream(mut stream: impl Read) -> Result<Trace> {
    let start = format::read_start(&mut stream)?;
    ensure!(format::of(&start).is_some(), cltrace_proto::file::Error::NotATrace);
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut start.chain(stream), &mut file)?;
    search::in_file(file)
}

fn newest_capture() -> Result<Trace> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(".")?.flatten() {
        let path = PathBuf::from(entry.file_name());
        if path.extension() == Some("cltrace".as_ref())
            && let Ok(metadata) = path.metadata()
            && metadata.is_file()
            && let Ok(modified) = metadata.modified()
        {
            found.push((modified, path));
        }
    }
    found.sort();
    for (_, path) in found.iter().rev() {
        // An unreadable file is reported: passing over it would quietly pick an older run.
        let trace = open(Some(path))?;
        if !trace.is_replay() {
            print::remark(&format!("using {}", path.display()));
            return Ok(trace);
        }
    }
    anyhow::bail!("no capture in this folder: name a trace, or record one with `cltrace capture -- PROGRAM`")
}

/// For a command that looks for reads of unwritten memory.
pub fn remark_on_window(trace: &Trace) {
    if trace.remarks().iter().any(|made| made.text.starts_with(cltrace_proto::window::OPENING_REMARK)) {
        crate::print::remark(
            "the trace is a part of a run: memory that was partly written before it counts as wholly written",
        );
    }
}
