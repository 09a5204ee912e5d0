//! The further runs that show whether a difference in data is one: in bytes that nothing wrote, or in
//! floats that rounding has moved.

use cltrace_proto::Device;
use cltrace_proto::file::{Trace, Writer};
use cltrace_proto::schema::{self, Contents, Excuse, Settings};

use super::nudge::FloatInputs;
use super::{Job, Replayed, as_recorded};
use crate::Result;
use crate::diff::further_runs::{FurtherRuns, Results};
use crate::diff::{Comparison, Key, diff_with_further_runs};
use crate::lab::unwritten;
use crate::trace::fresh;

/// Each try costs two runs. One in ten or so leaves a given float nearly where it was.
const MAX_NUDGE_TRIES: u64 = 6;

/// The comparison of one replay, as further runs refine it.
pub struct Inquiry<'a> {
    pub job: &'a Job<'a>,
    pub reference: &'a Trace,
    pub key: Key,
    pub settings: &'a Settings,
    /// Kept between two comparisons of one replay.
    pub runs: &'a mut FurtherRuns,
}

struct Compared {
    comparison: Comparison,
    excuses: Vec<Excuse>,
}

impl Inquiry<'_> {
    /// Takes what is no difference out of a comparison, and records the reasons in the replay.
    pub fn sift(&mut self, replayed: Replayed) -> Result<Replayed> {
        let Replayed { trace: replay, comparison } = replayed;
        let mut compared = Compared { comparison, excuses: Vec::new() };
        if compared.comparison.has_data_difference() && fresh::is_in(self.job.trace) {
            compared = self.find_unwritten(&replay)?;
        }
        if self.job.options.has_default() {
            compared = self.find_cancellation(&replay, compared)?;
        }
        let Compared { mut comparison, excuses } = compared;
        self.blame_fresh_memory(&mut comparison)?;
        if excuses.is_empty() || replay.known_damage().is_some() {
            return Ok(Replayed { trace: replay, comparison });
        }
        Writer::append(replay.file().try_clone()?, schema::Trace { excuses, ..Default::default() })?;
        Ok(Replayed { trace: Trace::from_file(replay.file().try_clone()?)?, comparison })
    }

    fn compare(&self, replay: &Trace) -> Compared {
        let (comparison, excuses) =
            diff_with_further_runs(self.reference, self.key, replay, self.job.options, self.runs);
        Compared { comparison, excuses }
    }

    fn run_filled(&self, device: usize, settings: &Settings) -> Result<[Trace; 2]> {
        unwritten::run_filled(self.job.runner, self.job.trace, device, settings)
    }

    fn find_unwritten(&mut self, replay: &Trace) -> Result<Compared> {
        if self.runs.filled.is_none() {
            self.runs.filled = Some(self.run_filled(self.job.device, self.settings)?);
        }
        let devices = self.job.runner.devices();
        let is_reference_device = |device: &Device| self.reference.device().is_some_and(|it| behave_alike(it, device));
        if is_reference_device(&devices[self.job.device]) && !changes_the_program(self.settings) {
            self.runs.filled_reference.clone_from(&self.runs.filled);
        }
        let compared = self.compare(replay);
        if compared.comparison.excused.left_out_bytes == 0 || self.runs.filled_reference.is_some() {
            return Ok(compared);
        }
        let Some(device) = devices.iter().position(is_reference_device) else { return Ok(compared) };
        self.runs.filled_reference = Some(self.run_filled(device, &as_recorded(self.settings))?);
        Ok(self.compare(replay))
    }

    /// Tries other directions for as long as that excuses more floats.
    fn find_cancellation(&mut self, replay: &Trace, mut compared: Compared) -> Result<Compared> {
        if !may_be_cancellation(&compared.comparison) {
            return Ok(compared);
        }
        let inputs = FloatInputs::of(self.job.trace)?;
        if inputs.is_empty() {
            return Ok(compared);
        }
        self.job.runner.progress("running again with the input floats moved, to see which results cancel");
        let settings = Settings { contents: Contents::Differences.into(), ..self.settings.clone() };
        for seed in 0..MAX_NUDGE_TRIES {
            let run = |steps: f64| {
                let nudged = inputs.nudged(self.job.trace, seed, steps)?;
                self.job.runner.run(&nudged, self.job.device, &settings)
            };
            self.runs.nudged.push([run(1.0)?, run(2.0)?]);
            let excused_before = compared.comparison.excused.cancelled_values;
            compared = self.compare(replay);
            let has_excused_more = compared.comparison.excused.cancelled_values > excused_before;
            // A single float may be missed by chance, so the first try is never the last.
            if !may_be_cancellation(&compared.comparison) || (seed > 0 && !has_excused_more) {
                break;
            }
        }
        Ok(compared)
    }

    /// A race also gives two results in two runs, so each pattern must give its own result again.
    fn blame_fresh_memory(&self, comparison: &mut Comparison) -> Result<()> {
        let Some(filled) = &self.runs.filled else { return Ok(()) };
        let mut repeats = None;
        for (finding, difference) in comparison.findings.findings.iter_mut().zip(&comparison.differences) {
            let Some(place) = difference.data().and_then(|data| data.follows_fill) else { continue };
            let repeats: &[Trace; 2] = match &mut repeats {
                Some(repeats) => repeats,
                None => repeats.insert(self.run_filled(self.job.device, self.settings)?),
            };
            let hashes = |run: &Trace| Results::new(run).at(place).map(|data| data.payload().hashes.clone());
            if filled.iter().zip(repeats).all(|(run, repeat)| hashes(run) == hashes(repeat)) {
                finding.message.push_str(", computed from uninitialised memory");
                finding.details.push("they change with the pattern that new memory is filled with".into());
                finding.hint = Some("new memory holds anything: fill or write it before a kernel reads it".into());
            } else {
                finding.details.push("they also vary from one run to the next on this device".into());
            }
        }
        Ok(())
    }
}

fn may_be_cancellation(comparison: &Comparison) -> bool {
    let mut data = comparison.differences.iter().filter_map(|difference| difference.data());
    data.any(|data| data.tally.may_be_cancellation())
}

/// Whether a run on one says what a run on the other wrote. Another version of the driver may be the
/// very thing that is being tried, and the limits decide which work-group size it picks.
fn behave_alike(recorded: &Device, here: &Device) -> bool {
    let queries = ["CL_DEVICE_MAX_WORK_GROUP_SIZE", "CL_DEVICE_MAX_COMPUTE_UNITS"];
    recorded.runs_as(here) && queries.iter().all(|query| recorded.get(query) == here.get(query))
}

fn changes_the_program(settings: &Settings) -> bool {
    let Settings { add_options, remove_options, source_prefix, sources, environment, .. } = settings;
    let has_other_options = !add_options.is_empty() || !remove_options.is_empty();
    has_other_options || !source_prefix.is_empty() || !sources.is_empty() || !environment.is_empty()
}
