//! The best trace so far, and the trial of a step from it.

use std::time::Instant;

use cltrace_proto::file::Trace;
use cltrace_proto::text;

use super::failure::Symptom;
use super::faults::{Checks, Faults};
use super::judge::{Failing, Goal, Judge};
use crate::lab::deadline::Deadline;
use crate::lab::runs;
use crate::{Error, Result};

/// Below this size of file, long searches for fewer bytes are not worth their runs.
const SMALL_FILE: u64 = 32_000;

/// Runs of a larger file are not made side by side.
const SMALL_ENOUGH_TO_SHARE: u64 = 64 << 20;
/// Earlier steps that are kept, in case the last one failed only by chance.
const REMEMBERED: usize = 4;

/// What a step may do besides making the trace smaller.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nothing: the results that the trace holds stay right.
    None,
    /// The results stay right, but the trace may no longer be valid.
    Validity,
    /// It computes something else, from memory that is as well defined as before.
    Results,
    /// It may leave memory undefined or send a kernel elsewhere.
    Behaviour,
    /// It takes code away.
    Source,
    /// It takes memory away.
    Bounds,
}

/// A step that was tried, and the best trace after it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Step {
    pub step: &'static str,
    pub outcome: Outcome,
    pub calls: u64,
    pub bytes: u64,
    pub milliseconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Taken,
    /// The step cannot be made, or would change nothing.
    Impossible,
    /// The failure went away or changed, or the good device failed too.
    FailureLost,
    NewFault,
}

/// A candidate that still fails, and its other faults if they were looked for.
type Survivor = (Failing, Option<Faults>);

pub struct Search<'a> {
    pub steps: Vec<Step>,
    pub judge: Judge<'a>,
    pub best: Failing,
    /// The steps before it, the latest last.
    pub earlier: Vec<Failing>,
    /// Wide enough to hold the accesses that went to the part of a buffer that is gone.
    pub guard_bytes: u32,
    /// For the user: the steps that could not be made, and why.
    pub remarks: Vec<String>,
    /// Some steps were left out to leave time for others.
    pub is_cut_short: bool,
    /// Of the source that is being shrunk.
    pub lines: Option<usize>,
    deadline: Deadline,
    faults: Option<Faults>,
}

impl<'a> Search<'a> {
    pub fn new(judge: Judge<'a>, best: Failing, deadline: Deadline) -> Self {
        Self {
            steps: Vec::new(),
            judge,
            best,
            earlier: Vec::new(),
            guard_bytes: 4096,
            remarks: Vec::new(),
            is_cut_short: false,
            lines: None,
            deadline,
            faults: None,
        }
    }

    pub fn trace(&self) -> Trace {
        self.best.trace.clone()
    }

    pub fn is_small(&self) -> bool {
        self.best.trace.size() <= SMALL_FILE
    }

    pub fn is_late(&self) -> bool {
        self.deadline.has_passed()
    }

    /// Takes the step that `make` makes from the best trace, if the failure stays and no fault is new.
    /// When time is up it fails as after Ctrl-C.
    pub fn attempt(
        &mut self,
        step: &'static str,
        effect: Effect,
        make: impl FnOnce(&Trace) -> Result<Trace>,
    ) -> Result<bool> {
        let start = self.begin(step)?;
        let is_possible = effect < Effect::Results || self.judge.can_change_results();
        let candidate = if is_possible { Some(make(&self.best.trace)) } else { None };
        let outcome = match candidate {
            None | Some(Err(Error::Cannot(_))) => Outcome::Impossible,
            Some(candidate) => self.weigh(self.try_out(&candidate?, effect)?, effect)?,
        };
        self.log(step, outcome, start);
        Ok(outcome == Outcome::Taken)
    }

    /// How many candidates the cores have room for at once. Each runs on two devices.
    pub fn width(&self) -> usize {
        const MAX_WIDTH: usize = 8;
        // Two copies of a user's command might share files.
        let is_alone = matches!(self.judge.goal, Goal::Test(_)) || self.best.trace.size() > SMALL_ENOUGH_TO_SHARE;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if is_alone { 1 } else { (cores / 2).clamp(1, MAX_WIDTH) }
    }

    /// Runs the candidates side by side, and takes the first that will do. Later ones that would do have no outcome.
    pub fn attempt_several(
        &mut self,
        step: &'static str,
        effect: Effect,
        candidates: &[Trace],
    ) -> Result<Vec<Option<Outcome>>> {
        let start = self.begin(step)?;
        let survivors = runs::each(candidates, |candidate| self.try_out(candidate, effect))?;
        let mut outcomes = Vec::new();
        for survivor in survivors {
            let is_outdone = survivor.is_some() && outcomes.contains(&Some(Outcome::Taken));
            let outcome = if is_outdone { None } else { Some(self.weigh(survivor, effect)?) };
            if let Some(outcome) = outcome {
                self.log(step, outcome, start);
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    /// Undoes the steps since this trace was the best.
    pub fn go_back(&mut self, failing: Failing) {
        self.best = failing;
        self.earlier.truncate(1);
        self.faults = None;
    }

    /// Those of the best trace.
    pub fn faults(&mut self, checks: Checks) -> Result<&Faults> {
        let will_do = |known: &Faults| {
            known.checks == checks
                || ((known.checks, checks) == (Checks::Usual, Checks::Patient) && known.are_kernels_checked())
        };
        let faults = match self.faults.take() {
            Some(known) if will_do(&known) => known,
            _ => self.faults_of(&self.best.trace, checks)?,
        };
        Ok(self.faults.insert(faults))
    }

    fn faults_of(&self, trace: &Trace, checks: Checks) -> Result<Faults> {
        Faults::of(&self.judge, trace, self.guard_bytes, checks)
    }

    /// A test command may be after a kernel's fault, and a compiler fails whatever the kernel would do.
    pub fn may_keep_faults(&self) -> bool {
        matches!(self.judge.goal, Goal::Test(_)) || self.judge.symptom().is_some_and(Symptom::is_in_compiler)
    }

    fn begin(&self, step: &str) -> Result<Instant> {
        if self.is_late() || self.judge.runner.is_interrupted() {
            return Err(Error::Interrupted);
        }
        let best = &self.best.trace;
        let calls = text::count(best.call_count(), "call");
        let lines = self.lines.map(|lines| format!(", {}", text::count(lines as u64, "line"))).unwrap_or_default();
        self.judge.runner.progress(&format!("{calls}, {}{lines}: {step}", text::size(best.size())));
        Ok(Instant::now())
    }

    fn log(&mut self, step: &'static str, outcome: Outcome, start: Instant) {
        let calls = self.best.trace.call_count();
        let bytes = self.best.trace.size();
        self.steps.push(Step { step, outcome, calls, bytes, milliseconds: start.elapsed().as_millis() as u64 });
    }

    /// `None` where the failure is lost.
    fn try_out(&self, candidate: &Trace, effect: Effect) -> Result<Option<Survivor>> {
        let are_right = effect == Effect::None || (effect == Effect::Validity && self.judge.witness.is_none());
        let Some(failing) = self.judge.judge(candidate, are_right)? else { return Ok(None) };
        let checks = if effect == Effect::Source { Checks::Strict } else { Checks::Usual };
        let faults = if effect >= Effect::Behaviour { Some(self.faults_of(&failing.trace, checks)?) } else { None };
        Ok(Some((failing, faults)))
    }

    fn weigh(&mut self, survivor: Option<Survivor>, effect: Effect) -> Result<Outcome> {
        let Some((failing, faults)) = survivor else { return Ok(Outcome::FailureLost) };
        if let Some(now) = &faults {
            let is_clean = now.is_empty() && (now.are_kernels_checked() || effect != Effect::Source);
            if !is_clean && !now.are_among(self.faults(now.checks)?, effect) {
                return Ok(Outcome::NewFault);
            }
            // What the strict checks have always found may hide a real fault of the same kind.
            let is_in_doubt =
                effect == Effect::Source && now.undefined_behaviour().is_some() && !self.may_keep_faults();
            if is_in_doubt && self.faults_of(&failing.trace, Checks::Patient)?.undefined_behaviour().is_some() {
                return Ok(Outcome::NewFault);
            }
        }
        // Ctrl-C also reaches what was running, and that is no failure of the trace.
        if self.judge.runner.is_interrupted() {
            return Err(Error::Interrupted);
        }
        self.faults = faults;
        self.earlier.push(std::mem::replace(&mut self.best, failing));
        if self.earlier.len() > REMEMBERED {
            // The oldest stays: it is the one least likely to owe its failure to luck.
            self.earlier.remove(1);
        }
        Ok(Outcome::Taken)
    }

    /// Bisects for the least of `steps`, which ascend, at which `attempt` succeeds.
    pub fn least<T: Copy>(
        &mut self,
        mut steps: &[T],
        mut attempt: impl FnMut(&mut Self, T) -> Result<bool>,
    ) -> Result<Option<T>> {
        let mut found = None;
        while !steps.is_empty() {
            let middle = steps.len() / 2;
            if attempt(self, steps[middle])? {
                found = Some(steps[middle]);
                steps = &steps[..middle];
            } else {
                steps = &steps[middle + 1..];
            }
        }
        Ok(found)
    }

    /// Drops as many of the items as can go, in runs that halve. `attempt` gets those that are to stay.
    pub fn minimise<T: Clone>(
        &mut self,
        mut items: Vec<T>,
        mut attempt: impl FnMut(&mut Self, &[T]) -> Result<bool>,
    ) -> Result<()> {
        let mut run = items.len();
        while run > 1 || (run == 1 && items.len() == 1) {
            run = run.div_ceil(2);
            // From the end, since a later item may be all that needs an earlier one.
            let mut end = items.len();
            while end > 0 {
                let start = end.saturating_sub(run);
                let rest = [&items[..start], &items[end..]].concat();
                if attempt(self, &rest)? {
                    items = rest;
                }
                end = start;
            }
            if run == 1 {
                break;
            }
        }
        Ok(())
    }

    /// Halves a range for as long as the file is large and one half will do.
    pub fn narrow(
        &mut self,
        mut range: std::ops::Range<u64>,
        least: u64,
        mut attempt: impl FnMut(&mut Self, std::ops::Range<u64>) -> Result<bool>,
    ) -> Result<std::ops::Range<u64>> {
        while range.end - range.start > least && !self.is_small() {
            let middle = range.start + ((range.end - range.start) / 2).next_multiple_of(least);
            if attempt(self, range.start..middle)? {
                range.end = middle;
            } else if attempt(self, middle..range.end)? {
                range.start = middle;
            } else {
                break;
            }
        }
        Ok(range)
    }
}

/// `least`, twice that and so on, below `limit`.
pub fn doublings(least: u64, limit: u64) -> Vec<u64> {
    std::iter::successors(Some(least), |step| step.checked_mul(2)).take_while(|&step| step < limit).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use cltrace_proto::Call;
    use cltrace_proto::cl::CL_OUT_OF_RESOURCES;

    use super::super::failure::Target;
    use super::*;
    use crate::lab::scripted::{self, LAUNCH, READ, Scripted};
    use crate::trace::edit;

    /// Device 0 refuses every launch. `witness` is what device 1 does with one.
    fn runner(witness: fn(&mut Call)) -> Scripted {
        Scripted::new(&["failing", "witness"], move |trace, device, _| {
            scripted::replay(trace, |call| match device {
                _ if !call.api().is_launch() => {}
                0 => call.status = Some(CL_OUT_OF_RESOURCES),
                _ => witness(call),
            })
        })
    }

    fn search(runner: &Scripted, deadline: Deadline) -> Search<'_> {
        let symptom = Symptom::Refusal(Some(cltrace_proto::Api::clEnqueueNDRangeKernel), CL_OUT_OF_RESOURCES, None);
        let goal = Goal::Failure(Target { symptom, kernel: Some("k".into()), seen_after: None });
        let judge = Judge {
            runner,
            device: 0,
            witness: Some(1),
            strict: true,
            timeout_ms: 0,
            hang_ms: None,
            goal,
            is_flaky: false,
        };
        Search::new(judge, Failing { trace: scripted::program(), failure: None }, deadline)
    }

    fn drop_call(search: &mut Search, number: u64) -> Result<bool> {
        search.attempt("dropping calls", Effect::Results, |trace| {
            edit::rewrite(trace, |call| if call.number == number { None } else { Some(call.clone()) })
        })
    }

    #[test]
    fn a_step_is_taken_only_if_the_failure_stays() {
        let runner = runner(|_| {});
        let mut search = search(&runner, Deadline::NEVER);
        assert!(drop_call(&mut search, READ).unwrap());
        assert!(!drop_call(&mut search, LAUNCH).unwrap());
        assert_eq!(search.best.trace.call_count(), scripted::program().call_count() - 1);
        assert_eq!(search.steps[1].outcome, Outcome::FailureLost);
    }

    #[test]
    fn a_witness_that_skips_the_launch_vouches_for_nothing() {
        let runner = runner(|call| call.facts_mut().unreplayable = "it cannot be replayed".into());
        assert!(!drop_call(&mut search(&runner, Deadline::NEVER), READ).unwrap());
    }

    #[test]
    fn no_run_is_made_after_the_deadline() {
        let runner = runner(|_| {});
        let attempt = drop_call(&mut search(&runner, Deadline::after(Duration::ZERO)), READ);
        assert!(matches!(attempt, Err(Error::Interrupted)));
        assert!(runner.runs().is_empty());
    }

    #[test]
    fn the_least_size_and_the_needed_items_are_found() {
        let runner = runner(|_| {});
        let mut search = search(&runner, Deadline::NEVER);
        assert_eq!(search.least(&doublings(1, 1000), |_, size| Ok(size >= 20)).unwrap(), Some(32));

        let mut kept = Vec::new();
        let attempt = |_: &mut Search, rest: &[u32]| {
            let still_fails = rest.contains(&3) && rest.contains(&11);
            if still_fails {
                kept = rest.to_vec();
            }
            Ok(still_fails)
        };
        search.minimise((0..16).collect(), attempt).unwrap();
        assert_eq!(kept, [3, 11]);
    }
}
