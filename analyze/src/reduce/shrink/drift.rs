//! Keeps a wrong result from turning into a difference that the specification allows.
//!
//! Cuts may leave a kernel whose results differ by rounding alone, or by the width of a sub-group. That still tells the
//! devices apart, but is no fault of either. Following a result takes several builds, so it is not done at every step.

use cltrace_proto::Param;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use crate::reduce::failure::Symptom;
use crate::reduce::search::Search;
use crate::source::words::mentions;
use crate::{Result, follow};

const STEPS_BETWEEN_CHECKS: u32 = 8;

/// `T` is what the search can go back to.
pub struct Drift<T> {
    /// The trace before any cut. It is `None` where no drift is possible, or none would matter.
    original: Option<Trace>,
    checked: T,
    unchecked_steps: u32,
    /// After one drift, every step is checked.
    has_drifted: bool,
}

impl<T: Clone> Drift<T> {
    pub fn new(search: &Search, source: &str, start: T) -> Self {
        let trace = &search.best.trace;
        let launches: Vec<_> = trace.calls().filter(|call| call.api().is_launch()).take(2).collect();
        let may_drift = match &launches[..] {
            [only] => only.get(Param::local_size).is_null() || mentions(source, leaves_freedom),
            _ => false,
        };
        let matters = may_drift && search.judge.symptom() == Some(&Symptom::WrongResult);
        Self {
            original: if matters { Some(trace.clone()) } else { None },
            checked: start,
            unchecked_steps: 0,
            has_drifted: false,
        }
    }

    pub fn add_step(&mut self) {
        self.unchecked_steps += u32::from(self.original.is_some());
    }

    pub fn is_due(&self) -> bool {
        self.unchecked_steps >= if self.has_drifted { 1 } else { STEPS_BETWEEN_CHECKS }
    }

    /// The latest state that is known to be good, if steps have been taken since.
    pub fn last_checked(&self) -> Option<&T> {
        if self.unchecked_steps > 0 { Some(&self.checked) } else { None }
    }

    /// Returns the state to go back to, if the search's best trace has drifted.
    pub fn check(&mut self, search: &Search, now: T) -> Result<Option<T>> {
        let (Some(original), 1..) = (&self.original, self.unchecked_steps) else { return Ok(None) };
        let mut has_drifted = is_allowed(search, &search.best.trace)?;
        if has_drifted && !self.has_drifted && is_allowed(search, original)? {
            self.original = None;
            has_drifted = false;
        }
        self.unchecked_steps = 0;
        self.has_drifted |= has_drifted;
        if has_drifted {
            return Ok(Some(self.checked.clone()));
        }
        self.checked = now;
        Ok(None)
    }
}

fn leaves_freedom(word: &str) -> bool {
    let is_about_floats = ["float", "double", "half", "read_image"].iter().any(|part| word.contains(part));
    let is_float = word.starts_with(|first: char| first.is_ascii_digit()) && word.contains('.');
    is_about_floats || is_float || (word.starts_with("get_") && word.contains("sub_group"))
}

fn is_allowed(search: &Search, trace: &Trace) -> Result<bool> {
    let judge = &search.judge;
    judge.runner.progress("checking that the difference is still the same one");
    let devices = [judge.data_source(), judge.device].map(|index| follow::Device {
        index,
        name: String::new(),
        settings: Settings { fill: Some(0), timeout_ms: 4 * judge.timeout_ms, ..Settings::default() },
    });
    Ok(follow::follow(judge.runner, trace, devices)?.allowed == Some(true))
}
