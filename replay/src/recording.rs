//! Collects what a worker records of a replay, and watches it for crashes and hangs.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Contents, Ending, Settings};
use cltrace_proto::spool::{Collector, Drain};
use cltrace_proto::text;

use crate::conditions::Debugging;
use crate::process::Worker;
use crate::stopwatch::Stopwatch;
use crate::{job, machine_fault};

pub struct Recorded {
    pub replay: Trace,
    /// It went wrong as it would if the driver could not reach a part of itself.
    pub may_be_the_sandbox: bool,
}

pub fn record(
    mut worker: Worker,
    trace: &Trace,
    settings: &Settings,
    default_timeout: Duration,
    debugging: &Debugging,
    watch: &dyn Fn(u64) -> bool,
) -> io::Result<Recorded> {
    let file = tempfile::tempfile()?;
    let effort = if settings.contents() == Contents::All { Effort::Quick } else { Effort::Scratch };
    let mut collector = Collector::new(Writer::headless(file.try_clone()?, effort));
    let timeout = if settings.timeout_ms == 0 { default_timeout } else { Duration::from_millis(settings.timeout_ms) };
    let limit = if settings.limit_ms == 0 { Duration::MAX } else { Duration::from_millis(settings.limit_ms) };

    let mut end = follow(&mut worker, &mut collector, timeout, limit, watch)?;
    if let Some(folder) = &debugging.dumps {
        worker
            .copy_files_to(folder)
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", folder.display())))?;
    }
    let backtrace = worker.backtrace();
    if !debugging.wrapper.is_empty() {
        if !end.has_started {
            return Err(io::Error::other("the wrapper has not run the replay"));
        }
        end.see_through_wrapper(collector.saw_exit(), !backtrace.is_empty());
    }
    let gave_up = end.status.is_some_and(|status| status.code() == Some(job::GAVE_UP));
    if gave_up || !end.has_started {
        let cause = machine_fault::find(&worker, end.status).unwrap_or_else(|| worker.last_error_line());
        return Err(io::Error::other(format!("the replay could not start: {cause}")));
    }
    let (how, code, reason) = describe_end(end.status, end.problem, collector.saw_exit(), timeout);
    let [stdout, mut stderr] = worker.printed();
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
    let replay = Trace::from_file(file).map_err(io::Error::other)?;
    Ok(Recorded { replay, may_be_the_sandbox: has_failed && how != How::Hung })
}

/// How the watching of a worker ended.
struct End {
    /// `None` where the worker still runs.
    status: Option<ExitStatus>,
    /// Why its recording was cut short.
    problem: Option<io::Error>,
    has_started: bool,
}

impl End {
    /// The status is the wrapper's, and a debugger exits with 0 whatever became of its program.
    fn see_through_wrapper(&mut self, has_finished: bool, has_crashed: bool) {
        if has_finished {
            self.status = Some(ExitStatus::default());
        } else if self.status.is_some_and(|status| status.code().is_some()) && !has_crashed {
            self.problem.get_or_insert_with(|| io::Error::other("the wrapper ended before the replay did"));
        }
    }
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
        worker.show_printed(false);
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
