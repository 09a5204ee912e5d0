//! A worker's process, seen from outside: its folder, its environment, and what it prints.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use cltrace_driver::registry::{self, Entry};
use cltrace_proto::spool::Presence;
use cltrace_proto::text;
use tempfile::TempDir;

use crate::job::{self, Job, Task};
use crate::scratch::Scratch;
use crate::{WORKER_COMMAND, system};

/// How much of a worker's standard output, and of its standard error, is kept.
const MAX_PRINTED_BYTES: u64 = 4 << 20;

/// Dropping it ends the process.
pub struct Worker {
    pub child: Child,
    pub folder: TempDir,
    printed: [File; 2],
    _presence: Presence,
    scratch: Arc<Scratch>,
}

impl Worker {
    pub fn start(
        scratch: &Arc<Scratch>,
        sandbox: bool,
        driver: &Entry,
        task: Task,
        input: Stdio,
        variables: &[String],
    ) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(scratch.path())?;
        let root = scratch.path();
        // The worker starts in another folder.
        let is_path = std::path::Path::new(&driver.library).components().count() > 1;
        let library = if is_path { std::path::absolute(&driver.library)?.into() } else { driver.library.clone() };
        let job = Job {
            library,
            driver: driver.name.clone(),
            exports_api: driver.source == registry::Source::System,
            confine_to: if sandbox { Some(root.into()) } else { None },
            task,
        };
        job::post(&folder.path().join(job::FILE_NAME), &job)?;
        let presence = Presence::announce(folder.path())?;
        let printed = [tempfile::tempfile_in(root)?, tempfile::tempfile_in(root)?];

        let mut command = Command::new(std::env::current_exe()?);
        command.arg(WORKER_COMMAND).current_dir(folder.path()).stdin(input);
        command.stdout(printed[0].try_clone()?).stderr(printed[1].try_clone()?);
        if sandbox {
            let is_needed = |name: &str| registry::configures_opencl(name) || system::worker_needs_variable(name);
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)));
            // Drivers keep their caches under these, and a confined worker may write nowhere else.
            command.envs(
                ["HOME", "TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"].map(|name| (name, root)),
            );
        }
        command.envs(registry::enabling_variables()).envs(variables.iter().filter_map(|entry| entry.split_once('=')));
        let child = system::in_own_group(&mut command).spawn()?;
        scratch.note_worker(child.id(), true);
        Ok(Self { scratch: Arc::clone(scratch), child, printed, folder, _presence: presence })
    }

    /// Standard output and standard error.
    pub fn printed(&self) -> [Vec<u8>; 2] {
        self.printed.each_ref().map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.take(MAX_PRINTED_BYTES).read_to_end(&mut bytes)).ok();
            bytes
        })
    }

    /// The frames of a crash, with the libraries' names but not their folders. Empty where there are none.
    pub fn backtrace(&self) -> String {
        const MAX_BYTES: u64 = 64 << 10;
        let mut bytes = Vec::new();
        let file = File::open(self.folder.path().join(job::BACKTRACE_NAME));
        file.and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).ok();
        let frames = String::from_utf8_lossy(&bytes);
        frames.lines().flat_map(|frame| [frame.rsplit('/').next().unwrap_or_default(), "\n"]).collect()
    }

    pub fn last_error_line(&self) -> String {
        let [_, printed] = self.printed();
        text::line(printed.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // The group has whatever the driver started, such as a linker.
        system::kill_group(self.child.id());
        self.child.kill().and_then(|()| self.child.wait()).ok();
        self.scratch.note_worker(self.child.id(), false);
    }
}

/// Runs a command to its end, or until `must_stop` says so. It is then ended with all that it started.
pub fn run_until(command: &mut Command, must_stop: impl Fn() -> bool) -> io::Result<Option<ExitStatus>> {
    let mut child = system::in_own_group(command).spawn()?;
    while !must_stop() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    system::kill_group(child.id());
    child.wait().map(|_| None)
}
