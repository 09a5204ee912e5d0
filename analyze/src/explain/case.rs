//! What is known so far about one trace on one device, and the runs that experiments share.

use std::cell::{Cell, OnceCell};

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use rustc_hash::FxHashSet;

use super::disagreement::Disagreement;
use super::lab::Lab;
use super::outline::{Launch, Outline};
use super::results;
use super::symptom::Symptom;
use super::witnesses;
use crate::lab::good::Good;
use crate::{Finding, Findings, Result, Runner};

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
    /// Oclgrind has run out of time once, so the work-items do more than their number suggests.
    pub is_heavy: Cell<bool>,
    /// Two runs of an experiment on the device have given the same results.
    pub has_repeated: Cell<bool>,
    /// For each device, what [`witnesses::lack`] has found.
    pub lacks: Vec<OnceCell<Option<Finding>>>,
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
            is_heavy: Cell::new(false),
            has_repeated: Cell::new(false),
            lacks: vec![OnceCell::new(); lab.devices().len()],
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
        let lab = self.lab;
        let trace = self.trace;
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
        match crate::lab::cut::launch_alone(self.lab, self.trace, device, launch.call) {
            Err(crate::Error::Cannot(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Whether two devices agree on a trace with these settings; `None` where one of them fails.
    pub fn agree_on(&self, trace: &Trace, devices: [usize; 2], settings: &Settings) -> Result<Option<bool>> {
        let run = |device| self.lab.run(trace, device, &witnesses::settings(self, device, settings.clone()));
        let ours = run(devices[0])?;
        let theirs = run(devices[1])?;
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
