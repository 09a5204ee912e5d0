//! Smaller traces that fail in the same way.
//!
//! `begin` finds the failure and a witness: a device that gives the right results. Each step in
//! `calls`, `sources`, `launches`, `buffers` and `contents` writes a candidate through `edit`; `search`
//! takes it if `judge` sees the same failure and `faults` no new one. A run costs up to a second, so
//! the steps that are likely to remove the most come first.

mod begin;
mod buffers;
mod calls;
pub(crate) mod contents;
mod cut;
pub mod edit;
mod failure;
mod faults;
pub mod good;
mod graph;
mod judge;
mod launches;
mod locate;
mod results;
mod search;
mod slice;
pub(crate) mod sources;
mod substitute;
mod tidy;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use serde::Serialize;

pub use cut::{cut_out, extract, find_launch, launch_alone};
pub use results::{ran_to_end, succeed, with_results};
pub use search::{Outcome, Step};
pub use substitute::substitute;
pub use tidy::tidy;

use crate::{Error, Finding, Result, Runner, diff, verdict};
use begin::Beginning;
use failure::{Failure, Symptom};
use judge::{Failing, Goal, Judge};
use search::Search;

/// A trace whose run takes longer is not repeated until it is smaller.
const QUICK_RUN: Duration = Duration::from_secs(4);

/// Whether a trace is one to keep.
pub type Test<'a> = &'a (dyn Fn(&Trace) -> Result<bool> + Sync);

#[derive(Clone)]
pub struct Options {
    pub good: Option<good::Good>,
    /// No step is begun after this long.
    pub budget: Duration,
    /// Run with replay's adaptations, rather than strictly.
    pub adapt: bool,
}

/// How many of some runs failed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    pub failed: u32,
    pub runs: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stop {
    /// No step was left to try.
    Done,
    Budget,
    Interrupted,
}

pub struct Reduced {
    pub trace: Trace,
    /// What a replay of it shows; nothing under a test command.
    pub finding: Option<Finding>,
    /// The device here on which it passes.
    pub witness: Option<usize>,
    /// Whether the failure was sought with no adaptations, and whether it shows only so.
    pub strict: bool,
    pub needs_strict: bool,
    /// Of the final trace; not measured after Ctrl-C.
    pub rate: Option<Rate>,
    pub runs: u64,
    pub stop: Stop,
    pub steps: Vec<Step>,
    pub remarks: Vec<String>,
    target: Option<failure::Target>,
}

/// The smallest trace found that fails on `device` as `trace` does, or for which `test` holds.
pub fn reduce(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    test: Option<Test>,
) -> Result<Reduced> {
    if trace.header().contents() == Contents::None {
        return Err(Error::Cannot(
            "the trace was recorded with --contents none, so it cannot be run faithfully".into(),
        ));
    }
    let (runner, deadline) = (&Counting { runner, runs: 0.into() }, Instant::now().checked_add(options.budget));
    let mut remarks: Vec<_> = trace.shortfall().into_iter().collect();
    let Beginning { judge, failing, run_time } = match test {
        Some(test) => begin::with_test(runner, trace, device, options, test)?,
        None => begin::with_device(runner, trace, device, options, &mut remarks)?,
    };
    let mut search = Search::new(judge, failing, deadline);
    let stop = match take_steps(&mut search, run_time) {
        Ok(()) => Stop::Done,
        Err(Error::Interrupted) if runner.is_interrupted() => Stop::Interrupted,
        Err(Error::Interrupted) => Stop::Budget,
        Err(error) => return Err(error),
    };
    let (Search { mut judge, best, earlier, steps, .. }, mut checked) = (search, None);
    for step in std::iter::once(&best).chain(earlier.iter().rev()) {
        match verify(&mut judge, &step.trace) {
            Ok(None) => continue,
            Err(Error::Interrupted) => {}
            verified => checked = verified?,
        }
        break;
    }
    let (Failing { trace, failure }, rate, needs_strict) = match checked {
        Some((failing, rate, needs_strict)) => (failing, Some(rate), needs_strict),
        None if runner.is_interrupted() => (Failing { trace: tidy(&best.trace)?, ..best }, None, false),
        None => return Err(Error::Cannot("the failure showed once, but not again when the trace was replayed".into())),
    };
    let stop = if rate.is_none() { Stop::Interrupted } else { stop };
    let (finding, runs) = (failure.map(|failure| failure.finding), runner.runs.load(Ordering::Relaxed));
    let Judge { witness, strict, goal, .. } = judge;
    let target = if let Goal::Failure(target) = goal { Some(target) } else { None };
    Ok(Reduced { trace, finding, witness, strict, needs_strict, rate, runs, stop, steps, remarks, target })
}

fn take_steps(search: &mut Search, run_time: Duration) -> Result<()> {
    let gauge = |search: &mut Search| -> Result<()> {
        if !search.judge.is_flaky && search.judge.symptom().is_some_and(Symptom::may_vary) && !search.is_late() {
            search.judge.is_flaky = search.judge.count_failures(&search.best.trace, 2)? < 4;
        }
        Ok(())
    };
    if run_time < QUICK_RUN {
        gauge(search)?;
    }
    calls::isolate(search)?;
    if run_time >= QUICK_RUN {
        gauge(search)?;
    }
    calls::replace_earlier_work(search)?;
    contents::clear_fresh_memory(search)?;
    calls::drop_calls(search)?;
    sources::shrink(search)?;
    let part = launches::shrink(search)?;
    let sizes = buffers::shrink(search, &part)?;
    contents::zero(search, &part, &sizes)
}

/// Replays the trace as it will be written, as a user would. `None` where it does not fail.
fn verify(judge: &mut Judge, trace: &Trace) -> Result<Option<(Failing, Rate, bool)>> {
    judge.runner.progress("checking the result");
    judge.timeout_ms = 0;
    let fresh = if judge.witness.is_some() { judge.refresh(trace)? } else { None };
    if fresh.is_none() {
        judge.witness = None;
    }
    let trace = tidy(fresh.as_ref().unwrap_or(trace))?;
    let Goal::Failure(target) = judge.goal.clone() else {
        return Ok(judge.judge(&trace, true)?.map(|failing| (failing, Rate { failed: 1, runs: 1 }, false)));
    };
    let replay = |strict| -> Result<Option<Failure>> {
        let settings = Settings { strict, contents: Contents::Differences.into(), ..Settings::default() };
        let replayed = verdict::replay(judge.runner, &trace, judge.device, &settings, &diff::Options::default())?;
        let failure = Failure::first(&replayed.comparison, &replayed.trace, target.symptom == Symptom::WrongResult);
        Ok(failure.filter(|failure| target.is(failure)))
    };
    let (mut failure, mut needs_strict) = (replay(false)?, false);
    if failure.is_none() && judge.strict && !judge.is_flaky {
        failure = replay(true)?;
        needs_strict = failure.is_some() && replay(false)?.is_none();
    }
    let mut rate = Rate { failed: failure.is_some().into(), runs: 1 };
    for pairs in [2, 8].into_iter().filter(|_| target.symptom.may_vary()) {
        if pairs == 2 || judge.is_flaky || rate.failed < rate.runs {
            rate = Rate { failed: rate.failed + judge.count_failures(&trace, pairs)?, runs: rate.runs + 2 * pairs };
        }
    }
    if failure.is_none() && rate.failed > 0 {
        let mut trials = (0..rate.runs).map(|_| replay(judge.strict));
        failure = trials.find_map(Result::transpose).transpose()?;
    }
    Ok(failure.map(|failure| (Failing { trace, failure: Some(failure) }, rate, needs_strict)))
}

struct Counting<'a> {
    runner: &'a dyn Runner,
    runs: AtomicU64,
}

impl Runner for Counting<'_> {
    fn devices(&self) -> &[Device] {
        self.runner.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        self.runs.fetch_add(1, Ordering::Relaxed);
        self.runner.run(trace, device, settings)
    }

    fn progress(&self, message: &str) {
        self.runner.progress(message);
    }

    fn is_interrupted(&self) -> bool {
        self.runner.is_interrupted()
    }
}
