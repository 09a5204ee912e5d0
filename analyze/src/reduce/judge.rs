//! Decides by running whether a candidate still fails, and gives it the right results.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};

use super::Test;
use super::failure::{Failure, Symptom, Target};
use crate::lab::outcome::passes;
use crate::lab::runs::both;
use crate::trace::fresh;
use crate::trace::results::{with_results, without_results};
use crate::{Result, Runner, diff, verdict};

/// How often a failure that comes and goes is tried, and how often it must show.
const FLAKY_TRIES: u32 = 8;
const FLAKY_FAILURES: u32 = 2;

#[derive(Clone)]
pub enum Goal<'a> {
    Failure(Target),
    Test(Test<'a>),
}

#[derive(Clone)]
pub struct Judge<'a> {
    pub runner: &'a dyn Runner,
    pub device: usize,
    /// A device here that gives the right results.
    pub witness: Option<usize>,
    pub strict: bool,
    /// 0 is the machine's own limit.
    pub timeout_ms: u64,
    /// For a hang: the timeout on the failing device. Each step that keeps the hang costs this long.
    pub hang_ms: Option<u64>,
    pub goal: Goal<'a>,
    pub is_flaky: bool,
}

/// A trace that fails. Under a test command, nothing is known of how.
#[derive(Clone)]
pub struct Failing {
    pub trace: Trace,
    pub failure: Option<Failure>,
}

impl Judge<'_> {
    pub fn settings(&self) -> Settings {
        Settings { strict: self.strict, timeout_ms: self.timeout_ms, ..Settings::default() }
    }

    /// The settings for a device that may be the failing one.
    pub fn settings_on(&self, device: usize, contents: Contents) -> Settings {
        let hang_ms = if device == self.device { self.hang_ms } else { None };
        let timeout_ms = hang_ms.unwrap_or(self.timeout_ms);
        let contents = contents.into();
        // Waiting after each command, one run both shows a hang and names its kernel.
        Settings { timeout_ms, contents, synchronous: hang_ms.is_some() && self.is_placed(), ..self.settings() }
    }

    /// Whether the failure has been seen in a run that waited after each command.
    fn is_placed(&self) -> bool {
        matches!(&self.goal, Goal::Failure(target) if target.kernel.is_some())
    }

    pub fn symptom(&self) -> Option<&Symptom> {
        if let Goal::Failure(target) = &self.goal { Some(&target.symptom) } else { None }
    }

    /// Whether a step may change what the trace computes. A wrong result needs a right one beside it.
    pub fn can_change_results(&self) -> bool {
        self.witness.is_some() || self.symptom() != Some(&Symptom::WrongResult)
    }

    /// The device that makes the data which replaces earlier work.
    pub fn data_source(&self) -> usize {
        self.witness.unwrap_or(self.device)
    }

    /// The candidate with the witness's results, or with none. `None` where it fails on the witness.
    pub fn refresh(&self, candidate: &Trace) -> Result<Option<Trace>> {
        let Some(witness) = self.witness else { return without_results(candidate).map(Some) };
        // Bytes that nothing writes would be whatever the process held, which must not get into a report.
        let fill = if fresh::used_before_filled(candidate)?.is_empty() { None } else { Some(0) };
        let replay = self.runner.run(candidate, witness, &Settings { fill, ..self.settings() })?;
        if !passes(candidate, &replay) {
            return Ok(None);
        }
        with_results(candidate, &replay).map(Some)
    }

    /// The candidate, if it still fails. Unless its results `are_right`, it gets new ones first.
    pub fn judge(&self, candidate: &Trace, are_right: bool) -> Result<Option<Failing>> {
        let refresh = || if are_right { Ok(Some(candidate.clone())) } else { self.refresh(candidate) };
        let (trace, mut replay) = match &self.goal {
            Goal::Failure(target) if !target.is_possible_in(candidate)? => return Ok(None),
            Goal::Failure(_) => {
                let contents = if are_right { Contents::Differences } else { Contents::All };
                let settings = self.settings_on(self.device, contents);
                both(refresh, || self.runner.run(candidate, self.device, &settings).map(Some))?
            }
            Goal::Test(_) => (refresh()?, None),
        };
        let Some(trace) = trace else { return Ok(None) };
        let (tries, mut needed) = if self.is_flaky { (FLAKY_TRIES, FLAKY_FAILURES) } else { (1, 1) };
        for left in (1..=tries).rev() {
            if left < needed {
                break;
            }
            let failing = self.fails(&trace, replay.take())?;
            needed -= u32::from(failing.is_some());
            if needed == 0 {
                return Ok(failing);
            }
        }
        Ok(None)
    }

    /// One trial of a trace whose results are right, by a run that may have been made already.
    pub fn fails(&self, trace: &Trace, replay: Option<Trace>) -> Result<Option<Failing>> {
        let target = match &self.goal {
            Goal::Failure(target) => target,
            Goal::Test(holds) if holds(trace)? => return Ok(Some(Failing { trace: trace.clone(), failure: None })),
            Goal::Test(_) => return Ok(None),
        };
        let settings = self.settings_on(self.device, Contents::Differences);
        let replay = replay.map_or_else(|| self.runner.run(trace, self.device, &settings), Ok)?;
        let options = diff::Options::default();
        let is_result = target.symptom == Symptom::WrongResult;
        let mut failure = Failure::first(&diff::diff(trace, &replay, &options)?, &replay, is_result);
        // Bytes that nothing wrote differ too. Only further runs can tell those from a wrong result.
        if is_result && failure.is_some() && !fresh::used_before_filled(trace)?.is_empty() {
            let replayed = verdict::replay(self.runner, trace, self.device, &settings, &options)?;
            failure = Failure::first(&replayed.comparison, &replayed.trace, true);
        }
        let failure = failure.filter(|failure| target.is(failure));
        Ok(failure.map(|failure| Failing { trace: trace.clone(), failure: Some(failure) }))
    }

    /// How many of `pairs` times two trials fail.
    pub fn count_failures(&self, trace: &Trace, pairs: u32) -> Result<u32> {
        let trial = || Ok(u32::from(self.fails(trace, None)?.is_some()));
        let pair = |_| match self.goal {
            Goal::Failure(_) => both(trial, trial).map(|(first, second)| first + second),
            // Two copies of a user's command might share files.
            Goal::Test(_) => Ok(trial()? + trial()?),
        };
        (0..pairs).map(pair).sum()
    }
}
