//! Starts workers, collects what they record, and watches them for crashes and hangs.

use std::ffi::OsString;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cltrace_driver::registry::Entry;
use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Contents, Ending, Probes, Settings};
use cltrace_proto::spool::{Collector, Drain};
use cltrace_proto::{Device, Message, text};

use crate::job::{self, Probed, Task};
use crate::machine_fault;
use crate::process::Worker;
use crate::scratch::Scratch;
use crate::stopwatch::Stopwatch;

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
        cltrace_driver::system::prepare_own_signals();
        Ok(Self { scratch: Scratch::new_in(&std::env::temp_dir())?.into(), limits, standing_by: Mutex::default() })
    }

    pub fn probe(&self, driver: &Entry) -> Result<Vec<Device>, Trouble> {
        self.probe_all(std::slice::from_ref(driver), None).remove(0)
    }

    /// Lists the devices of several drivers at once. Loading a driver takes longer than many a replay, so
    /// where a trace is `expected` to be run first, the workers stay for it, for as long as this thread does.
    pub fn probe_all(&self, drivers: &[Entry], expected: Option<&Trace>) -> Vec<Result<Vec<Device>, Trouble>> {
        let workers: Vec<_> = drivers.iter().map(|driver| self.start_probe(driver, expected)).collect();
        let mut stopwatch = Stopwatch::start();
        let allowed = self.limits.timeout.clamp(Duration::from_secs(5), Duration::from_secs(30));
        let answer = |(driver, worker): (&Entry, io::Result<Worker>)| {
            let mut worker = worker.map_err(cannot_start)?;
            let devices = await_devices(&mut worker, &mut stopwatch, allowed)?;
            if let Some(trace) = expected {
                let standing_by = StandingBy { library: driver.library.clone(), trace: trace.clone(), worker };
                self.standing_by.lock().unwrap_or_else(PoisonError::into_inner).push(standing_by);
            }
            Ok(devices)
        };
        drivers.iter().zip(workers).map(answer).collect()
    }

    fn start_probe(&self, driver: &Entry, expected: Option<&Trace>) -> io::Result<Worker> {
        let (task, input) = match expected {
            Some(trace) => (Task::StandBy, trace.file().try_clone()?.into()),
            None => (Task::Probe, Stdio::null()),
        };
        Worker::start(&self.scratch, self.limits.sandbox, driver, task, input, &[])
    }

    fn start_replay(&self, trace: &Trace, target: &Target, settings: &Settings, probes: &Probes) -> io::Result<Worker> {
        let task =
            Task::Replay { device: target.index, settings: settings.encode_to_vec(), probes: probes.encode_to_vec() };
        let standing_by = std::mem::take(&mut *self.standing_by.lock().unwrap_or_else(PoisonError::into_inner));
        let fits = |one: &StandingBy| {
            one.library == target.driver.library && one.trace.is_same_as(trace) && settings.environment.is_empty()
        };
        if let Some(StandingBy { worker, .. }) = standing_by.into_iter().find(fits) {
            job::post(&worker.folder.path().join(job::TASK_NAME), &task)?;
            return Ok(worker);
        }
        let input = trace.file().try_clone()?.into();
        Worker::start(&self.scratch, self.limits.sandbox, &target.driver, task, input, &settings.environment)
    }

    /// Replays the trace into a temporary file. `watch` is told how many calls have been made, and
    /// ends the run, with `ErrorKind::Interrupted`, by returning false.
    ///
    /// A crash or a hang of the driver is a result. A fault of the machine, such as a full disk, is an error.
    pub fn run(
        &self,
        trace: &Trace,
        target: &Target,
        settings: &Settings,
        watch: &dyn Fn(u64) -> bool,
    ) -> io::Result<Trace> {
        self.run_probed(trace, target, settings, &Probes::default(), watch)
    }

    pub fn run_probed(
        &self,
        trace: &Trace,
        target: &Target,
        settings: &Settings,
        probes: &Probes,
        watch: &dyn Fn(u64) -> bool,
    ) -> io::Result<Trace> {
        let worker = self.start_replay(trace, target, settings, probes);
        worker.and_then(|worker| self.record(worker, trace, settings, watch)).map_err(machine_fault::explain)
    }

    fn record(
        &self,
        mut worker: Worker,
        trace: &Trace,
        settings: &Settings,
        watch: &dyn Fn(u64) -> bool,
    ) -> io::Result<Trace> {
        let file = tempfile::tempfile()?;
        let effort = if settings.contents() == Contents::All { Effort::Quick } else { Effort::Scratch };
        let mut collector = Collector::new(Writer::headless(file.try_clone()?, effort));
        let timeout =
            if settings.timeout_ms == 0 { self.limits.timeout } else { Duration::from_millis(settings.timeout_ms) };
        let limit = if settings.limit_ms == 0 { Duration::MAX } else { Duration::from_millis(settings.limit_ms) };

        let end = follow(&mut worker, &mut collector, timeout, limit, watch)?;
        let gave_up = end.status.is_some_and(|status| status.code() == Some(job::GAVE_UP));
        if gave_up || !end.has_started {
            let cause = machine_fault::find(&worker, end.status).unwrap_or_else(|| worker.last_error_line());
            return Err(io::Error::other(format!("the replay could not start: {cause}")));
        }
        let (how, code, reason) = describe_end(end.status, end.problem, collector.saw_exit(), timeout);
        let [stdout, mut stderr] = worker.printed();
        let backtrace = worker.backtrace();
        if !backtrace.is_empty() {
            stderr.extend([text::BACKTRACE_HEADING, &backtrace].concat().bytes());
        }
        let summary = collector.finish(Ending { how: how.into(), code, reason, summary: None, stdout, stderr })?;

        let ended_badly = how != How::Stopped && (how, code) != (How::Exited, 0);
        let has_failed = ended_badly || machine_fault::compiler_failed(&summary, || trace.summary());
        if has_failed && let Some(cause) = machine_fault::find(&worker, end.status) {
            return Err(io::Error::other(cause));
        }
        drop(worker);
        Trace::from_file(file).map_err(io::Error::other)
    }
}

/// How the watching of a worker ended.
struct End {
    /// `None` where the worker still runs.
    status: Option<ExitStatus>,
    /// Why its recording was cut short.
    problem: Option<io::Error>,
    has_started: bool,
}

/// Collects what the worker records until it ends, makes no progress for `timeout`, or has run for `limit`.
fn follow(
    worker: &mut Worker,
    collector: &mut Collector,
    timeout: Duration,
    limit: Duration,
    watch: &dyn Fn(u64) -> bool,
) -> io::Result<End> {
    let mut stopwatch = Stopwatch::start();
    let mut last_progress = Duration::ZERO;
    let mut ring = None;
    loop {
        let status = worker.child.try_wait()?;
        if ring.is_none() {
            ring = Drain::accept(worker.folder.path())?.into_iter().next();
        }
        let mut problem = None;
        let mut taken = 0;
        if let Some(ring) = &mut ring {
            match collector.poll(ring) {
                Ok(bytes) => taken = bytes,
                Err(error) if machine_fault::is_lack_of_room(&error) => return Err(error),
                Err(error) => problem = Some(error),
            }
        }
        if !watch(collector.calls()) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let now = stopwatch.tick(worker);
        if taken > 0 {
            last_progress = now;
        }
        if ring.is_some() && now > limit {
            problem.get_or_insert_with(|| io::Error::other("its time ran out"));
        }
        // However short the timeout, a driver gets the time to load.
        let allowed = if collector.calls() == 0 { timeout.max(Duration::from_secs(30)) } else { timeout };
        if status.is_some() || problem.is_some() || now - last_progress > allowed {
            return Ok(End { status, problem, has_started: ring.is_some() });
        }
        // The fuller the ring was, the sooner it is looked at again.
        if taken < 1 << 20 {
            std::thread::sleep(Duration::from_micros(if taken < 256 << 10 { 1000 } else { 100 }));
        }
    }
}

fn cannot_start(error: io::Error) -> Trouble {
    Trouble::Worker(format!("cannot start a worker: {}", machine_fault::explain(error)))
}

fn await_devices(worker: &mut Worker, stopwatch: &mut Stopwatch, allowed: Duration) -> Result<Vec<Device>, Trouble> {
    let clean = |reason: String| text::line(reason.as_bytes());
    loop {
        let ended = worker.child.try_wait().map_err(cannot_start)?;
        let trouble = match (job::receive(&worker.folder.path().join(job::ANSWER_NAME)), ended) {
            (Some(Probed::Devices(all)), _) => {
                return Ok(all.iter().filter_map(|bytes| Device::decode(&bytes[..]).ok()).collect());
            }
            (Some(Probed::Unloadable(reason)), _) => return Err(Trouble::Load(clean(reason))),
            (Some(Probed::NoDevices(reason)), _) => Trouble::NoDevices(clean(reason)),
            (None, Some(status)) if status.code() == Some(job::GAVE_UP) => Trouble::Worker(worker.last_error_line()),
            (None, Some(status)) => Trouble::Crashed(status.to_string()),
            (None, None) if stopwatch.tick(worker) > allowed => Trouble::Hung,
            (None, None) => {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            }
        };
        return Err(machine_fault::find(worker, ended).map_or(trouble, Trouble::Worker));
    }
}

fn describe_end(
    status: Option<ExitStatus>,
    problem: Option<io::Error>,
    finished: bool,
    timeout: Duration,
) -> (How, i64, String) {
    if let Some(problem) = problem {
        return (How::Stopped, 0, problem.to_string());
    }
    let Some(status) = status else { return (How::Hung, timeout.as_millis() as i64, String::new()) };
    if let Some(signal) = cltrace_driver::system::signal_of(status) {
        return (How::Signalled, signal.into(), String::new());
    }
    // A driver that calls exit(0) has not let the replay succeed.
    if status.success() && !finished {
        return (How::Exited, 1, "the driver ended the process".into());
    }
    (How::Exited, status.code().unwrap_or(1).into(), String::new())
}
