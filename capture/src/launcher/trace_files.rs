//! Names and opens the files of one capture's traces, so that no other trace is lost or mistaken for one of them.
//!
//! The first process gets `app.cltrace`, and the next `app.2.cltrace`. Where a name may not be used,
//! it becomes `app-2.cltrace`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cltrace_proto::file::Trace;

use super::Output;
use crate::system;

pub struct TraceFiles {
    wanted: PathBuf,
    overwrite: bool,
    /// The file of the wanted name, as it was when the capture began.
    version_at_start: Option<Version>,
    /// The first trace. It stays open, and so claimed, until the capture is over.
    first: Option<PathBuf>,
    first_file: Option<File>,
    count: usize,
    remarks: Vec<String>,
}

/// Tells whether a file has been written to since.
#[derive(PartialEq)]
struct Version {
    size: u64,
    modified: SystemTime,
}

impl Version {
    /// `None` unless it is a plain file with something in it.
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() || metadata.len() == 0 {
            return None;
        }
        Some(Self { size: metadata.len(), modified: metadata.modified().ok()? })
    }
}

impl TraceFiles {
    /// Call this before the program starts. The caller has made sure that the output may be replaced.
    pub fn new(output: &Output) -> Self {
        let wanted = PathBuf::from(&output.path);
        Self {
            version_at_start: Version::of(&wanted),
            wanted,
            overwrite: output.overwrite,
            first: None,
            first_file: None,
            count: 0,
            remarks: Vec::new(),
        }
    }

    /// The name and the empty file for the next process's trace.
    pub(super) fn create_next(&mut self) -> (PathBuf, io::Result<File>) {
        self.count += 1;
        let usual = self.usual_name(self.count);
        let mut path = usual.clone();
        let mut opened = if self.overwrite { self.replace(&path) } else { create_new(&path) };
        let mut attempt = 1;
        while opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
            attempt += 1;
            path = with_suffix(&usual, &format!("-{attempt}"));
            opened = create_new(&path);
        }
        if self.overwrite && path != usual {
            let why = if self.count == 1 { "was taken by another capture" } else { "is in use, or is not a trace" };
            self.remarks.push(format!("{} {why}, so this trace is {}", usual.display(), path.display()));
        }
        if self.count == 1
            && let Ok(file) = &opened
            && path.is_file()
        {
            self.first = Some(path.clone());
            self.first_file = file.try_clone().ok();
        }
        (path, opened)
    }

    /// For a trace that will be replaced as it is written. While it is open, its room on disk is not given back.
    pub(super) fn close_first(&mut self) {
        self.first_file = None;
    }

    fn usual_name(&self, number: usize) -> PathBuf {
        if number == 1 || system::is_device(&self.wanted) {
            return self.wanted.clone();
        }
        let first = self.first.as_ref().unwrap_or(&self.wanted);
        with_suffix(first, &format!(".{number}"))
    }

    /// Opens the file and empties it. Fails with `AlreadyExists` where it must be left alone.
    fn replace(&self, path: &Path) -> io::Result<File> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if !file.metadata()?.is_file() {
            return Ok(file);
        }
        if !system::claim(&file) || (file.metadata()?.len() > 0 && !self.is_outdated(path)) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        file.set_len(0)?;
        Ok(file)
    }

    /// Whether the file is what this capture was asked to replace, or a further trace of an earlier capture.
    fn is_outdated(&self, path: &Path) -> bool {
        if path == self.wanted { Version::of(path) == self.version_at_start } else { Trace::open(path).is_ok() }
    }

    /// Renames the traces of an earlier capture that this one has not replaced, since they would pass for its
    /// own. Returns all that the user should be told about names.
    pub fn set_aside_earlier_traces(&mut self) -> Vec<String> {
        let owns_names = match &self.first {
            Some(path) => *path == self.wanted,
            None => Version::of(&self.wanted) == self.version_at_start && !is_being_written(&self.wanted),
        };
        if self.overwrite && owns_names {
            for number in self.count + 1.. {
                let path = self.usual_name(number);
                if !path.is_file() {
                    break;
                }
                if Trace::open(&path).is_ok() && !is_being_written(&path) {
                    self.remarks.push(set_aside(&path));
                }
            }
        }
        std::mem::take(&mut self.remarks)
    }
}

/// Has `write` fill a file, which then appears beside the trace as `app.saved-1.cltrace`, or with the next free number.
pub(super) fn save_beside(trace: &Path, write: impl FnOnce(File) -> io::Result<()>) -> io::Result<PathBuf> {
    let mut copy = tempfile::NamedTempFile::new_in(std::path::absolute(trace)?.with_file_name(""))?;
    copy.as_file().set_permissions(trace.metadata()?.permissions())?;
    write(copy.reopen()?)?;
    let mut number = 0;
    loop {
        number += 1;
        let path = with_suffix(trace, &format!(".saved-{number}"));
        match copy.persist_noclobber(&path) {
            Ok(_) => return Ok(path),
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => copy = failure.file,
            Err(failure) => return Err(failure.error),
        }
    }
}

fn create_new(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    if !system::claim(&file) {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    Ok(file)
}

fn is_being_written(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| !system::claim(&file))
}

/// Puts the suffix before the name's extension.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

/// Adds `.old` to the trace's name, and says what became of it.
fn set_aside(path: &Path) -> String {
    let mut aside = path.to_owned();
    aside.as_mut_os_string().push(".old");
    let renamed = if aside.exists() && !(aside.is_file() && Trace::open(&aside).is_ok()) {
        Err(io::ErrorKind::AlreadyExists.into())
    } else {
        std::fs::rename(path, &aside)
    };
    let outcome = match renamed {
        Ok(()) => format!("it is now {}", aside.display()),
        Err(error) => format!("it cannot be renamed to {}: {error}", aside.display()),
    };
    format!("{} is from an earlier capture; {outcome}", path.display())
}
