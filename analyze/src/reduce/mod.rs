//! Smaller traces that fail in the same way.
//!
//! `begin` finds the failure and a witness: a device that gives the right results. Each step in
//! `calls`, `sources`, `launches`, `arguments`, `shrink`, `buffers` and `contents`
//! writes a candidate through `edit`; `search`
//! takes it if `judge` sees the same failure and `faults` no new one. A run costs up to a second, so
//! the steps that are likely to remove the most come first.

mod arguments;
mod begin;
mod buffers;
mod calls;
pub(crate) mod contents;
mod failure;
mod faults;
mod images;
mod judge;
mod launches;
mod locate;
mod search;
mod shrink;
pub(crate) mod sources;
pub(crate) mod substitute;
mod tail;
mod verify;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cltrace_proto::Kind;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Contents;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use crate::lab::cut::{cut_out, extract, find_launch, launch_alone};
pub use crate::lab::good;
pub use crate::trace::edit;
pub use crate::trace::ending::ran_to_end;
pub use crate::trace::results::{succeed, with_results};
pub use crate::trace::tidy::tidy;
pub use search::{Outcome, Step};
pub use substitute::substitute;
pub use verify::Rate;

use crate::lab::deadline::{Deadline, unless_late};
use crate::lab::runs;
use crate::{Error, Finding, Result, Runner};
use begin::Beginning;
use failure::Symptom;
use judge::{Failing, Goal, Judge};
use search::Search;

/// A trace that takes longer to run, or is larger, is not repeated until it is smaller.
const QUICK_BYTES: u64 = 16 << 20;
const QUICK_RUN: Duration = Duration::from_secs(4);
/// The part of the budget that is kept for checking the result, and the most.
const CHECK_SHARE: u32 = 8;
const MAX_CHECK: Duration = Duration::from_secs(15);
/// The part of the time left that the steps in the kernels leave to the later ones, and the most.
const REST_SHARE: u32 = 6;
const MAX_REST: Duration = Duration::from_secs(40);
/// About what it takes to finish a step in a kernel, and to check that the failure is still the same.
const LAST_STEP: Duration = Duration::from_secs(6);

/// Whether a trace is one to keep.
pub type Test<'a> = &'a (dyn Fn(&Trace) -> Result<bool> + Sync);

#[derive(Clone)]
pub struct Options {
    pub good: Option<good::Good>,
    /// No run goes on after this long. With zero there is no search, and no limit on checking the failure.
    pub budget: Duration,
    /// Run with replay's adaptations, rather than strictly.
    pub adapt: bool,
}

/// What the search leaves alone.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Scope {
    /// It drops whole functions, but nothing inside them.
    pub keeps_source: bool,
    /// It writes no value into a source that was computed from the program's data.
    pub(crate) hides_data: bool,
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
    /// The device here that gave its results, and the same if a replay there then found nothing.
    pub witness: Option<usize>,
    pub passes_on: Option<usize>,
    /// Whether the failure was sought with no adaptations, and whether it shows only so.
    pub strict: bool,
    pub needs_strict: bool,
    /// Of the final trace; not measured after Ctrl-C, nor of a long trace that there was no time to reduce.
    pub rate: Option<Rate>,
    pub runs: u64,
    pub stop: Stop,
    pub steps: Vec<Step>,
    pub remarks: Vec<String>,
    target: Option<failure::Target>,
    /// For a hang: a stall that is long enough to show it again.
    pub(crate) hang_ms: Option<u64>,
}

/// The smallest trace found that fails on `device` as `trace` does, or for which `test` holds.
pub fn reduce(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    test: Option<Test>,
) -> Result<Reduced> {
    reduce_within(runner, trace, device, options, test, Scope::default())
}

pub fn reduce_within(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    test: Option<Test>,
    scope: Scope,
) -> Result<Reduced> {
    if trace.header().contents() == Contents::None {
        return Err(Error::Cannot(
            "the trace was recorded with --contents none, so it cannot be run faithfully".into(),
        ));
    }
    let runs = AtomicU64::new(0);
    let started = Instant::now();
    let end = end_of(options.budget);
    let unbounded = &runs::counted(runner, &runs);
    let runner = &end.bound(unbounded);
    let mut remarks: Vec<_> = trace.shortfall().into_iter().collect();
    let doubt = |gap| format!("warning: the failure may come from what the trace lacks: {gap}");
    remarks.extend(trace.gaps().take(crate::check::MAX_GAPS).map(doubt));
    let beginning = match test {
        Some(test) => begin::with_test(runner, trace, device, options, test),
        None => begin::with_device(runner, trace, device, options, &mut remarks),
    };
    let too_short = || Error::Cannot("--budget was spent before the failure showed; give it more".into());
    let Beginning { judge, failing, run_time } = unless_late(runner, beginning)?.ok_or_else(too_short)?;

    // The last check of a hang waits as long as the first sight of it did.
    let for_check =
        (options.budget / CHECK_SHARE).min(MAX_CHECK) + if judge.hang_ms.is_some() { run_time } else { Duration::ZERO };
    let deadline = Deadline::after(options.budget.saturating_sub(started.elapsed() + for_check));
    let bounded = deadline.bound(unbounded);
    let mut search = Search::new(Judge { runner: &bounded, ..judge }, failing, deadline);
    let is_quick = run_time < QUICK_RUN && search.best.trace.size() < QUICK_BYTES;
    let stop = match unless_late(runner, take_steps(&mut search, is_quick, scope, deadline)) {
        Ok(Some(())) if !search.is_cut_short => Stop::Done,
        Ok(_) => Stop::Budget,
        Err(Error::Interrupted) => Stop::Interrupted,
        Err(error) => return Err(error),
    };
    remarks.append(&mut search.remarks);
    let Search { judge, best, earlier, steps, .. } = search;
    let judge = Judge { runner, ..judge };
    // The failure was seen in this very trace. Only a refusal may depend on how it is replayed.
    let is_refusal = matches!(judge.symptom(), Some(Symptom::Refusal(..)));
    let is_seen = stop == Stop::Budget && earlier.is_empty() && !is_quick && !is_refusal;
    let mut verified = None;
    if !is_seen {
        let verification = verify_latest(&judge, &best, &earlier, deadline);
        if !matches!(verification, Err(Error::Interrupted)) {
            verified = Some(verification?);
        }
    }
    let Judge { witness, strict, goal, hang_ms, .. } = judge;
    let passes_on = if verified.as_ref().is_some_and(|verified| verified.passes) { witness } else { None };
    if let (Some(witness), None, Some(_)) = (witness, passes_on, &verified) {
        let label = runner.devices()[witness].label();
        remarks.push(format!("the result does not always pass on {label} either; `cltrace explain` may say why"));
    }
    let Failing { trace: smallest, failure } = match &verified {
        Some(verified) => verified.failing.clone(),
        None if is_seen => best,
        None => Failing { trace: tidy(&best.trace)?, ..best },
    };
    Ok(Reduced {
        trace: crate::trace::edit::inherit_incomplete_mark(smallest, trace)?,
        finding: failure.map(|failure| failure.finding),
        witness,
        passes_on,
        strict,
        needs_strict: verified.as_ref().is_some_and(|verified| verified.needs_strict),
        rate: verified.as_ref().map(|verified| verified.rate),
        runs: runs.load(Ordering::Relaxed),
        stop: match verified {
            None if runner.is_interrupted() => Stop::Interrupted,
            None => Stop::Budget,
            Some(_) => stop,
        },
        steps,
        remarks,
        hang_ms,
        target: if let Goal::Failure(target) = goal { Some(target) } else { None },
    })
}

/// The best trace, or if it failed only by chance, the latest before it that fails again.
fn verify_latest(judge: &Judge, best: &Failing, earlier: &[Failing], deadline: Deadline) -> Result<verify::Verified> {
    for step in std::iter::once(best).chain(earlier.iter().rev()) {
        if let Some(verified) = verify::verify(judge, &step.trace, deadline)? {
            return Ok(verified);
        }
    }
    Err(Error::Cannot("the failure showed once, but not again when the trace was replayed".into()))
}

fn take_steps(search: &mut Search, is_quick: bool, scope: Scope, deadline: Deadline) -> Result<()> {
    let gauge = |search: &mut Search| -> Result<()> {
        if !search.judge.is_flaky && search.judge.symptom().is_some_and(Symptom::may_vary) && !search.is_late() {
            search.judge.is_flaky = search.judge.count_failures(&search.best.trace, 2)? < 4;
        }
        Ok(())
    };
    if is_quick {
        gauge(search)?;
    }
    calls::isolate(search)?;
    if !is_quick {
        gauge(search)?;
    }
    calls::replace_earlier_work(search)?;
    contents::clear_fresh_memory(search, Kind::Mem)?;
    calls::drop_calls(search)?;
    // Clearing an allocation takes a call, which the step before would drop again.
    contents::clear_fresh_memory(search, Kind::Allocation)?;
    sources::shrink(search)?;
    let mut part = launches::shrink(search)?;
    arguments::shrink(search)?;
    // Each of the many runs that a kernel takes would copy large buffers.
    let is_large = search.best.trace.size() > QUICK_BYTES;
    let mut sizes = if is_large { buffers::shrink(search, &part)? } else { FxHashMap::default() };
    let for_the_rest = (deadline.time_left() / REST_SHARE).min(MAX_REST);
    let has_changed = !scope.keeps_source && shrink::shrink(search, scope, deadline.earlier_by(for_the_rest))?;
    if has_changed {
        calls::drop_calls(search)?;
        let further = launches::shrink(search)?;
        if part == (0.0..1.0) {
            part = further;
        }
    }
    if has_changed || !is_large {
        for (id, size) in buffers::shrink(search, &part)? {
            sizes.entry(id).or_insert(size);
        }
    }
    contents::zero(search, &part, &sizes)?;
    // The time that those steps have left goes back to the kernels.
    if search.is_cut_short && deadline.time_left() > 2 * LAST_STEP {
        search.is_cut_short = false;
        shrink::shrink(search, scope, deadline.earlier_by(LAST_STEP))?;
    }
    Ok(())
}

/// When no run may go on any longer.
pub(crate) fn end_of(budget: Duration) -> Deadline {
    if budget.is_zero() { Deadline::NEVER } else { Deadline::after(budget) }
}
