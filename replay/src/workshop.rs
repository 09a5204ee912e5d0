//! Starts workers, collects what they record, and watches them for crashes and hangs.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use cltrace_driver::registry::{self, Entry};
use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Contents, Ending, Settings};
use cltrace_proto::spool::{Collector, Drain, Presence};
use cltrace_proto::{Device, Message, text};
use tempfile::TempDir;

use crate::job::{self, Job, Probed, Task};
use crate::scratch::Scratch;
use crate::{WORKER_COMMAND, system};

/// How much of a worker's standard output, and of its standard error, is kept.
const MAX_PRINTED_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// A driver that makes no progress for this long hangs.
    pub timeout: Duration,
    pub sandbox: bool,
}

/// Why a driver gives no devices.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error("it cannot be loaded: {0}")]
    Load(String),
    #[error("it crashes when it is loaded ({0})")]
    Crashed(String),
    #[error("it hangs when it is loaded")]
    Hung,
    #[error("it has no devices: {0}")]
    NoDevices(String),
    #[error("{0}")]
    Worker(String),
}

/// One device of one driver.
#[derive(Clone)]
pub struct Target {
    pub driver: Entry,
    /// Among all devices of that driver's platforms.
    pub index: usize,
}

/// A place for workers. They share driver caches with each other, and with nothing else.
pub struct Workshop {
    scratch: Scratch,
    limits: Limits,
}

/// Lists one driver's devices.
pub fn probe(driver: &Entry, limits: &Limits) -> Result<Vec<Device>, Trouble> {
    Workshop::new(*limits).map_err(|error| Trouble::Worker(error.to_string()))?.probe(driver)
}

struct Worker<'a> {
    scratch: &'a Scratch,
    child: Child,
    /// Standard output and standard error.
    printed: [File; 2],
    folder: TempDir,
    _presence: Presence,
}

impl Workshop {
    pub fn new(limits: Limits) -> io::Result<Self> {
        Ok(Self { scratch: Scratch::new()?, limits })
    }

    fn start(&self, driver: &Entry, task: Task, input: File, variables: &[String]) -> io::Result<Worker<'_>> {
        let (folder, root) = (tempfile::tempdir_in(self.scratch.path())?, self.scratch.path());
        // The worker starts in another folder.
        let is_path = std::path::Path::new(&driver.library).components().count() > 1;
        let library = if is_path { std::path::absolute(&driver.library)?.into() } else { driver.library.clone() };
        let job = Job {
            library,
            driver: driver.name.clone(),
            exports_api: driver.source == registry::Source::System,
            confine_to: self.limits.sandbox.then(|| root.into()),
            task,
        };
        serde_json::to_writer(io::BufWriter::new(File::create_new(folder.path().join(job::FILE_NAME))?), &job)?;
        let (presence, printed) =
            (Presence::announce(folder.path())?, [tempfile::tempfile_in(root)?, tempfile::tempfile_in(root)?]);

        let mut command = Command::new(std::env::current_exe()?);
        command.arg(WORKER_COMMAND).current_dir(folder.path()).stdin(input);
        command.stdout(printed[0].try_clone()?).stderr(printed[1].try_clone()?);
        if self.limits.sandbox {
            let is_needed = |name: &str| registry::configures_opencl(name) || system::worker_needs_variable(name);
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)));
            command.envs(
                ["HOME", "TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"].map(|name| (name, root)),
            );
        }
        command.envs(registry::enabling_variables()).envs(variables.iter().filter_map(|entry| entry.split_once('=')));
        let child = system::in_own_group(&mut command).spawn()?;
        self.scratch.note_worker(child.id(), true);
        Ok(Worker { scratch: &self.scratch, child, printed, folder, _presence: presence })
    }

    pub fn probe(&self, driver: &Entry) -> Result<Vec<Device>, Trouble> {
        let failed = |error: io::Error| Trouble::Worker(format!("cannot start a worker: {error}"));
        let answer = tempfile::tempfile_in(self.scratch.path()).map_err(failed)?;
        let mut worker = self.start(driver, Task::Probe, answer.try_clone().map_err(failed)?, &[]).map_err(failed)?;
        let (started, timeout) =
            (Instant::now(), self.limits.timeout.clamp(Duration::from_secs(5), Duration::from_secs(30)));
        let status = loop {
            match worker.child.try_wait().map_err(failed)? {
                Some(status) => break status,
                None if started.elapsed() > timeout => return Err(Trouble::Hung),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        let clean = |reason: String| text::line(reason.as_bytes());
        match serde_json::from_slice(&beginning(&answer)) {
            Ok(Probed::Devices(all)) => Ok(all.iter().filter_map(|bytes| Device::decode(&bytes[..]).ok()).collect()),
            Ok(Probed::Unloadable(reason)) => Err(Trouble::Load(clean(reason))),
            Ok(Probed::NoDevices(reason)) => Err(Trouble::NoDevices(clean(reason))),
            Err(_) if status.code() == Some(job::GAVE_UP) => Err(Trouble::Worker(worker.last_words())),
            Err(_) => Err(Trouble::Crashed(status.to_string())),
        }
    }

    /// Replays the trace into a temporary file. `watch` is told how many calls have been made, and
    /// ends the run, with `ErrorKind::Interrupted`, by returning false.
    pub fn run(
        &self,
        trace: &Trace,
        target: &Target,
        settings: &Settings,
        watch: &dyn Fn(u64) -> bool,
    ) -> io::Result<Trace> {
        let task = Task::Replay { device: target.index, settings: settings.encode_to_vec() };
        let mut worker = self.start(&target.driver, task, trace.file().try_clone()?, &settings.environment)?;
        let file = tempfile::tempfile()?;
        let effort = if settings.contents() == Contents::All { Effort::Quick } else { Effort::Scratch };
        let mut collector = Collector::new(Writer::headless(file.try_clone()?, effort));
        let timeout =
            if settings.timeout_ms == 0 { self.limits.timeout } else { Duration::from_millis(settings.timeout_ms) };

        let started = Instant::now();
        let (mut ring, mut progressed, mut problem) = (None, started, None);
        let status = loop {
            let ended = worker.child.try_wait()?;
            if ring.is_none() {
                ring = Drain::accept(worker.folder.path())?.into_iter().next();
            }
            let taken = ring.as_mut().map_or(Ok(0), |ring| collector.poll(ring)).unwrap_or_else(|error| {
                problem = Some(error);
                0
            });
            if taken > 0 {
                progressed = Instant::now();
            }
            if settings.limit_ms != 0 && ring.is_some() && started.elapsed() > Duration::from_millis(settings.limit_ms)
            {
                problem.get_or_insert_with(|| io::Error::other("its time ran out"));
            }
            // However short the timeout, a driver gets the time to load.
            let patience = if collector.calls() == 0 { timeout.max(Duration::from_secs(30)) } else { timeout };
            match ended {
                _ if !watch(collector.calls()) => return Err(io::ErrorKind::Interrupted.into()),
                None if problem.is_none() && progressed.elapsed() <= patience => {}
                ended => break ended,
            }
            if taken < 1 << 20 {
                std::thread::sleep(Duration::from_micros(if taken < 256 << 10 { 1000 } else { 100 }));
            }
        };
        if status.is_some_and(|status| status.code() == Some(job::GAVE_UP)) || ring.is_none() {
            return Err(io::Error::other(format!("the replay could not start: {}", worker.last_words())));
        }
        let (how, code, reason) = describe_end(status, problem, collector.saw_exit(), timeout);
        let [stdout, stderr] = worker.printed.each_ref().map(beginning);
        drop(worker);
        collector.finish(Ending { how: how.into(), code, reason, summary: None, stdout, stderr })?;
        Trace::from_file(file).map_err(io::Error::other)
    }
}

fn describe_end(
    status: Option<ExitStatus>,
    problem: Option<io::Error>,
    finished: bool,
    timeout: Duration,
) -> (How, i64, String) {
    match (problem, status.map(|status| (system::signal_of(status), status.code()))) {
        (Some(problem), _) => (How::Stopped, 0, problem.to_string()),
        (_, None) => (How::Hung, timeout.as_millis() as i64, String::new()),
        (_, Some((Some(signal), _))) => (How::Signalled, signal.into(), String::new()),
        // A driver that calls exit(0) has not let the replay succeed.
        (_, Some((_, Some(0)))) if !finished => (How::Exited, 1, "the driver ended the process".into()),
        (_, Some((_, code))) => (How::Exited, code.unwrap_or(1).into(), String::new()),
    }
}

fn beginning(mut file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.take(MAX_PRINTED_BYTES).read_to_end(&mut bytes)).ok();
    bytes
}

impl Worker<'_> {
    fn last_words(&self) -> String {
        let printed = beginning(&self.printed[1]);
        text::line(printed.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default())
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        // The group has whatever the driver started, such as a linker.
        system::kill_group(self.child.id());
        self.child.kill().and_then(|()| self.child.wait()).ok();
        self.scratch.note_worker(self.child.id(), false);
    }
}
