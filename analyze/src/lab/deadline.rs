//! The end of a time budget, and runs that keep to it.

use std::time::{Duration, Instant};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

use super::runs::Through;
use crate::trace::ending::ran_to_end;
use crate::{Error, Result, Runner};

/// `None` inside is a time too far off for the clock.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(time: Duration) -> Self {
        Self(Instant::now().checked_add(time))
    }

    pub fn earlier_by(self, time: Duration) -> Self {
        Self(self.0.map(|deadline| deadline.checked_sub(time).unwrap_or_else(Instant::now)))
    }

    pub fn time_left(self) -> Duration {
        self.0.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// A runner whose runs are stopped at the deadline. They then fail as after Ctrl-C; see [`unless_late`].
    pub fn bound(self, runner: &dyn Runner) -> impl Runner + '_ {
        Through(runner, move |trace: &Trace, device, settings: &Settings| {
            let Some(deadline) = self.0 else { return runner.run(trace, device, settings) };
            if self.has_passed() {
                return Err(Error::Interrupted);
            }
            let left = milliseconds(deadline.saturating_duration_since(Instant::now()));
            let limit_ms = if settings.limit_ms == 0 { left } else { settings.limit_ms.min(left) };
            let replay = runner.run(trace, device, &Settings { limit_ms, ..settings.clone() })?;
            // A run that the deadline cut short says nothing about the driver.
            if self.has_passed() && !ran_to_end(&replay) { Err(Error::Interrupted) } else { Ok(replay) }
        })
    }
}

/// The result of some work, or `None` where a deadline ended it. Ctrl-C stays an error.
pub fn unless_late<T>(runner: &dyn Runner, result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::Interrupted) if !runner.is_interrupted() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Rounded up, since in a replay's settings 0 stands for the default.
pub fn milliseconds(time: Duration) -> u64 {
    u64::try_from(time.as_millis() + 1).unwrap_or(u64::MAX)
}
