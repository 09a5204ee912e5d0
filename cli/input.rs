//! Opens the trace that an argument names.

use std::fs::File;
use std::io::{BufReader, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::Ending;
use cltrace_proto::schema::ending::How;
use cltrace_proto::spool::{Collector, FILE_MAGIC};

use crate::print;

/// A trace is compressed already, so an entry that unpacks to much more than its zip is no trace.
const MAX_ZIP_RATIO: u64 = 32;

/// A trace file, a report's zip, a spool file, `-` for standard input, or with no path the newest
/// capture in this folder.
pub fn open(path: Option<&Path>) -> Result<Trace> {
    let Some(path) = path else { return newest_capture() };
    if path == "-" {
        ensure!(!std::io::stdin().is_terminal(), "standard input is a terminal: send a trace to it, or name a file");
        return spooled(std::io::stdin().lock()).and_then(read).context("standard input");
    }
    let open = || {
        let file = File::open(path)?;
        let kind = file.metadata()?.file_type();
        ensure!(!kind.is_dir(), "a folder, not a trace");
        // A pipe can be read only once, and only forwards.
        read(if kind.is_file() { file } else { spooled(file)? })
    };
    open().with_context(|| path.display().to_string())
}

/// Copies a stream to a temporary file, unless its first bytes show that it is of no use.
fn spooled(mut stream: impl Read) -> Result<File> {
    let mut start = Vec::new();
    stream.by_ref().take(8).read_to_end(&mut start)?;
    let magics = [&cltrace_proto::file::MAGIC[..4], b"PK\x03\x04", FILE_MAGIC];
    ensure!(magics.iter().any(|magic| start.starts_with(magic)), cltrace_proto::file::Error::NotATrace);
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut start.chain(stream), &mut file)?;
    Ok(file)
}

fn read(mut file: File) -> Result<Trace> {
    let mut start = Vec::new();
    file.rewind()?;
    (&file).take(FILE_MAGIC.len() as u64).read_to_end(&mut start)?;
    let file = match start {
        _ if start == FILE_MAGIC => collect(file)?,
        _ if start.starts_with(b"PK") => unzip(file)?,
        _ => file,
    };
    Ok(Trace::from_file(file)?)
}

fn collect(spool: File) -> Result<File> {
    let file = tempfile::tempfile()?;
    let mut collector = Collector::new(Writer::headless(file.try_clone()?, Effort::Quick));
    let (how, reason) = match collector.read_file(BufReader::new(spool)) {
        Err(error) => (How::Stopped, error.to_string()),
        Ok(()) if collector.saw_exit() => (How::Exited, "its exit status is not known".into()),
        Ok(()) => (How::Unknown, String::new()),
    };
    collector.finish(Ending { how: how.into(), reason, ..Ending::default() })?;
    Ok(file)
}

fn unzip(file: File) -> Result<File> {
    let limit = file.metadata()?.len().saturating_mul(MAX_ZIP_RATIO).saturating_add(1 << 20);
    let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
    let is_trace = |index: &usize| {
        archive.name_for_index(*index).is_some_and(|name| name.is_ok_and(|name| name.ends_with(".cltrace")))
    };
    let index = (0..archive.len()).find(is_trace).context(
        "the zip holds no .cltrace file; a report that is too large has its trace beside it, as FILE.zip.cltrace",
    )?;
    let mut file = tempfile::tempfile()?;
    let size = std::io::copy(&mut archive.by_index(index)?.take(limit), &mut file)?;
    ensure!(size < limit, "the trace in the zip unpacks to more than {MAX_ZIP_RATIO} times the zip's size");
    Ok(file)
}

fn newest_capture() -> Result<Trace> {
    let dated = |path: PathBuf| Some((path.metadata().ok().filter(|meta| meta.is_file())?.modified().ok()?, path));
    let paths = std::fs::read_dir(".")?.filter_map(|entry| Some(PathBuf::from(entry.ok()?.file_name())));
    let mut found: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|e| e == "cltrace")).filter_map(dated).collect();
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
