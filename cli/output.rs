//! The file that `-o` names.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A file that appears whole or not at all. It is opened first, so that a wrong path costs no search.
pub struct Output(Option<(tempfile::NamedTempFile, PathBuf)>);

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        if path == "-" {
            return Ok(Self(None));
        }
        ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // A plain file, so that it gets the usual permissions.
        let file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path));
        let file = file.map_err(|error| io::Error::from(error.kind()));
        Ok(Self(Some((file.with_context(|| format!("cannot write {}", path.display()))?, path.into()))))
    }

    /// The same for what is no trace, and so must not take the place of one.
    pub fn for_other_format(path: &Path) -> Result<Self> {
        let is_trace = path.extension() == Some("cltrace".as_ref()) && path.is_file();
        ensure!(!is_trace, "cannot write {}: it is a trace, which would be lost", path.display());
        Self::new(path)
    }

    /// Returns the stream that is left for results.
    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Box<dyn Write>> {
        let Some((mut file, path)) = self.0 else {
            write(&mut io::stdout().lock())?;
            return Ok(Box::new(anstream::stderr()));
        };
        // A device such as /dev/null is written to, never replaced.
        let written = match path.metadata() {
            Ok(existing) if !existing.is_file() => std::fs::File::create(&path).and_then(|mut file| write(&mut file)),
            _ => write(&mut file).and_then(|()| file.persist(&path).map(drop).map_err(io::Error::from)),
        };
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Box::new(anstream::stdout()))
    }
}
