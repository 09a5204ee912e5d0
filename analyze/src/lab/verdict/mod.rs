//! Replays a trace and says whether the run differs, with the further runs that it takes to be sure.

mod evidence;
mod nudge;
mod other_driver;
mod upstream;

use cltrace_proto::Kind;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};

use crate::diff::further_runs::FurtherRuns;
use crate::diff::{Comparison, Key, Options, Tolerances, What, diff_replay};
use crate::lab::good;
pub use crate::lab::outcome::passes;
use crate::trace::results::with_results;
use crate::trace::sources::with_edited;
use crate::{Error, Finding, Result, Runner};
use evidence::Inquiry;
pub use other_driver::lack_of_devices;
pub use upstream::name_first_kernel;

pub struct Replayed {
    pub trace: Trace,
    pub comparison: Comparison,
}

struct Job<'a> {
    runner: &'a dyn Runner,
    trace: &'a Trace,
    device: usize,
    options: &'a Tolerances,
}

/// Whether a run that waits after each command could name the kernel of a crash or a hang.
fn has_unplaced_failure(comparison: &Comparison) -> Option<bool> {
    let failure = comparison.differences.iter().find(|d| matches!(d.what, What::Crash(_) | What::Hang))?;
    Some(!failure.function.is_some_and(|api| api.is_build() || api.creates(Kind::Program)))
}

/// Replays `trace` on a device and compares. With `settings.snapshots`, a trace that has none is
/// compared with a replay on its recorded device as well.
pub fn replay(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    settings: &Settings,
    options: &Options,
) -> Result<Replayed> {
    replay_within(runner, trace, device, settings, &options.into())
}

/// The same, where kernels may have tolerances of their own.
pub fn replay_within(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    settings: &Settings,
    options: &Tolerances,
) -> Result<Replayed> {
    let job = Job { runner, trace, device, options };
    let mut settings = settings.clone();
    let needs_reference = settings.snapshots && !trace.header().snapshots;
    if needs_reference {
        settings.set_contents(Contents::All);
    }
    let mut replayed = job.run(&settings)?;
    if !settings.synchronous && has_unplaced_failure(&replayed.comparison) == Some(true) {
        runner.progress("running again, waiting after each command");
        let synchronous = Settings { synchronous: true, ..settings.clone() };
        let again = job.run(&synchronous)?;
        if has_unplaced_failure(&again.comparison).is_some() {
            (replayed, settings) = (again, synchronous);
        } else if let Some(finding) =
            replayed.comparison.findings.findings.iter_mut().find(|f| ["crash", "hang"].contains(&f.kind))
        {
            finding.details.push("it did not happen in a second run, which waited after each command".into());
        }
    }
    let runs = &mut FurtherRuns::default();
    replayed = Inquiry { job: &job, reference: trace, key: Key::Number, settings: &settings, runs }.sift(replayed)?;
    if needs_reference {
        replayed = job.compare_snapshots(replayed, &settings, runs)?;
    }
    replayed.comparison.findings.notes.extend(other_driver::note(trace, &replayed.trace));
    Ok(replayed)
}

/// The trace with the edited sources of `settings` in it, and with the results that a good device gives for those
/// and its added options. It is what [`replay`] then compares with.
pub fn as_run_on(runner: &dyn Runner, trace: &Trace, good: usize, settings: &Settings) -> Result<Trace> {
    let label = runner.devices()[good].label();
    runner.progress(&format!("getting the right results from {label}"));
    let edited = with_edited(trace, &settings.sources)?;
    let settings = Settings { add_options: settings.add_options.clone(), ..Settings::default() };
    let replay = runner.run(&edited, good, &settings)?;
    if passes(&edited, &replay) {
        return with_results(&edited, &replay);
    }
    let findings = diff_replay(&edited, Key::Number, &replay, &Options::default()).findings;
    let failure = findings.findings.into_iter().find(|finding| finding.kind != "data-differs");
    let why = failure.map(|finding| {
        [vec![finding.message], finding.details].concat().iter().map(|line| line.trim()).collect::<Vec<_>>().join("; ")
    });
    let why = why.or(findings.incomplete.into_iter().next()).unwrap_or_default();
    Err(Error::Cannot(format!("{label} is no good device for this run: {why}")))
}

/// The settings for the reference of such a run: the program as it was recorded, whatever is being tried.
fn as_recorded(settings: &Settings) -> Settings {
    let Settings { snapshots, timeout_ms, last_call, limit_ms, .. } = *settings;
    let snapshot_calls = settings.snapshot_calls.clone();
    Settings { snapshots, snapshot_calls, timeout_ms, last_call, limit_ms, ..Settings::default() }
}

impl Job<'_> {
    fn run(&self, settings: &Settings) -> Result<Replayed> {
        let trace = self.runner.run(self.trace, self.device, settings)?;
        Ok(Replayed { comparison: diff_replay(self.trace, Key::Number, &trace, self.options), trace })
    }

    fn compare_snapshots(
        &self,
        mut replayed: Replayed,
        settings: &Settings,
        runs: &mut FurtherRuns,
    ) -> Result<Replayed> {
        let Some(recorded) = good::device_of(self.runner, self.trace) else {
            let why = "the trace has no snapshots, and its device is not here to make them: capture with --snapshots";
            replayed.comparison.findings.incomplete.push(why.into());
            return Ok(replayed);
        };
        let plain = Settings { fill: settings.fill, contents: settings.contents, ..as_recorded(settings) };
        let reference = self.runner.run(self.trace, recorded, &plain)?;
        let comparison = diff_replay(&reference, Key::Origin, &replayed.trace, self.options);
        let mut inquiry = Inquiry { job: self, reference: &reference, key: Key::Origin, settings, runs };
        let mut finer = inquiry.sift(Replayed { trace: replayed.trace, comparison })?;
        if finer.comparison.has_data_difference() {
            finer.comparison.findings.incomplete = replayed.comparison.findings.incomplete;
        } else {
            let Comparison { results, excused, .. } = finer.comparison;
            let lacking = finer.comparison.findings.incomplete;
            finer.comparison = Comparison { results, excused, ..replayed.comparison };
            if finer.comparison.findings.incomplete.is_empty() {
                finer.comparison.findings.incomplete = lacking;
            }
        }
        let label = self.runner.devices()[recorded].label();
        let note = format!("the trace has no snapshots, so those of a replay on {label} are the reference");
        finer.comparison.findings.notes.push(Finding::new("snapshot-reference", note));
        Ok(finer)
    }
}
