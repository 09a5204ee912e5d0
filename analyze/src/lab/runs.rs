//! Runners that count the runs of another, or bound their time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::schema::ending::How;

use crate::{Error, Result, Runner};

/// A runner whose runs go through a closure.
struct Through<'a, F>(&'a dyn Runner, F);

impl<F: Fn(&Trace, usize, &Settings) -> Result<Trace> + Sync> Runner for Through<'_, F> {
    fn devices(&self) -> &[Device] {
        self.0.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        self.1(trace, device, settings)
    }

    fn progress(&self, message: &str) {
        self.0.progress(message);
    }

    fn is_interrupted(&self) -> bool {
        self.0.is_interrupted()
    }
}

fn ended(replay: &Trace, how: How) -> bool {
    replay.ending().is_some_and(|ending| ending.how() == how)
}

pub fn counted<'a>(runner: &'a dyn Runner, runs: &'a AtomicU64) -> impl Runner + 'a {
    Through(runner, move |trace: &Trace, device, settings: &Settings| {
        runs.fetch_add(1, Ordering::Relaxed);
        runner.run(trace, device, settings)
    })
}

/// A time that may be too far off for the clock.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(time: Duration) -> Self {
        Self(Some(Instant::now())).later_by(time)
    }

    pub fn later_by(self, time: Duration) -> Self {
        Self(self.0.and_then(|deadline| deadline.checked_add(time)))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Its runs are stopped at the deadline, and then fail as after Ctrl-C.
    pub fn bound(self, runner: &dyn Runner) -> impl Runner + '_ {
        Through(runner, move |trace: &Trace, device, settings: &Settings| {
            let Some(deadline) = self.0 else { return runner.run(trace, device, settings) };
            let left = deadline.checked_duration_since(Instant::now()).ok_or(Error::Interrupted)?;
            let left = u64::try_from(left.as_millis() + 1).unwrap_or(u64::MAX);
            let limit_ms = if settings.limit_ms == 0 { left } else { settings.limit_ms.min(left) };
            let replay = runner.run(trace, device, &Settings { limit_ms, ..settings.clone() })?;
            if self.has_passed() && ended(&replay, How::Stopped) { Err(Error::Interrupted) } else { Ok(replay) }
        })
    }
}

/// How long a call of the trace must stall to show a hang again that took `full_ms` to prove.
pub fn hang_ms(trace: &Trace, full_ms: u64) -> u64 {
    let returned = trace.calls().filter(|call| !call.in_flight());
    let longest = returned.map(|call| call.duration / 1_000_000).max().unwrap_or(0);
    longest.saturating_mul(5).max(5000).min(full_ms)
}

/// Waits the full timeout for one hang, and keeps that in `full_ms`. Later runs wait only [`hang_ms`].
pub fn waiting_once<'a>(runner: &'a dyn Runner, full_ms: &'a OnceLock<u64>) -> impl Runner + 'a {
    Through(runner, move |trace: &Trace, device, settings: &Settings| {
        let timeout_ms = full_ms.get().map_or(settings.timeout_ms, |&full_ms| hang_ms(trace, full_ms));
        let replay = runner.run(trace, device, &Settings { timeout_ms, ..settings.clone() })?;
        if let Some(ending) = replay.ending().filter(|_| ended(&replay, How::Hung)) {
            full_ms.get_or_init(|| ending.code as u64);
        }
        Ok(replay)
    })
}
