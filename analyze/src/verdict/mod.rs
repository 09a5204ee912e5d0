//! Replays a trace and says whether the run differs, with the further runs that it takes to be sure.

mod upstream;

use cltrace_proto::file::{Trace, Writer};
use cltrace_proto::schema::{self, Contents, Settings};
use cltrace_proto::{Call, Id, Kind};

use crate::diff::fills::{Fills, PATTERNS, Results};
use crate::diff::{Comparison, Key, Options, What, diff_replay};
use crate::{Finding, Result, Runner};
pub use upstream::name_first_kernel;

pub struct Replayed {
    pub trace: Trace,
    pub comparison: Comparison,
}

struct Job<'a> {
    runner: &'a dyn Runner,
    trace: &'a Trace,
    device: usize,
    options: &'a Options,
}

fn has_data_difference(comparison: &Comparison) -> bool {
    comparison.differences.iter().any(|difference| difference.data().is_some())
}

/// Whether a run that waits after each command could name the kernel of a crash or a hang.
fn has_unplaced_failure(comparison: &Comparison) -> Option<bool> {
    let failure = comparison.differences.iter().find(|d| matches!(d.what, What::Crash(_) | What::Hang))?;
    Some(!failure.function.is_some_and(|api| api.is_build() || api.name().starts_with("clCreateProgram")))
}

pub(crate) fn has_fresh_memory(trace: &Trace) -> bool {
    let is_fresh = |call: Call| {
        (Id(call.result).is(Kind::Mem) || Id(call.result).is(Kind::Allocation)) && call.get("host").is_null()
    };
    trace.calls().any(is_fresh)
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
    let job = Job { runner, trace, device, options };
    let mut settings = settings.clone();
    let needs_reference = settings.snapshots && !trace.header().snapshots;
    if needs_reference {
        settings.set_contents(Contents::All);
    }
    let mut replayed = job.run(&settings)?;
    if !settings.synchronous && has_unplaced_failure(&replayed.comparison) == Some(true) {
        runner.progress("running again, waiting after each command");
        let patient = Settings { synchronous: true, ..settings.clone() };
        let again = job.run(&patient)?;
        if has_unplaced_failure(&again.comparison).is_some() {
            (replayed, settings) = (again, patient);
        } else if let Some(finding) =
            replayed.comparison.findings.findings.iter_mut().find(|f| ["crash", "hang"].contains(&f.kind))
        {
            finding.details.push("it did not happen in a second run, which waited after each command".into());
        }
    }
    let mut fills = None;
    replayed = job.sift(trace, Key::Number, replayed, &settings, &mut fills)?;
    if needs_reference {
        replayed = job.compare_snapshots(replayed, &settings, &mut fills)?;
    }
    Ok(replayed)
}

impl Job<'_> {
    fn run(&self, settings: &Settings) -> Result<Replayed> {
        let trace = self.runner.run(self.trace, self.device, settings)?;
        Ok(Replayed { comparison: diff_replay(self.trace, Key::Number, &trace, self.options, None), trace })
    }

    fn run_filled(&self, settings: &Settings) -> Result<[Trace; 2]> {
        self.runner.progress("running again with fresh memory filled, to see which bytes are written");
        let run = |pattern: u8| {
            let settings =
                Settings { fill: Some(pattern.into()), contents: Contents::Differences.into(), ..settings.clone() };
            self.runner.run(self.trace, self.device, &settings)
        };
        Ok([run(PATTERNS[0])?, run(PATTERNS[1])?])
    }

    /// Takes the bytes that nothing wrote out of a comparison, and records them in the replay.
    fn sift(
        &self,
        reference: &Trace,
        key: Key,
        replayed: Replayed,
        settings: &Settings,
        runs: &mut Option<[Trace; 2]>,
    ) -> Result<Replayed> {
        if !has_data_difference(&replayed.comparison) || !has_fresh_memory(self.trace) {
            return Ok(replayed);
        }
        let runs = match runs {
            Some(runs) => runs,
            None => runs.insert(self.run_filled(settings)?),
        };
        let mut fills = Fills::new(runs);
        let mut comparison = diff_replay(reference, key, &replayed.trace, self.options, Some(&mut fills));
        self.blame_fresh_memory(&mut comparison, settings, runs)?;
        if fills.unwritten.is_empty() || replayed.trace.known_damage().is_some() {
            return Ok(Replayed { comparison, ..replayed });
        }
        let file = replayed.trace.file();
        Writer::append(file.try_clone()?, schema::Trace { unwritten: fills.unwritten, ..Default::default() })?;
        Ok(Replayed { trace: Trace::from_file(file.try_clone()?)?, comparison })
    }

    /// A race also gives two results in two runs, so each pattern must give its own result again.
    fn blame_fresh_memory(&self, comparison: &mut Comparison, settings: &Settings, runs: &[Trace; 2]) -> Result<()> {
        let mut repeats = None;
        for (finding, difference) in comparison.findings.findings.iter_mut().zip(&comparison.differences) {
            let Some(place) = difference.data().and_then(|data| data.follows_fill) else { continue };
            let repeats: &[Trace; 2] = match &mut repeats {
                Some(repeats) => repeats,
                None => repeats.insert(self.run_filled(settings)?),
            };
            let hashes = |run: &Trace| Results::new(run).at(place).map(|data| data.payload().hashes.clone());
            if runs.iter().zip(repeats).all(|(run, repeat)| hashes(run) == hashes(repeat)) {
                finding.message.push_str(", computed from uninitialised memory");
                finding.details.push("they change with the pattern that new memory is filled with".into());
                finding.hint = Some("new memory holds anything: fill or write it before a kernel reads it".into());
            } else {
                finding.details.push("they also vary from one run to the next on this device".into());
            }
        }
        Ok(())
    }

    fn compare_snapshots(
        &self,
        mut replayed: Replayed,
        settings: &Settings,
        fills: &mut Option<[Trace; 2]>,
    ) -> Result<Replayed> {
        let Some(recorded) = self.trace.device().and_then(|device| self.runner.find(device)) else {
            let why = "the trace has no snapshots, and its device is not here to make them: capture with --snapshots";
            replayed.comparison.findings.incomplete.push(why.into());
            return Ok(replayed);
        };
        // The reference is the program as it was recorded, whatever is being tried on the other device.
        let Settings { timeout_ms, last_call, fill, contents, .. } = *settings;
        let plain = Settings { snapshots: true, timeout_ms, last_call, fill, contents, ..Settings::default() };
        let reference = self.runner.run(self.trace, recorded, &plain)?;
        let comparison = diff_replay(&reference, Key::Origin, &replayed.trace, self.options, None);
        let mut finer =
            self.sift(&reference, Key::Origin, Replayed { trace: replayed.trace, comparison }, settings, fills)?;
        if has_data_difference(&finer.comparison) {
            finer.comparison.findings.incomplete = replayed.comparison.findings.incomplete;
        } else {
            let (results, lacking) = (finer.comparison.results, finer.comparison.findings.incomplete);
            finer.comparison = Comparison { results, ..replayed.comparison };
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
