//! Runs experiments within a time budget, and keeps the record of what was tried.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::schema::ending::How;
use cltrace_proto::{Api, Device};
use serde::Serialize;

use crate::{Error, Result, Runner};

#[derive(Clone, Debug, Serialize)]
pub struct Tried {
    pub experiment: String,
    /// The driver that it ran on; empty where that was several, or none.
    pub device: String,
    pub outcome: String,
    /// When it began, from the start of this device's budget.
    pub began_seconds: f64,
}

/// A runner whose runs fail as interrupted once the budget is spent.
pub struct Lab<'a> {
    runner: &'a dyn Runner,
    budget: Duration,
    started: Instant,
    /// How long one call may take before it counts as a hang.
    patience: Duration,
    notebook: Mutex<Notebook>,
}

#[derive(Default)]
struct Notebook {
    tried: Vec<Tried>,
    runs: Vec<(usize, Settings, Trace)>,
}

impl<'a> Lab<'a> {
    pub fn new(runner: &'a dyn Runner, trace: &Trace, budget: Duration, patience: Option<Duration>) -> Self {
        let recorded = Duration::from_nanos(trace.summary().duration);
        let patience = patience.unwrap_or((budget / 4).max(recorded.saturating_mul(4)));
        Self { runner, budget, started: Instant::now(), patience, notebook: Mutex::default() }
    }

    fn notebook(&self) -> MutexGuard<'_, Notebook> {
        self.notebook.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_time_for_hangs(&self, count: u32) -> bool {
        self.time_left() > self.patience.saturating_mul(count)
    }

    /// Whether experiments that rarely find anything are worth starting.
    pub fn has_time_to_spare(&self) -> bool {
        self.time_left() > self.budget / 2
    }

    pub fn time_left(&self) -> Duration {
        self.budget.saturating_sub(self.started.elapsed())
    }

    /// The driver's name, which is shorter than the device's, unless several devices here share it.
    pub fn name(&self, device: usize) -> String {
        let device = &self.devices()[device];
        match self.devices().iter().filter(|other| other.driver == device.driver).count() {
            1 => cltrace_proto::text::line(device.driver.as_bytes()),
            _ => device.label(),
        }
    }

    /// `intel, pocl and rusticl`.
    pub fn names(&self, devices: &[usize]) -> String {
        super::words::list(devices.iter().map(|&device| self.name(device)).collect())
    }

    /// Notes an experiment. It stays unfinished until [`Self::end`].
    pub fn begin(&self, experiment: impl Into<String>, devices: &[usize]) {
        let experiment = experiment.into();
        let device = self.names(devices);
        self.runner.progress(&if device.is_empty() { experiment.clone() } else { format!("{device}: {experiment}") });
        let began_seconds = self.started.elapsed().as_millis() as f64 / 1000.0;
        self.notebook().tried.push(Tried { experiment, device, outcome: "not finished".into(), began_seconds });
    }

    pub fn end(&self, outcome: impl Into<String>) {
        if let Some(last) = self.notebook().tried.last_mut() {
            last.outcome = outcome.into();
        }
    }

    /// A run of the trace under study, which experiments with the same settings share.
    pub fn shared_run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        if let Some((.., replay)) = self.notebook().runs.iter().find(|run| run.0 == device && run.1 == *settings) {
            return Ok(replay.clone());
        }
        let replay = self.run(trace, device, settings)?;
        self.notebook().runs.push((device, settings.clone(), replay.clone()));
        Ok(replay)
    }

    pub fn into_tried(self) -> Vec<Tried> {
        std::mem::take(&mut self.notebook().tried)
    }
}

impl Runner for Lab<'_> {
    fn devices(&self) -> &[Device] {
        self.runner.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        let left = self.time_left();
        if left.is_zero() {
            return Err(Error::Interrupted);
        }
        let patience =
            if settings.timeout_ms == 0 { self.patience } else { Duration::from_millis(settings.timeout_ms) };
        let limit = if settings.limit_ms == 0 { left } else { Duration::from_millis(settings.limit_ms).min(left) };
        let [timeout_ms, limit_ms] = [patience, limit].map(|time| time.as_millis() as u64 + 1);
        let run = |timeout_ms, limit_ms| {
            self.runner.run(trace, device, &Settings { timeout_ms, limit_ms, ..settings.clone() })
        };
        let mut replay = run(timeout_ms, limit_ms)?;
        // Another compiler may take many times as long as the recorded one, so it gets all the time there is.
        let is_hung = replay.ending().is_some_and(|ending| ending.how() == How::Hung);
        if is_hung
            && settings.limit_ms == 0
            && replay.summary().in_flight.iter().any(|call| Api::from_id(call.function).is_build())
        {
            let left = self.time_left().as_millis() as u64 + 1;
            replay = run(left, left)?;
        }
        // A run that the budget cut short says nothing about the driver.
        if self.time_left().is_zero() && !super::results::ran_to_end(&replay) {
            Err(Error::Interrupted)
        } else {
            Ok(replay)
        }
    }

    fn progress(&self, message: &str) {
        self.runner.progress(message);
    }

    fn is_interrupted(&self) -> bool {
        self.runner.is_interrupted()
    }
}
