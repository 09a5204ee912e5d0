//! A worker's process, seen from outside: its folder, its environment, and what it prints.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use cltrace_driver::registry::{self, Entry};
use cltrace_proto::file::Trace;
use cltrace_proto::spool::Presence;
use cltrace_proto::text;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::conditions::Conditions;
use crate::job::{self, Confinement, Job, Probed, Task};
use crate::printed::Printed;
use crate::scratch::Scratch;
use crate::stopwatch::Stopwatch;
use crate::{WORKER_COMMAND, system};

/// Drivers keep their caches under these.
const CACHE_VARIABLES: [&str; 5] = ["TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR"];

/// Dropping it ends the process.
pub struct Worker {
    pub child: Child,
    pub folder: TempDir,
    /// Where the driver's caches are, unless they are the user's.
    home: PathBuf,
    printed: [Printed; 2],
    /// The name that goes before each line that it prints, if those are shown.
    shown_as: Option<String>,
    _presence: Presence,
    scratch: Arc<Scratch>,
}

impl Worker {
    pub fn start(
        scratch: &Arc<Scratch>,
        driver: &Entry,
        conditions: &Conditions,
        task: Task,
        input: Stdio,
    ) -> io::Result<Self> {
        Self::start_in(tempfile::tempdir_in(scratch.path())?, scratch, driver, conditions, task, input)
    }

    /// For a task that reads this trace.
    pub fn start_with(
        trace: &Trace,
        scratch: &Arc<Scratch>,
        driver: &Entry,
        conditions: &Conditions,
        task: Task,
    ) -> io::Result<Self> {
        if conditions.debugging.wrapper.is_empty() {
            return Self::start(scratch, driver, conditions, task, trace.file().try_clone()?.into());
        }
        let folder = tempfile::tempdir_in(scratch.path())?;
        trace.copy_to(&mut File::create(folder.path().join(job::TRACE_NAME))?)?;
        Self::start_in(folder, scratch, driver, conditions, task, Stdio::inherit())
    }

    fn start_in(
        folder: TempDir,
        scratch: &Arc<Scratch>,
        driver: &Entry,
        conditions: &Conditions,
        task: Task,
        input: Stdio,
    ) -> io::Result<Self> {
        let root = scratch.path();
        let home =
            if conditions.has_own_caches { folder.path().join("cache") } else { shared_home(root, driver, conditions) };
        std::fs::create_dir_all(&home)?;
        let printed = [Printed::new_in(root)?, Printed::new_in(root)?];
        let wrapper = conditions.debugging.wrapper.split_first();
        // The worker starts in another folder.
        let is_path = Path::new(&driver.library).components().count() > 1;
        let library = if is_path { std::path::absolute(&driver.library)?.into() } else { driver.library.clone() };
        let allowed = &conditions.allowed;
        let confinement = Confinement {
            landlock_version: system::landlock_version(),
            loaded: conditions.loaded.iter().chain([&library]).cloned().collect(),
            readable: allowed.readable.iter().map(Into::into).collect(),
            writable: allowed.writable.iter().map(Into::into).chain([folder.path().into(), (&home).into()]).collect(),
        };
        let job = Job {
            library,
            driver: driver.name.clone(),
            exports_api: driver.source == registry::Source::System,
            confinement: if conditions.sandbox { Some(confinement) } else { None },
            print_to: wrapper.map(|_| printed.each_ref().map(|stream| stream.file.path().into())),
            task,
        };
        job::post(&folder.path().join(job::FILE_NAME), &job)?;
        let presence = Presence::announce(folder.path())?;

        let cltrace = std::env::current_exe()?;
        let mut command = Command::new(wrapper.map_or(cltrace.as_os_str(), |(program, _)| program.as_ref()));
        if let Some((_, arguments)) = wrapper {
            command.args(arguments).arg(&cltrace).arg(WORKER_COMMAND).arg(folder.path());
        } else {
            command.arg(WORKER_COMMAND).current_dir(folder.path());
            command.stdout(printed[0].file.as_file().try_clone()?).stderr(printed[1].file.as_file().try_clone()?);
            system::in_own_group(&mut command);
        }
        set_variables(&mut command, conditions, &home);
        if conditions.sandbox {
            command.envs(system::variables_for_loaded(&conditions.loaded, folder.path())?);
        }
        let child = command.stdin(input).spawn().map_err(|error| match wrapper {
            Some((program, _)) => io::Error::other(format!("cannot run {program}: {error}")),
            None => error,
        })?;
        scratch.note_worker(child.id(), true);
        let shown_as = if conditions.verbose { Some(text::line(driver.name.as_bytes())) } else { None };
        Ok(Self { scratch: Arc::clone(scratch), child, printed, shown_as, folder, home, _presence: presence })
    }

    /// Without an answer, the error is how the worker has ended; `None` if it still runs after `patience`.
    pub fn await_answer(
        &mut self,
        stopwatch: &mut Stopwatch,
        patience: Duration,
    ) -> Result<Probed, Option<ExitStatus>> {
        loop {
            let ended = self.child.try_wait().ok().flatten();
            self.show_printed(false);
            if let Some(answer) = job::receive(&self.folder.path().join(job::ANSWER_NAME)) {
                return Ok(answer);
            }
            if ended.is_some() || stopwatch.tick(self) > patience {
                return Err(ended);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Standard output and standard error.
    pub fn printed(&self) -> [Vec<u8>; 2] {
        self.printed.each_ref().map(|stream| stream.from(0))
    }

    /// Shows what it has printed since the last time, if the user has asked for that.
    pub fn show_printed(&mut self, is_at_end: bool) {
        let Some(name) = &self.shown_as else { return };
        for stream in &mut self.printed {
            stream.show(name, is_at_end);
        }
    }

    /// Copies the files that the driver has left. Links are not followed: the trace may have made them.
    pub fn copy_files_to(&self, target: &Path) -> io::Result<()> {
        const OWN: [&str; 4] = [job::FILE_NAME, job::TRACE_NAME, job::BACKTRACE_NAME, "collector.lock"];
        for entry in WalkDir::new(self.folder.path()).into_iter().flatten().filter(|entry| entry.file_type().is_file())
        {
            let from_top = entry.path().strip_prefix(&self.home).or(entry.path().strip_prefix(self.folder.path()));
            let Ok(name) = from_top else { continue };
            if !OWN.iter().any(|own| name == *own)
                && let Ok(mut file) = cltrace_proto::system::open_unless_link(entry.path())
            {
                let copy = target.join(name);
                std::fs::create_dir_all(copy.parent().unwrap_or(target))?;
                io::copy(&mut file, &mut File::create(copy)?)?;
            }
        }
        Ok(())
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
        self.show_printed(true);
    }
}

/// Two builds or settings of a driver may give a kernel the same place in a cache, so they share none.
fn shared_home(root: &Path, driver: &Entry, conditions: &Conditions) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (&driver.library, &conditions.variables).hash(&mut hasher);
    root.join(format!("{:x}", hasher.finish()))
}

fn set_variables(command: &mut Command, conditions: &Conditions, home: &Path) {
    if conditions.sandbox {
        let is_needed = |name: &str| {
            system::worker_needs_variable(name) || conditions.allowed.variables.iter().any(|allowed| allowed == name)
        };
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)));
        command.env("HOME", home);
    }
    if conditions.sandbox || conditions.avoids_users_caches || conditions.has_own_caches {
        command.envs(CACHE_VARIABLES.map(|name| (name, home)));
    }
    command.envs(conditions.variables.iter().filter_map(|entry| entry.split_once('=')));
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
