//! Where a trace's time goes on a device: by kernel, transfer and build, and where the host waits.
//!
//! The first run only warms up. Some drivers compile a kernel at its first launch, and keep it for later runs.

mod tally;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use serde::Serialize;

use crate::lab::cut;
use crate::lab::probes::what_went_wrong;
use crate::trace::edit::Editor;
use crate::{Error, Result, Runner};
use tally::{Key, Section, Tally};

const MAX_LOOPS: u32 = 1_000_000;

#[derive(Serialize)]
#[non_exhaustive]
pub struct Profile {
    pub device: String,
    /// The runs, or the launches of a loop, that were measured.
    pub repeats: u32,
    /// The driver gives no times, so the host waited for each command and timed that.
    pub is_timed_by_host: bool,
    /// From the first call to the end of the last.
    pub whole: Spread,
    /// In each, the longest first.
    pub kernels: Vec<Row>,
    pub transfers: Vec<Row>,
    pub builds: Vec<Row>,
    pub waits: Vec<Row>,
    /// Why not all of the trace was timed.
    pub incomplete: Option<String>,
}

#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Row {
    pub name: String,
    pub first_call: u64,
    pub count: u64,
    pub bytes: u64,
    /// Of all that it counts together.
    #[serde(flatten)]
    pub time: Spread,
    /// In the run that warms up, with the driver's caches empty.
    pub first_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spread {
    /// The median.
    pub seconds: f64,
    pub least_seconds: f64,
    pub most_seconds: f64,
}

impl Spread {
    fn of(mut nanoseconds: Vec<u64>) -> Self {
        nanoseconds.sort_unstable();
        let Some(last) = nanoseconds.len().checked_sub(1) else { return Self::default() };
        let at = |index: usize| nanoseconds[index] as f64 / 1e9;
        Self { seconds: (at(last / 2) + at(last.div_ceil(2))) / 2.0, least_seconds: at(0), most_seconds: at(last) }
    }
}

/// Runs that give each command its time.
struct Timer<'a> {
    runner: &'a dyn Runner,
    device: usize,
    is_by_host: bool,
}

impl<'a> Timer<'a> {
    /// Also returns the run that has warmed up.
    fn warmed_up(runner: &'a dyn Runner, trace: &Trace, device: usize) -> Result<(Self, Trace)> {
        let mut timer = Self { runner, device, is_by_host: false };
        let first = timer.run(trace, "warming up")?;
        timer.is_by_host = !tally::has_device_times(&first);
        Ok((timer, first))
    }

    fn run(&self, trace: &Trace, what: &str) -> Result<Trace> {
        self.runner.progress(&format!("{what} on {}", self.runner.devices()[self.device].label()));
        let settings = Settings {
            profiling: true,
            synchronous: self.is_by_host,
            contents: Contents::None.into(),
            ..Settings::default()
        };
        self.runner.run(trace, self.device, &settings)
    }
}

/// A replay with the device's times, after one that warms up.
pub fn timed_run(runner: &dyn Runner, trace: &Trace, device: usize) -> Result<Trace> {
    Timer::warmed_up(runner, trace, device)?.0.run(trace, "timing the commands")
}

/// Calls `each` with the recorded call of each command of such a replay, and its nanoseconds.
pub fn visit_times(replay: &Trace, mut each: impl FnMut(u64, u64)) {
    tally::visit(replay, |key, _, nanoseconds, call| {
        if matches!(key.section, Section::Kernel | Section::Transfer) {
            each(call, nanoseconds);
        }
    });
}

pub fn profile(runner: &dyn Runner, trace: &Trace, device: usize, repeats: u32) -> Result<Profile> {
    let (timer, first) = Timer::warmed_up(runner, trace, device)?;
    let mut incomplete = what_went_wrong(trace, &first, u64::MAX).or(trace.shortfall());
    let first = Tally::of(&first);
    let mut tallies = Vec::new();
    for repeat in 1..=repeats {
        let replay = timer.run(trace, &format!("run {repeat} of {repeats}"))?;
        incomplete = incomplete.or(what_went_wrong(trace, &replay, u64::MAX));
        tallies.push(Tally::of(&replay));
    }
    let rows = |section: Section| {
        let keys = tallies.first().into_iter().flat_map(|tally| &tally.sums).filter(|(key, _)| key.section == section);
        let time = |tally: &Tally, key: &Key| tally.sums.get(key).map(|sum| sum.nanoseconds);
        let mut rows = Vec::new();
        for (key, sum) in keys {
            rows.push(Row {
                name: key.name.clone(),
                first_call: sum.first_call,
                count: sum.count,
                bytes: sum.bytes,
                time: Spread::of(tallies.iter().filter_map(|tally| time(tally, key)).collect()),
                first_seconds: time(&first, key).unwrap_or(0) as f64 / 1e9,
            });
        }
        rows.sort_by(|a, b| b.time.seconds.total_cmp(&a.time.seconds));
        rows
    };
    Ok(Profile {
        device: runner.devices()[device].label(),
        repeats,
        is_timed_by_host: timer.is_by_host,
        whole: Spread::of(tallies.iter().map(|tally| tally.nanoseconds).collect()),
        kernels: rows(Section::Kernel),
        transfers: rows(Section::Transfer),
        builds: rows(Section::Build),
        waits: rows(Section::Wait),
        incomplete,
    })
}

/// One launch with its inputs, again and again in one process. Its row has the time of a single launch.
pub fn loop_launch(runner: &dyn Runner, trace: &Trace, device: usize, launch: u64, repeats: u32) -> Result<Profile> {
    if repeats > MAX_LOOPS {
        return Err(Error::Cannot(format!("a launch is repeated at most {MAX_LOOPS} times")));
    }
    let alone = cut::launch_alone(runner, trace, device, launch)?;
    let mut editor = Editor::new(&alone)?;
    for call in alone.calls() {
        // The first is not measured.
        for _ in 0..if call.api().is_launch() { repeats } else { 0 } {
            editor.keep(call.clone())?;
        }
        editor.keep(call)?;
    }
    let looped = editor.finish()?;
    let (timer, _) = Timer::warmed_up(runner, &alone, device)?;
    let replay = timer.run(&looped, "repeating the launch")?;
    let mut name = String::new();
    let mut times = Vec::new();
    tally::visit(&replay, |key, _, nanoseconds, _| {
        if key.section == Section::Kernel {
            name = key.name;
            times.push(nanoseconds);
        }
    });
    let incomplete = what_went_wrong(&looped, &replay, u64::MAX);
    if times.is_empty() {
        return Err(Error::Cannot(format!("the launch could not be timed: {}", incomplete.unwrap_or_default())));
    }
    let first_seconds = times.remove(0) as f64 / 1e9;
    Ok(Profile {
        device: runner.devices()[device].label(),
        repeats: times.len() as u32,
        is_timed_by_host: timer.is_by_host,
        whole: Spread::of(vec![replay.summary().duration]),
        kernels: vec![Row { name, first_call: launch, count: 1, bytes: 0, time: Spread::of(times), first_seconds }],
        transfers: Vec::new(),
        builds: Vec::new(),
        waits: Vec::new(),
        incomplete,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_run_does_not_move_the_median() {
        let spread = Spread::of(vec![3_000_000_000, 90_000_000_000, 1_000_000_000, 2_000_000_000]);
        assert_eq!(spread, Spread { seconds: 2.5, least_seconds: 1.0, most_seconds: 90.0 });
    }
}
