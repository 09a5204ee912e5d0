//! A temporary folder that goes away however cltrace ends, even by `kill -9`.
//!
//! A second process makes the folder, waits for a pipe from cltrace to close, and removes the folder.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// The hidden command through which cltrace's binary runs [`serve`].
pub const COMMAND: &str = "__scratch";

pub struct Scratch {
    path: PathBuf,
    keeper: Child,
}

impl Scratch {
    pub fn new_in(parent: &Path) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(COMMAND).arg(parent).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Ctrl-C, or a kill of cltrace's group, must not reach it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut keeper = command.spawn()?;
        let mut answer = String::new();
        BufReader::new(keeper.stdout.take().context("no pipe")?).read_line(&mut answer)?;
        let made: Result<OsString, String> = serde_json::from_str(&answer)?;
        Ok(Self { path: made.map_err(anyhow::Error::msg)?.into(), keeper })
    }

    /// A folder that takes all temporary files of this process from now on, those of the libraries too.
    pub fn for_temporary_files() -> Result<Self> {
        let parent = std::env::temp_dir();
        let scratch = Self::new_in(&parent).with_context(|| format!("cannot write in {}", parent.display()))?;
        tempfile::env::override_temp_dir(scratch.path()).ok();
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.keeper.wait().ok();
    }
}

/// Makes a folder in `parent`, prints its path, and removes it when standard input ends.
pub fn serve(parent: &Path) {
    let folder = make_folder(parent);
    let answer = match &folder {
        Ok(folder) => Ok(folder.path().as_os_str()),
        // The error's own text would name a temporary path that the user never gave.
        Err(error) => Err(error.kind().to_string()),
    };
    writeln!(io::stdout(), "{}", serde_json::json!(answer)).ok();
    io::copy(&mut io::stdin(), &mut io::sink()).ok();
}

fn make_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix(".cltrace-scratch-").tempdir_in(parent)?;
    cltrace_driver::system::close_to_others(folder.path())?;
    Ok(folder)
}
