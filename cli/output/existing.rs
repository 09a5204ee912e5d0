//! Decides whether the file that is at a path may be replaced.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use cltrace_proto::{file, spool};
use memchr::memmem;

use super::seal::{self, Seal};
use super::{Force, Kind, release};

/// What a file is, going by its contents.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Empty,
    Trace,
    Spool,
    Report,
    Layer,
    /// Any other output of cltrace, as it was written.
    Unedited,
    Edited,
    Foreign,
}

/// Fails, with the reason, where writing a file of this kind at `path` would lose something.
///
/// A path that does not exist passes, and so does a device or a pipe. Symbolic links are followed.
pub fn check(path: &Path, kind: Kind, force: Force) -> Result<()> {
    check_with(path, kind, force, identify)
}

/// The same, for a caller that has a way of its own to tell what the file is.
pub fn check_with(
    path: &Path,
    kind: Kind,
    force: Force,
    identify: impl FnOnce(&Path) -> io::Result<Existing>,
) -> Result<()> {
    let metadata = match fs::metadata(path) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error).with_context(|| format!("cannot write {}", path.display())),
    };
    if metadata.is_dir() {
        bail!("cannot write {}: it is a folder", path.display());
    }
    if force.force || !metadata.is_file() {
        return Ok(());
    }
    let reason = match identify(path) {
        Ok(existing) => match objection(existing, kind) {
            Some(reason) => reason.to_owned(),
            None if metadata.permissions().readonly() => "it is read-only".to_owned(),
            None => return Ok(()),
        },
        Err(error) => format!("it cannot be read to see what it is: {error}"),
    };
    bail!("will not replace {}: {reason}; --force replaces it", path.display())
}

fn objection(existing: Existing, kind: Kind) -> Option<&'static str> {
    match existing {
        Existing::Empty | Existing::Unedited => None,
        Existing::Trace if kind == Kind::Trace => None,
        Existing::Report if kind == Kind::Report => None,
        Existing::Layer if kind == Kind::Layer => None,
        Existing::Trace => Some("it is a trace, which would be lost"),
        Existing::Spool => Some("it is a spool file, which would be lost"),
        Existing::Report => Some("it is a report, which would be lost"),
        Existing::Layer => Some("it is cltrace's layer, which would be lost"),
        Existing::Edited => Some("it was edited after cltrace wrote it"),
        Existing::Foreign => Some("cltrace did not write it, or it was edited since"),
    }
}

pub fn identify(path: &Path) -> io::Result<Existing> {
    let start = first_bytes(path, file::MAGIC.len() as u64)?;
    if start.is_empty() {
        return Ok(Existing::Empty);
    }
    if start.starts_with(file::MAGIC) {
        return Ok(Existing::Trace);
    }
    if start.starts_with(spool::FILE_MAGIC) {
        return Ok(Existing::Spool);
    }
    if start.starts_with(b"PK") {
        return Ok(if is_report(path)? { Existing::Report } else { Existing::Foreign });
    }
    if start.starts_with(b"\x7fELF") || start.starts_with(b"MZ") {
        return Ok(if is_layer(path)? { Existing::Layer } else { Existing::Foreign });
    }
    Ok(match seal::verify(path)? {
        Seal::Intact => Existing::Unedited,
        Seal::Broken => Existing::Edited,
        Seal::Absent if release::wrote_file(path)? => Existing::Unedited,
        Seal::Absent => Existing::Foreign,
    })
}

pub fn first_bytes(path: &Path, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(count).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// cltrace gives a report's files no date, and a zip tool dates each file that it adds or changes.
fn is_report(path: &Path) -> io::Result<bool> {
    let Ok(mut zip) = zip::ZipArchive::new(BufReader::new(File::open(path)?)) else { return Ok(false) };
    if zip.index_for_name("report.md") != Some(0) || zip.index_for_name("disclosure.txt").is_none() {
        return Ok(false);
    }
    for index in 0..zip.len() {
        if zip.by_index_raw(index)?.last_modified() != Some(zip::DateTime::default()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Each build of the layer differs, so it is known by two of its strings.
fn is_layer(path: &Path) -> io::Result<bool> {
    // cltrace's own binary carries the layer, and so has these strings too.
    const ONLY_IN_THE_BINARY: &[u8] = b"Record an OpenCL program";
    const MAX_LAYER_BYTES: u64 = 64 << 20;
    if fs::metadata(path)?.len() > MAX_LAYER_BYTES {
        return Ok(false);
    }
    let bytes = fs::read(path)?;
    let has = |text: &[u8]| memmem::find(&bytes, text).is_some();
    Ok(has(b"clInitLayer") && has(b"CLTRACE_SESSION") && !has(ONLY_IN_THE_BINARY))
}
