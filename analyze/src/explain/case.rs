//! What is known so far about one trace on one device, and the comparisons that experiments share.

use std::sync::OnceLock;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::text;
use rustc_hash::FxHashSet;

use super::disagreement::Disagreement;
use super::lab::Lab;
use super::outline::{Launch, Outline};
use super::results::{self, Change};
use super::symptom::Symptom;
use super::witnesses;
use crate::reduce::good::Good;
use crate::{Finding, Findings, Result, Runner};

/// Fills memory in experiments. As a float it is large but finite, so that it survives sums, minima
/// and maxima alike.
pub const PATTERN: u8 = 0x4b;

const SMALL_BYTES: u64 = 256 << 20;

pub struct Case<'a> {
    pub lab: &'a Lab<'a>,
    pub trace: &'a Trace,
    pub outline: &'a Outline,
    pub device: usize,
    pub good: Option<&'a Good>,
    /// The trace with the results that it should give.
    pub right: Trace,
    pub findings: Findings,
    /// What goes wrong on the device, until a cause accounts for it.
    pub symptom: Option<Symptom>,
    pub disagreement: Option<Disagreement<'a>>,
    pub has_polled: bool,
    /// Where no witness disagrees with the device: those that agree.
    pub unanimous: Vec<usize>,
    /// The launches that Oclgrind has checked in full, and those that it has been given alone.
    pub simulated: FxHashSet<u64>,
    pub sampled: FxHashSet<u64>,
    /// The launches that it has checked for all but races.
    pub bounded: FxHashSet<u64>,
    /// For each device, what [`witnesses::lack`] has found.
    pub lacks: Vec<OnceLock<Option<Finding>>>,
    /// What the experiments that have not ended look for.
    pub left_undone: Vec<&'static str>,
    /// Whether the first replay was made at all.
    pub has_run: bool,
    /// The device refuses a call, so what follows it means nothing.
    pub is_refused: bool,
    /// A cause is known that can spoil any later result.
    pub is_solved: bool,
    /// Experiments have shown that no result depends on what private or local memory starts with.
    pub is_initialised: bool,
    /// Results vary from run to run by right.
    pub varies: bool,
}

/// What an experiment's variation does to the program's results.
pub enum Effect<'a> {
    Nothing,
    /// The runs did not both work, or did not repeat themselves.
    Unknown,
    Changes {
        launch: &'a Launch,
        evidence: String,
    },
}

impl Effect<'_> {
    pub fn outcome(&self) -> String {
        match self {
            Self::Nothing => "same results".into(),
            Self::Unknown => "inconclusive".into(),
            Self::Changes { launch, .. } => format!("results change, first in `{}`", launch.kernel.name),
        }
    }
}

impl<'a> Case<'a> {
    pub fn new(lab: &'a Lab, trace: &'a Trace, outline: &'a Outline, device: usize, good: Option<&'a Good>) -> Self {
        Self {
            lab,
            trace,
            outline,
            device,
            good,
            right: trace.clone(),
            has_polled: false,
            unanimous: Vec::new(),
            is_initialised: false,
            findings: Findings::default(),
            symptom: None,
            disagreement: None,
            simulated: FxHashSet::default(),
            sampled: FxHashSet::default(),
            bounded: FxHashSet::default(),
            lacks: vec![OnceLock::new(); lab.devices().len()],
            left_undone: Vec::new(),
            has_run: false,
            is_refused: false,
            is_solved: false,
            varies: false,
        }
    }

    /// The settings that experiments vary: fresh memory is zero, and the run ends with the symptom.
    pub fn baseline(&self) -> Settings {
        let symptom =
            self.symptom.as_ref().filter(|symptom| !symptom.is_fatal).and_then(|symptom| symptom.finding.call);
        let last_call = symptom.map_or(self.outline.last_call, |call| self.outline.holder_of(call));
        Settings { fill: Some(0), last_call, ..Settings::default() }
    }

    /// The launches of a baseline run.
    pub fn launches(&self) -> &'a [Launch] {
        self.outline.launches_until(self.baseline().last_call)
    }

    /// The first wanted launch of each kernel.
    pub fn one_of_each_kernel<F: Fn(&Launch) -> bool>(
        &self,
        wanted: F,
    ) -> impl Iterator<Item = &'a Launch> + use<'a, F> {
        let mut seen = FxHashSet::default();
        self.launches()
            .iter()
            .filter(move |launch| wanted(launch) && seen.insert((launch.kernel.program, &launch.kernel.name)))
    }

    /// Makes runs that are about to be asked for side by side, where memory allows.
    pub fn prepare(&self, runs: impl IntoIterator<Item = (usize, Settings)>) -> Result<()> {
        if self.outline.peak_bytes > SMALL_BYTES {
            return Ok(());
        }
        let (lab, trace) = (self.lab, self.trace);
        std::thread::scope(|scope| {
            let start = |(device, settings)| scope.spawn(move || lab.shared_run(trace, device, &settings));
            let threads: Vec<_> = runs.into_iter().map(start).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).try_for_each(|run| run.map(drop))
        })
    }

    pub fn run(&self, device: usize, settings: &Settings) -> Result<Trace> {
        self.lab.shared_run(self.trace, device, settings)
    }

    /// One launch with the inputs that a device gives it; `None` where it cannot be taken out.
    pub fn launch_alone(&self, launch: &Launch, device: usize) -> Result<Option<Trace>> {
        match crate::reduce::launch_alone(self.lab, self.trace, device, launch.call) {
            Err(crate::Error::Cannot(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Whether two devices agree on a trace with these settings; `None` where one of them fails.
    pub fn agree_on(&self, trace: &Trace, devices: [usize; 2], settings: &Settings) -> Result<Option<bool>> {
        let run = |device| self.lab.run(trace, device, &witnesses::settings(self, device, settings.clone()));
        let (ours, theirs) = (run(devices[0])?, run(devices[1])?);
        let are_usable = results::is_usable(trace, &ours) && results::is_usable(trace, &theirs);
        are_usable.then(|| witnesses::agree(&theirs, &ours)).transpose()
    }

    pub fn is_usable(&self, replay: &Trace) -> bool {
        results::is_usable(self.trace, replay)
    }

    /// Whether the right results come from this device.
    pub fn is_right_device(&self, device: usize) -> bool {
        self.right.device().is_some_and(|recorded| recorded.is_same_as(&self.lab.devices()[device]))
    }

    /// Whether Oclgrind has seen all of every launch.
    pub fn is_all_simulated(&self) -> bool {
        self.launches().iter().all(|launch| self.simulated.contains(&launch.call))
    }

    /// Whether Oclgrind would have seen any stray access.
    pub fn is_all_bounded(&self) -> bool {
        self.launches()
            .iter()
            .all(|launch| self.simulated.contains(&launch.call) || self.bounded.contains(&launch.call))
    }

    /// Whether what the program reads back differs between two settings, and from which launch on.
    /// Bytes that hold a `kept` pair of patterns were merely never written.
    pub fn effect(&self, device: usize, settings: [&Settings; 2], kept: &[(u8, u8)]) -> Result<Effect<'a>> {
        self.prepare(settings.map(|settings| (device, settings.clone())))?;
        let plain = [self.run(device, settings[0])?, self.run(device, settings[1])?];
        if !plain.iter().all(|replay| self.is_usable(replay)) {
            return Ok(Effect::Unknown);
        }
        let Some((seen, count)) = first_change(&plain, kept, |_| true)? else { return Ok(Effect::Nothing) };
        let last_call = self.outline.holder_of(seen.place.call);
        let close =
            |index: usize| self.run(device, &Settings { snapshots: true, last_call, ..settings[index].clone() });
        let close = [close(0)?, close(1)?];
        // A race would differ between any two runs, whatever their settings.
        let repeats = |(a, b)| results::changes(a, b).iter().all(|change| change.place != seen.place);
        if !plain.iter().zip(&close).all(repeats) || super::atomics::only_reorder(self, &seen, &plain)? {
            return Ok(Effect::Unknown);
        }
        let upstream = self.outline.upstream(seen.place.call);
        let launch_of = |change: &Change| upstream.iter().copied().find(|launch| launch.call == change.place.call);
        let first = first_change(&close, kept, |change| launch_of(change).is_some())?;
        let Some(launch) = first.and_then(|(change, _)| launch_of(&change)).or(upstream.last().copied()) else {
            return Ok(Effect::Unknown);
        };
        let evidence = format!("{} that call {} reads back", text::count(count, "byte"), seen.place.call);
        Ok(Effect::Changes { launch, evidence })
    }

    /// Records a cause. Where `check` has faulted the same call, its finding stays and gains the evidence.
    pub fn solve(&mut self, cause: Finding) {
        self.is_solved = true;
        let findings = &mut self.findings.findings;
        let is_same = |known: &&mut Finding| {
            known.call == cause.call && known.confidence.is_none() && super::symptom::spoils_results(known)
        };
        match findings.iter_mut().find(is_same) {
            Some(known) => {
                known.details.push(format!("a run shows it: {}", cause.message));
                known.source = known.source.take().or(cause.source);
            }
            None => findings.push(cause),
        }
    }

    pub fn ran_out_of_time(&mut self) {
        let message = "the time ran out before all experiments were done";
        if self.has_run {
            let mut seen = FxHashSet::default();
            let undone = self.left_undone.iter().filter(|&&aim| seen.insert(aim)).map(|&aim| aim.into()).collect();
            let undone = Some(super::words::list(undone)).filter(|undone| !undone.is_empty());
            let note = Finding::new("budget-spent", message).hint("give it more time with --budget");
            self.findings
                .notes
                .push(note.detail(format!("not ruled out: {}", undone.as_deref().unwrap_or("any fault in a kernel"))));
        } else {
            self.findings.incomplete.push(format!("{message}, or even one replay; give it more time with --budget"));
        }
    }

    /// The findings, the cause first, with the symptom folded under it.
    pub fn close(mut self) -> Findings {
        if !self.is_solved {
            let unexplained = super::blame::unexplained(&self);
            // A witness that merely differs is no fault of this device's.
            let is_wrong = self.symptom.is_some()
                || self.disagreement.as_ref().is_some_and(|seen| seen.is_gross && seen.poll.with.is_empty());
            if is_wrong { &mut self.findings.findings } else { &mut self.findings.notes }.extend(unexplained);
            // No experiment can confirm what `check` suspects of a crash in the host, but none has found better.
            let Findings { findings, notes, .. } = &mut self.findings;
            findings.extend(notes.extract_if(.., |note| note.kind == "use-after-release" && note.confidence.is_some()));
        }
        let mut findings = self.findings;
        // A limit that the device turned out not to enforce is not why anything went wrong.
        let was_taken = |call| self.trace.calls_from(call).next().is_some_and(|call| call.succeeded());
        let is_idle = |finding: &Finding| {
            let is_static = finding.statuses.is_none() && finding.confidence.is_none();
            is_static && !super::symptom::spoils_results(finding) && finding.call.is_some_and(was_taken)
        };
        findings.findings.sort_by_cached_key(|finding| (is_idle(finding), finding.call.unwrap_or(u64::MAX)));
        if let Some((first, symptom)) = findings.findings.first_mut().zip(self.symptom).filter(|_| self.is_solved) {
            first.details.push(format!("seen as: {}", symptom.finding.message));
            first.folded += symptom.finding.folded;
        }
        findings
    }
}

/// The first wanted change between two replays, and how many bytes it has.
fn first_change(
    [a, b]: &[Trace; 2],
    kept: &[(u8, u8)],
    wanted: impl Fn(&Change) -> bool,
) -> Result<Option<(Change, u64)>> {
    for change in results::changes(a, b).into_iter().filter(wanted) {
        let count = change.count([a, b], kept)?;
        if count > 0 {
            return Ok(Some((change, count)));
        }
    }
    Ok(None)
}
