//! Starts workers, collects what they record, and watches them for crashes and hangs.

use std::ffi::OsString;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cltrace_driver::registry::Entry;
use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Contents, Ending, Settings};
use cltrace_proto::spool::{Collector, Drain};
use cltrace_proto::{Device, Message, text};

use crate::job::{self, Probed, Task};
use crate::process::Worker;
use crate::scratch::Scratch;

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
    scratch: Arc<Scratch>,
    limits: Limits,
    standing_by: Mutex<Vec<StandingBy>>,
}

struct StandingBy {
    library: OsString,
    trace: Trace,
    worker: Worker,
}

/// Lists one driver's devices.
pub fn probe(driver: &Entry, limits: &Limits) -> Result<Vec<Device>, Trouble> {
    Workshop::new(*limits).map_err(|error| Trouble::Worker(error.to_string()))?.probe(driver)
}

impl Workshop {
    pub fn new(limits: Limits) -> io::Result<Self> {
        Ok(Self { scratch: Scratch::new()?.into(), limits, standing_by: Mutex::default() })
    }

    pub fn probe(&self, driver: &Entry) -> Result<Vec<Device>, Trouble> {
        self.probe_all(std::slice::from_ref(driver), None).remove(0)
    }

    /// Lists the devices of several drivers at once. Loading a driver takes longer than many a replay, so
    /// where a trace is `expected` to be run first, the workers stay for it, for as long as this thread does.
    pub fn probe_all(&self, drivers: &[Entry], expected: Option<&Trace>) -> Vec<Result<Vec<Device>, Trouble>> {
        let start = |driver| match expected {
            Some(trace) => Worker::start(
                &self.scratch,
                self.limits.sandbox,
                driver,
                Task::StandBy,
                trace.file().try_clone()?.into(),
                &[],
            ),
            None => Worker::start(&self.scratch, self.limits.sandbox, driver, Task::Probe, Stdio::null(), &[]),
        };
        let workers: Vec<_> = drivers.iter().map(start).collect();
        let deadline = Instant::now() + self.limits.timeout.clamp(Duration::from_secs(5), Duration::from_secs(30));
        let answer = |(driver, worker): (&Entry, io::Result<Worker>)| {
            let mut worker = worker.map_err(cannot_start)?;
            let devices = await_devices(&mut worker, deadline)?;
            let standing_by =
                expected.map(|trace| StandingBy { library: driver.library.clone(), trace: trace.clone(), worker });
            self.standing_by.lock().unwrap_or_else(PoisonError::into_inner).extend(standing_by);
            Ok(devices)
        };
        drivers.iter().zip(workers).map(answer).collect()
    }

    fn start_replay(&self, trace: &Trace, target: &Target, settings: &Settings) -> io::Result<Worker> {
        let task = Task::Replay { device: target.index, settings: settings.encode_to_vec() };
        let standing_by = std::mem::take(&mut *self.standing_by.lock().unwrap_or_else(PoisonError::into_inner));
        let fits = |one: &StandingBy| {
            one.library == target.driver.library && one.trace.is_same_as(trace) && settings.environment.is_empty()
        };
        if let Some(StandingBy { worker, .. }) = standing_by.into_iter().find(fits) {
            return job::post(&worker.folder.path().join(job::TASK_NAME), &task).map(|()| worker);
        }
        let input = trace.file().try_clone()?.into();
        Worker::start(&self.scratch, self.limits.sandbox, &target.driver, task, input, &settings.environment)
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
        let mut worker = self.start_replay(trace, target, settings)?;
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
        let [stdout, stderr] = worker.printed();
        drop(worker);
        collector.finish(Ending { how: how.into(), code, reason, summary: None, stdout, stderr })?;
        Trace::from_file(file).map_err(io::Error::other)
    }
}

fn cannot_start(error: io::Error) -> Trouble {
    Trouble::Worker(format!("cannot start a worker: {error}"))
}

fn await_devices(worker: &mut Worker, deadline: Instant) -> Result<Vec<Device>, Trouble> {
    let clean = |reason: String| text::line(reason.as_bytes());
    loop {
        let ended = worker.child.try_wait().map_err(cannot_start)?;
        return match (job::receive(&worker.folder.path().join(job::ANSWER_NAME)), ended) {
            (Some(Probed::Devices(all)), _) => {
                Ok(all.iter().filter_map(|bytes| Device::decode(&bytes[..]).ok()).collect())
            }
            (Some(Probed::Unloadable(reason)), _) => Err(Trouble::Load(clean(reason))),
            (Some(Probed::NoDevices(reason)), _) => Err(Trouble::NoDevices(clean(reason))),
            (None, Some(status)) if status.code() == Some(job::GAVE_UP) => Err(Trouble::Worker(worker.last_words())),
            (None, Some(status)) => Err(Trouble::Crashed(status.to_string())),
            (None, None) if Instant::now() > deadline => Err(Trouble::Hung),
            (None, None) => {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            }
        };
    }
}

fn describe_end(
    status: Option<ExitStatus>,
    problem: Option<io::Error>,
    finished: bool,
    timeout: Duration,
) -> (How, i64, String) {
    match (problem, status.map(|status| (cltrace_driver::system::signal_of(status), status.code()))) {
        (Some(problem), _) => (How::Stopped, 0, problem.to_string()),
        (_, None) => (How::Hung, timeout.as_millis() as i64, String::new()),
        (_, Some((Some(signal), _))) => (How::Signalled, signal.into(), String::new()),
        // A driver that calls exit(0) has not let the replay succeed.
        (_, Some((_, Some(0)))) if !finished => (How::Exited, 1, "the driver ended the process".into()),
        (_, Some((_, code))) => (How::Exited, code.unwrap_or(1).into(), String::new()),
    }
}
