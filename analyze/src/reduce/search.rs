//! The best trace so far, and the trial of a step from it.

use std::time::Instant;

use cltrace_proto::file::Trace;
use cltrace_proto::text;

use super::faults::Faults;
use super::judge::{Failing, Judge};
use crate::{Error, Result};

/// Below this size of file, long searches for fewer bytes are not worth their runs.
const SMALL_FILE: u64 = 32_000;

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
    /// It takes memory away.
    Bounds,
}

pub struct Search<'a> {
    pub judge: Judge<'a>,
    pub best: Failing,
    /// The steps before it, the latest last.
    pub earlier: Vec<Failing>,
    /// Wide enough to hold the accesses that went to the part of a buffer that is gone.
    pub guard_bytes: u32,
    deadline: Option<Instant>,
    faults: Option<Faults>,
}

impl<'a> Search<'a> {
    pub fn new(judge: Judge<'a>, best: Failing, deadline: Option<Instant>) -> Self {
        Self { judge, best, earlier: Vec::new(), guard_bytes: 4096, deadline, faults: None }
    }

    pub fn trace(&self) -> Trace {
        self.best.trace.clone()
    }

    pub fn is_small(&self) -> bool {
        self.best.trace.size() <= SMALL_FILE
    }

    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Takes the step that `make` makes from the best trace, if the failure stays and no fault is new.
    /// When time is up it fails as after Ctrl-C.
    pub fn attempt(&mut self, what: &str, effect: Effect, make: impl FnOnce(&Trace) -> Result<Trace>) -> Result<bool> {
        let (judge, best) = (&self.judge, &self.best.trace);
        if self.is_late() || judge.runner.is_interrupted() {
            return Err(Error::Interrupted);
        }
        if effect >= Effect::Results && !judge.can_change_results() {
            return Ok(false);
        }
        judge.runner.progress(&format!("{}, {}: {what}", text::count(best.call_count(), "call"), text::size(best.size())));
        let candidate = match make(best) {
            Err(Error::Cannot(_)) => return Ok(false),
            made => made?,
        };
        let are_right = effect == Effect::None || (effect == Effect::Validity && judge.witness.is_none());
        let Some(failing) = judge.judge(&candidate, are_right)? else { return Ok(false) };
        let mut faults = None;
        if effect >= Effect::Behaviour {
            let now = Faults::of(judge, &failing.trace, self.guard_bytes, true)?;
            if !now.is_empty() {
                let before = match self.faults.take() {
                    Some(known) => known,
                    None => Faults::of(judge, best, self.guard_bytes, true)?,
                };
                if !now.are_among(self.faults.insert(before), effect == Effect::Bounds) {
                    return Ok(false);
                }
            }
            faults = Some(now);
        }
        self.faults = faults;
        self.earlier.push(std::mem::replace(&mut self.best, failing));
        if self.earlier.len() > REMEMBERED {
            // The oldest stays: it is the one least likely to owe its failure to luck.
            self.earlier.remove(1);
        }
        Ok(true)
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
                (found, steps) = (Some(steps[middle]), &steps[..middle]);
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
