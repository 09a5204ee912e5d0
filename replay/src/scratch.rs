//! A temporary folder that goes away however cltrace ends, even by `kill -9`. A janitor process makes
//! it, waits for a pipe from cltrace to close, ends the workers that are left, and removes it.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::system;

/// The hidden command through which cltrace's binary runs [`clean_up_after_parent`].
pub const JANITOR_COMMAND: &str = "__janitor";

/// Tells the janitor where to make the folder.
const PARENT_VARIABLE: &str = "CLTRACE_SCRATCH_PARENT";

pub struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    /// The janitor makes the folder, so there is no moment at which nobody would remove it.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(JANITOR_COMMAND).env(PARENT_VARIABLE, parent);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut janitor = system::in_own_group(&mut command).spawn()?;
        let answer = janitor.stdout.take().and_then(|pipe| BufReader::new(pipe).lines().next()).transpose()?;
        let made: Result<std::ffi::OsString, String> = serde_json::from_str(&answer.unwrap_or_default())?;
        Ok(Self { path: made.map_err(io::Error::other)?.into(), janitor })
    }

    /// A folder that takes all temporary files of this process from now on, those of libraries too.
    pub fn for_temporary_files() -> io::Result<Self> {
        let scratch = Self::new_in(&std::env::temp_dir())?;
        tempfile::env::override_temp_dir(scratch.path()).ok();
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Tells the janitor that a worker has started, or has been waited for.
    pub(crate) fn note_worker(&self, id: u32, running: bool) {
        if let Some(mut pipe) = self.janitor.stdin.as_ref() {
            pipe.write_all(format!("{id} {running}\n").as_bytes()).ok();
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.janitor.wait().ok();
    }
}

/// Makes the folder, and waits for standard input to end, which it does however the parent does.
pub fn clean_up_after_parent() {
    let parent = std::env::var_os(PARENT_VARIABLE).map_or_else(std::env::temp_dir, PathBuf::from);
    let folder = tempfile::Builder::new().prefix("cltrace-scratch-").tempdir_in(&parent);
    let folder = folder.and_then(|made| cltrace_driver::system::close_to_others(made.path()).map(|()| made));
    let answer = match &folder {
        Ok(folder) => Ok(folder.path().as_os_str()),
        // The error's own text would name a temporary path that the user never gave.
        Err(error) => Err(format!("cannot make a scratch folder in {}: {}", parent.display(), error.kind())),
    };
    writeln!(io::stdout(), "{}", serde_json::json!(answer)).ok();
    let mut workers = Vec::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        let Some((id, running)) = line.split_once(' ') else { continue };
        let Ok(id) = id.parse::<u32>() else { continue };
        if running == "true" {
            workers.push(id);
        } else {
            workers.retain(|&worker| worker != id);
        }
    }
    for &id in &workers {
        system::kill_group(id);
    }
    if !workers.is_empty() {
        // They may be in the middle of making a file.
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
