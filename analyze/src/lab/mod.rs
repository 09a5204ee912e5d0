//! Everything that runs a trace for an analysis.
//!
//! [`Lab`] runs one trace again and again within a budget. The other modules take any [`Runner`].

pub mod changes;
pub mod compiler;
pub mod coverage;
pub mod cut;
pub mod deadline;
pub mod good;
pub mod locate;
pub mod oclgrind;
pub mod outcome;
pub mod patience;
pub mod probes;
pub mod runner;
pub mod runs;
#[cfg(test)]
pub mod scripted;
pub mod simulator;
pub mod unwritten;
pub mod verdict;
pub mod vote;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::{Api, Device, text};
use serde::Serialize;

use crate::source::words;
use crate::trace::ending::{Fatal, fatal};
use crate::trace::outline::{Launch, Outline};
use crate::trace::unroll;
use crate::{Error, Finding, Result, Runner, check};
use deadline::Deadline;

/// Fills memory in experiments. As a float it is large but finite, so that it survives sums, minima and maxima
/// alike, and no tolerance hides it.
pub const PATTERN: u8 = 0x4b;

/// Runs of a trace that holds more memory than this are not made side by side.
const MAX_PARALLEL_BYTES: u64 = 256 << 20;

/// One line of the lab's log.
#[derive(Clone, Debug, Serialize)]
pub struct Tried {
    pub experiment: String,
    /// The driver that it ran on; empty where that was several, or none.
    pub device: String,
    pub outcome: String,
    /// When it began, from the start of this device's budget.
    pub began_seconds: f64,
}

/// A runner for one trace under study. Its runs fail as interrupted once the budget is spent.
pub struct Lab<'a> {
    pub trace: &'a Trace,
    pub outline: &'a Outline,
    runner: &'a dyn Runner,
    budget: Duration,
    started: Instant,
    deadline: Deadline,
    /// How long one call may take before it counts as a hang.
    hang_after: Duration,
    log: Mutex<Vec<Tried>>,
    replays: Mutex<Vec<CachedReplay>>,
    /// For each device, the answer of [`Self::missing_feature`].
    missing_features: Vec<OnceLock<Option<Finding>>>,
}

struct CachedReplay {
    device: usize,
    settings: Settings,
    replay: Trace,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Lab<'a> {
    pub fn new(
        runner: &'a dyn Runner,
        trace: &'a Trace,
        outline: &'a Outline,
        budget: Duration,
        hang_after: Option<Duration>,
    ) -> Self {
        Self {
            trace,
            outline,
            runner,
            budget,
            started: Instant::now(),
            deadline: Deadline::after(budget),
            hang_after: hang_after.unwrap_or(patience::at_first(trace, budget)),
            log: Mutex::default(),
            replays: Mutex::default(),
            missing_features: vec![OnceLock::new(); runner.devices().len()],
        }
    }

    pub fn time_left(&self) -> Duration {
        self.budget.saturating_sub(self.started.elapsed())
    }

    pub fn has_time_for_hangs(&self, count: u32) -> bool {
        self.time_left() > self.hang_after.saturating_mul(count)
    }

    /// Whether runs that rarely find anything are worth starting.
    pub fn has_time_to_spare(&self) -> bool {
        self.time_left() > self.budget / 2
    }

    /// A replay of the trace. Asking again with the same settings gives the same one; `run` makes a new one.
    pub fn replay(&self, device: usize, settings: &Settings) -> Result<Trace> {
        for cached in lock(&self.replays).iter() {
            if cached.device == device && cached.settings == *settings {
                return Ok(cached.replay.clone());
            }
        }
        let replay = self.run(self.trace, device, settings)?;
        lock(&self.replays).push(CachedReplay { device, settings: settings.clone(), replay: replay.clone() });
        Ok(replay)
    }

    /// Makes replays that are about to be asked for side by side, where memory allows.
    pub fn prepare(&self, wanted: impl IntoIterator<Item = (usize, Settings)>) -> Result<()> {
        if self.outline.peak_bytes > MAX_PARALLEL_BYTES {
            return Ok(());
        }
        let wanted: Vec<_> = wanted.into_iter().collect();
        // Runs that wait for a core would look hung.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for batch in wanted.chunks(cores.max(3)) {
            runs::each(batch, |(device, settings)| self.replay(*device, settings))?;
        }
        Ok(())
    }

    /// One launch with the inputs that a device gives it; `None` where it cannot be taken out.
    pub fn launch_alone(&self, launch: &Launch, device: usize) -> Result<Option<Trace>> {
        let alone = if launch.is_in_command_buffer() {
            let unrolled = unroll::unrolled(self.trace)?;
            let Some(call) = Outline::of(&unrolled).launches.get(launch.index).map(|own| own.call) else {
                return Ok(None);
            };
            cut::launch_alone(self, &unrolled, device, call)
        } else {
            cut::launch_alone(self, self.trace, device, launch.call)
        };
        match alone {
            Ok(alone) => Ok(Some(alone)),
            Err(Error::Cannot(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The first build that needs what a device lacks. Some drivers take it all the same, and then compute nonsense.
    pub fn missing_feature(&self, device: usize) -> Option<&Finding> {
        let find = || {
            let found = check::check(self.trace, Some(&self.devices()[device])).ok()?.findings;
            found.into_iter().find(|finding| matches!(finding.kind, "extension-missing" | "doubles-unsupported"))
        };
        self.missing_features[device].get_or_init(find).as_ref()
    }

    /// The driver's name, which is shorter than the device's, unless several devices here share it.
    pub fn name(&self, device: usize) -> String {
        let device = &self.devices()[device];
        let namesakes = self.devices().iter().filter(|other| other.driver == device.driver).count();
        if namesakes == 1 { text::line(device.driver.as_bytes()) } else { device.label() }
    }

    /// `intel, pocl and rusticl`.
    pub fn names(&self, devices: &[usize]) -> String {
        words::list(devices.iter().map(|&device| self.name(device)).collect())
    }

    /// Starts a line of the log. It stays unfinished until [`Self::end`].
    pub fn begin(&self, experiment: impl Into<String>, devices: &[usize]) {
        let experiment = experiment.into();
        let device = self.names(devices);
        self.runner.progress(&if device.is_empty() { experiment.clone() } else { format!("{device}: {experiment}") });
        let began_seconds = self.started.elapsed().as_millis() as f64 / 1000.0;
        lock(&self.log).push(Tried { experiment, device, outcome: "not finished".into(), began_seconds });
    }

    pub fn end(&self, outcome: impl Into<String>) {
        if let Some(last) = lock(&self.log).last_mut() {
            last.outcome = outcome.into();
        }
    }

    pub fn log(&self) -> Vec<Tried> {
        lock(&self.log).clone()
    }
}

impl Runner for Lab<'_> {
    fn devices(&self) -> &[Device] {
        self.runner.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        let runner = self.deadline.bound(self.runner);
        let mut settings = settings.clone();
        if settings.timeout_ms == 0 {
            settings.timeout_ms = deadline::milliseconds(self.hang_after);
        }
        let replay = runner.run(trace, device, &settings)?;
        // Another compiler may take many times as long as the recorded one, so it gets all the time there is.
        if hangs_in_build(&replay) && settings.limit_ms == 0 {
            settings.timeout_ms = deadline::milliseconds(self.budget);
            return runner.run(trace, device, &settings);
        }
        Ok(replay)
    }

    fn progress(&self, message: &str) {
        self.runner.progress(message);
    }

    fn is_interrupted(&self) -> bool {
        self.runner.is_interrupted()
    }
}

fn hangs_in_build(replay: &Trace) -> bool {
    let in_flight = &replay.summary().in_flight;
    fatal(replay) == Some(Fatal::Hang) && in_flight.iter().any(|call| Api::from_id(call.function).is_build())
}

#[cfg(test)]
mod tests {
    use super::scripted::{self, Scripted};
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_replay_is_made_once_for_each_device_and_settings() {
        let trace = scripted::program();
        let outline = Outline::of(&trace);
        let runner = Scripted::new(&["a", "b"], |trace, _, _| scripted::replay(trace, |_| {}));
        let lab = Lab::new(&runner, &trace, &outline, MINUTE, None);
        let filled = Settings { fill: Some(0), ..Settings::default() };

        lab.prepare([(0, filled.clone()), (1, filled.clone())]).unwrap();
        lab.replay(0, &filled).unwrap();
        lab.replay(1, &filled).unwrap();
        assert_eq!(runner.runs().len(), 2);

        lab.replay(0, &Settings::default()).unwrap();
        lab.run(&trace, 0, &filled).unwrap();
        assert_eq!(runner.runs().len(), 4);
    }

    #[test]
    fn no_run_may_outlast_the_budget() {
        let trace = scripted::program();
        let outline = Outline::of(&trace);
        let runner = Scripted::new(&["a"], |trace, _, _| scripted::replay(trace, |_| {}));

        Lab::new(&runner, &trace, &outline, MINUTE, None).replay(0, &Settings::default()).unwrap();
        let settings = &runner.runs()[0];
        assert!((1..=60_001).contains(&settings.limit_ms));
        assert_eq!(settings.timeout_ms, 15_001);

        let spent = Lab::new(&runner, &trace, &outline, Duration::ZERO, None).replay(0, &Settings::default());
        assert!(matches!(spent, Err(Error::Interrupted)));
        assert_eq!(runner.runs().len(), 1);
    }

    #[test]
    fn only_a_slow_build_gets_a_second_run() {
        let trace = scripted::program();
        let outline = Outline::of(&trace);
        for (stalls_in, runs) in [(Api::clBuildProgram, 2), (Api::clEnqueueNDRangeKernel, 1)] {
            let runner = Scripted::new(&["a"], move |trace, _, _| scripted::hang(trace, stalls_in));
            Lab::new(&runner, &trace, &outline, MINUTE, None).replay(0, &Settings::default()).unwrap();
            assert_eq!(runner.runs().len(), runs, "{stalls_in:?}");
        }
    }
}
