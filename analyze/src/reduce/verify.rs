//! The last check: replays the result as it will be written, and as a user would.

use std::time::{Duration, Instant};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use serde::Serialize;

use super::failure::{Failure, Symptom, Target};
use super::judge::{Failing, Goal, Judge};
use crate::lab::deadline::Deadline;
use crate::trace::tidy::tidy;
use crate::{Result, diff, verdict};

/// Past the deadline, the rate is measured only of a trace that runs in less than this.
const SHORT_RUN: Duration = Duration::from_secs(1);

/// How many of some runs failed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    pub failed: u32,
    pub runs: u32,
}

pub struct Verified {
    pub failing: Failing,
    pub rate: Rate,
    /// A replay with adaptations does not fail.
    pub needs_strict: bool,
    /// A replay on the witness found nothing.
    pub passes: bool,
}

/// `None` where the trace does not fail again.
pub fn verify(judge: &Judge, trace: &Trace, deadline: Deadline) -> Result<Option<Verified>> {
    judge.runner.progress(match judge.hang_ms {
        Some(_) => "checking that the result hangs for the whole of --timeout",
        None => "checking the result",
    });
    // The search gave up on a hang early, and so may have taken a slow kernel for one.
    let judge = &Judge { hang_ms: judge.hang_ms.map(|_| 0), ..judge.clone() };
    let fresh = if judge.witness.is_some() { judge.refresh(trace)? } else { None };
    // Where the witness's results vary too, only those that the search saw may show the failure.
    for trace in fresh.iter().chain([trace]) {
        let trace = tidy(trace)?;
        let verified = match &judge.goal {
            Goal::Failure(target) => measure(judge, target, trace, deadline)?,
            Goal::Test(_) => judge.judge(&trace, true)?.map(|failing| (failing, Rate { failed: 1, runs: 1 }, false)),
        };
        if let Some((failing, rate, needs_strict)) = verified {
            let on_witness = judge.witness.map(|witness| replay(judge, &failing.trace, witness, judge.strict));
            let passes = on_witness.transpose()?.is_some_and(|replayed| replayed.comparison.differences.is_empty());
            return Ok(Some(Verified { failing, rate, needs_strict, passes }));
        }
    }
    Ok(None)
}

fn replay(judge: &Judge, trace: &Trace, device: usize, strict: bool) -> Result<verdict::Replayed> {
    let settings = Settings { strict, ..judge.settings_on(device, Contents::Differences) };
    verdict::replay(judge.runner, trace, device, &settings, &diff::Options::default())
}

/// The failure, its rate, and whether it takes a strict run.
fn measure(judge: &Judge, target: &Target, trace: Trace, deadline: Deadline) -> Result<Option<(Failing, Rate, bool)>> {
    let trial = |strict| -> Result<Option<Failure>> {
        let replayed = replay(judge, &trace, judge.device, strict)?;
        let failure = Failure::first(&replayed.comparison, &replayed.trace, target.symptom == Symptom::WrongResult);
        Ok(failure.filter(|failure| target.is(failure)))
    };
    let start = Instant::now();
    let mut failure = trial(false)?;
    let mut needs_strict = false;
    let is_short = start.elapsed() < SHORT_RUN;
    if failure.is_none() && judge.strict && !judge.is_flaky {
        failure = trial(true)?;
        needs_strict = failure.is_some() && trial(false)?.is_none();
    }
    let mut rate = Rate { failed: failure.is_some().into(), runs: 1 };
    for pairs in [2, 8] {
        let is_wanted = target.symptom.may_vary() && (pairs == 2 || judge.is_flaky || rate.failed < rate.runs);
        if is_wanted && (is_short || rate.failed == 0 || !deadline.has_passed()) {
            rate = Rate { failed: rate.failed + judge.count_failures(&trace, pairs)?, runs: rate.runs + 2 * pairs };
        }
    }
    if failure.is_none() && rate.failed > 0 {
        failure = (0..rate.runs).map(|_| trial(judge.strict)).find_map(Result::transpose).transpose()?;
    }
    Ok(failure.map(|failure| (Failing { trace, failure: Some(failure) }, rate, needs_strict)))
}
