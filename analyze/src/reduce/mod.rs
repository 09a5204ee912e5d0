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
mod failure;
mod faults;
mod images;
mod judge;
mod launches;
mod locate;
mod search;
pub(crate) mod sources;
pub(crate) mod substitute;
mod tail;
mod verify;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cltrace_proto::Kind;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Contents;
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

/// Whether a trace is one to keep.
pub type Test<'a> = &'a (dyn Fn(&Trace) -> Result<bool> + Sync);

#[derive(Clone)]
pub struct Options {
    pub good: Option<good::Good>,
    /// The search is stopped after this long. The first wait for a hang does not count.
    pub budget: Duration,
    /// Run with replay's adaptations, rather than strictly.
    pub adapt: bool,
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
    if trace.header().contents() == Contents::None {
        return Err(Error::Cannot(
            "the trace was recorded with --contents none, so it cannot be run faithfully".into(),
        ));
    }
    let runs = AtomicU64::new(0);
    let mut deadline = Deadline::after(options.budget);
    let runner = &runs::counted(runner, &runs);
    let mut remarks: Vec<_> = trace.shortfall().into_iter().collect();
    let Beginning { judge, failing, run_time } = match test {
        Some(test) => begin::with_test(runner, trace, device, options, test)?,
        None => begin::with_device(runner, trace, device, options, &mut remarks)?,
    };
    if judge.hang_ms.is_some() {
        // The default timeout alone would use up the default budget.
        deadline = deadline.later_by(run_time);
    }
    let bounded = deadline.bound(runner);
    let mut search = Search::new(Judge { runner: &bounded, ..judge }, failing, deadline);
    let is_quick = run_time < QUICK_RUN && search.best.trace.size() < QUICK_BYTES;
    let stop = match unless_late(runner, take_steps(&mut search, is_quick)) {
        Ok(Some(())) => Stop::Done,
        Ok(None) => Stop::Budget,
        Err(Error::Interrupted) => Stop::Interrupted,
        Err(error) => return Err(error),
    };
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
    let Failing { trace, failure } = match &verified {
        Some(verified) => verified.failing.clone(),
        None if is_seen => best,
        None => Failing { trace: tidy(&best.trace)?, ..best },
    };
    Ok(Reduced {
        trace,
        finding: failure.map(|failure| failure.finding),
        witness,
        passes_on,
        strict,
        needs_strict: verified.as_ref().is_some_and(|verified| verified.needs_strict),
        rate: verified.as_ref().map(|verified| verified.rate),
        runs: runs.load(Ordering::Relaxed),
        stop: if verified.is_none() && !is_seen { Stop::Interrupted } else { stop },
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

fn take_steps(search: &mut Search, is_quick: bool) -> Result<()> {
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
    let part = launches::shrink(search)?;
    let sizes = buffers::shrink(search, &part)?;
    contents::zero(search, &part, &sizes)
}
