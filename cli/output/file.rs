//! One file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;

use super::seal::{self, Comment};
use super::{Force, Kind, check};

/// Make it before the work, so that a path that is wrong or refused costs no search.
pub struct Output {
    path: PathBuf,
    kind: Kind,
    force: Force,
    target: Target,
}

enum Target {
    StandardOutput,
    /// A device, a pipe or a descriptor that the shell opened. It is written to, never replaced.
    Stream,
    /// On Linux this has no name until it is complete, so that not even a kill leaves it behind.
    File(AtomicWriteFile),
}

impl Output {
    /// `-` is standard output.
    pub fn new(path: &Path, kind: Kind, force: Force) -> Result<Self> {
        let cannot_write = || format!("cannot write {}", path.display());
        let real_path = follow_links(path).with_context(cannot_write)?;
        let is_descriptor = is_descriptor(&real_path);
        let target = if path == "-" || (is_descriptor && real_path.ends_with("1")) {
            Target::StandardOutput
        } else if is_descriptor {
            Target::Stream
        } else {
            check(path, kind, force)?;
            if path.exists() && !path.is_file() {
                Target::Stream
            } else {
                Target::File(AtomicWriteFile::options().read(true).open(real_path).with_context(cannot_write)?)
            }
        };
        Ok(Self { path: path.into(), kind, force, target })
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.target, Target::StandardOutput)
    }

    /// Whether it will be a file on disk.
    pub fn is_file(&self) -> bool {
        matches!(self.target, Target::File(_))
    }

    /// Returns the stream that is left for results.
    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Box<dyn Write>> {
        let cannot_write = || format!("cannot write {}", self.path.display());
        match self.target {
            Target::StandardOutput => {
                let mut out = io::stdout().lock();
                contents(&mut out).and_then(|()| out.flush()).context("cannot write to standard output")?;
                return Ok(Box::new(anstream::stderr()));
            }
            Target::Stream => {
                let mut stream = File::options().append(true).open(&self.path).with_context(cannot_write)?;
                contents(&mut stream).with_context(cannot_write)?;
            }
            Target::File(mut file) => {
                contents(&mut file).with_context(cannot_write)?;
                if let Some(comment) = comment_for(self.kind) {
                    seal::add(file.as_file_mut(), comment).with_context(cannot_write)?;
                }
                // Something else may have taken the path while the command worked.
                check(&self.path, self.kind, self.force)?;
                file.commit().with_context(cannot_write)?;
            }
        }
        Ok(Box::new(anstream::stdout()))
    }
}

/// The other kinds are known without a seal, or have theirs already.
fn comment_for(kind: Kind) -> Option<Comment> {
    match kind {
        Kind::Page | Kind::Results => Some(seal::HTML),
        Kind::Timeline => Some(seal::TIMELINE),
        Kind::Kernel => Some(seal::C),
        Kind::Trace | Kind::Report | Kind::Layer | Kind::Part => None,
    }
}

/// Where a symbolic link leads, even if nothing is there yet. Replacing that file keeps the link.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() || is_descriptor(&path) {
            return Ok(path);
        }
        path = path.with_file_name(fs::read_link(&path)?);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Whether the path names one of this process's open files, as `/dev/fd/3` and `/proc/self/fd/1` do.
fn is_descriptor(path: &Path) -> bool {
    let Some(folder) = path.parent() else { return false };
    match (folder.canonicalize(), fs::canonicalize("/dev/fd")) {
        (Ok(folder), Ok(descriptors)) => folder == descriptors,
        _ => false,
    }
}
