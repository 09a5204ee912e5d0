//! Runs the experiments in order, and turns their verdicts into findings.

use cltrace_proto::schema::Contents;
use cltrace_proto::text;

use super::case::Case;
use super::experiment::{Ending, Experiment, Verdict};
use super::{
    Explanation, Investigation, Parting, add_once, blame, checks, coverage, disagreement, freedoms, fresh_memory,
    guards, lines, repeat, sanitizer, stack, symptom, witnesses,
};
use crate::lab::deadline::unless_late;
use crate::source::words;
use crate::trace::outline::Launch;
use crate::{Finding, Findings, Result};

/// A program may reserve most of a device's memory and touch little of it.
const MAX_FILLED_BYTES: u64 = 4 << 30;

enum Step {
    /// Runs the kernels with checks. Later steps go by what those have covered.
    Sanitize,
    /// What it looks for, and the experiment.
    Experiment(&'static str, fn(&Case) -> Result<Verdict>),
    /// Asks the other devices, and finds the first kernel that differs, if a result is known to be wrong.
    /// That kernel is then named even if time runs out.
    LocateWrongResult,
    /// The same where no result is known to be wrong: the recording itself may be.
    AskWitnesses,
}

/// What is cheap and likely comes first.
const STEPS: [Step; 12] = [
    Step::Sanitize,
    Step::Experiment(stack::LOOKS_FOR, stack::overflows),
    Step::Experiment("faults in the first launches", checks::first_launches),
    Step::LocateWrongResult,
    Step::Experiment("faults in the launch that goes wrong", checks::suspect),
    Step::Experiment("accesses outside buffers", guards::look),
    Step::Experiment("reads of uninitialised buffers and images", fresh_memory::vary),
    Step::Experiment("results that vary", repeat::compare),
    Step::AskWitnesses,
    Step::Experiment("freedoms that drivers use differently", freedoms::find),
    Step::Experiment("faults in one launch of each kernel", checks::each_kernel),
    Step::Experiment(blame::LOOKS_FOR, blame::driver),
];

struct Inquiry<'a> {
    case: Case<'a>,
    findings: Findings,
    /// Those that are not the cause, and so come after it whatever their calls.
    later_findings: Vec<Finding>,
    /// The finding that accounts for the symptom, by its kind and call.
    cause: Option<(&'static str, Option<u64>)>,
    /// The launches whose results have differed, each with the witness that showed it.
    differing: Vec<(&'a Launch, usize)>,
}

/// Why the experiments stop before the last one.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    CauseFound,
    Refusal,
    NoContents,
    TooLarge,
    Budget,
}

impl Stop {
    fn reason(self) -> &'static str {
        match self {
            Self::CauseFound => "a fault was found first; --keep-going goes on",
            Self::Refusal => "a call is refused, so what follows it means nothing",
            Self::NoContents => "the trace holds no contents, and without its inputs a kernel does what it never did",
            Self::TooLarge => "the trace holds too much memory at once",
            Self::Budget => "the time ran out",
        }
    }
}

pub fn run(case: Case) -> Result<Investigation> {
    let lab = case.lab;
    let mut inquiry =
        Inquiry { case, findings: Findings::default(), later_findings: Vec::new(), cause: None, differing: Vec::new() };
    let observed = inquiry.observe();
    let Some(mut stop) = unless_late(lab, observed)? else {
        let why = "the time ran out before even one replay was done; give it more time with --budget";
        inquiry.findings.incomplete.push(why.into());
        return inquiry.close(Some(Stop::Budget));
    };
    if stop.is_none() {
        let experimented = inquiry.experiment();
        stop = unless_late(lab, experimented)?.unwrap_or(Some(Stop::Budget));
    }
    inquiry.close(stop)
}

/// Whether it is `check`'s note that the program may have crashed in a call with a destroyed object.
fn is_guess_at_host_crash(note: &Finding) -> bool {
    note.kind == "use-after-release" && note.confidence.is_some()
}

impl Inquiry<'_> {
    /// Finds the symptom, and what the rules of `check` say. Returns why no experiment can follow.
    fn observe(&mut self) -> Result<Option<Stop>> {
        self.findings = symptom::by_rules(&self.case)?;
        self.case.right = symptom::right_results(&self.case)?;
        let observation = symptom::by_replay(&self.case, &mut self.findings)?;
        self.case.symptom = observation.symptom;
        if let Some(symptom) = self.case.symptom.as_ref().filter(|_| self.case.hangs()) {
            // Most drivers flush by themselves, so `check` only notes it. This one hangs at that very call.
            let Findings { findings, notes, .. } = &mut self.findings;
            findings.extend(
                notes.extract_if(.., |note| note.kind == "queue-not-flushed" && note.call == symptom.finding.call),
            );
        }
        if self.case.crashes() {
            // The recorded calls crash by themselves, so no unrecorded one need be suspected.
            self.findings.notes.retain(|note| !is_guess_at_host_crash(note));
        }
        let peak_bytes = self.case.outline.peak_bytes;
        let stop = if observation.is_refused {
            Some(Stop::Refusal)
        } else if self.case.trace.header().contents() == Contents::None {
            Some(Stop::NoContents)
        } else if peak_bytes > MAX_FILLED_BYTES {
            let message =
                format!("the trace holds {} at once, which experiments would have to fill", text::size(peak_bytes));
            let note = Finding::new("too-large-to-experiment", message);
            self.findings.notes.push(note.hint("capture a smaller run, or cut it with `cltrace reduce`"));
            Some(Stop::TooLarge)
        } else {
            let noted = fresh_memory::note_harmless_reads(&self.case, &mut self.findings);
            unless_late(self.case.lab, noted)?;
            None
        };
        for finding in self.findings.findings.clone() {
            if symptom::is_cause(&self.case, &finding) {
                self.record_fault(finding);
            }
        }
        Ok(stop)
    }

    /// Returns why it stopped early, if it did.
    fn experiment(&mut self) -> Result<Option<Stop>> {
        for (done, step) in STEPS.iter().enumerate() {
            // The first step gives the line for what `check` has found.
            if done > 0 && self.is_solved() {
                return Ok(Some(Stop::CauseFound));
            }
            match *step {
                Step::Sanitize => self.sanitize()?,
                Step::LocateWrongResult if self.case.wrong_result().is_some() => self.ask_witnesses()?,
                Step::AskWitnesses if self.case.symptom.is_none() && self.case.poll.is_none() => {
                    self.ask_witnesses()?;
                }
                Step::LocateWrongResult | Step::AskWitnesses => {}
                Step::Experiment(looks_for, experiment) => {
                    let mut verdict = self.run_one(experiment)?;
                    let mut known = self.case.faults.len();
                    self.record(looks_for, &verdict);
                    self.take(verdict);
                    // An experiment stops at the first fault that it finds, and passes over those that are known.
                    while self.case.faults.len() > known && !self.is_solved() {
                        known = self.case.faults.len();
                        verdict = self.run_one(experiment)?;
                        self.take(verdict);
                    }
                }
            }
        }
        Ok(None)
    }

    /// All that the checks find is told, since one run has found it.
    fn sanitize(&mut self) -> Result<()> {
        self.case.checks = sanitizer::check(&self.case)?;
        self.record(sanitizer::LOOKS_FOR, &self.case.checks.verdict(&self.case));
        for note in self.case.checks.notes.clone() {
            // `check` may have said the same, without the line.
            self.findings
                .notes
                .retain(|known| (known.kind, known.call) != (note.kind, note.call) || known.confidence.is_some());
            add_once(&mut self.findings.notes, note);
        }
        for finding in self.case.checks.findings.clone() {
            if self.adds_to_rule(&finding) {
                continue;
            }
            // Most drivers agree on what an overflow or a conversion gives, so something else may be the cause.
            if finding.confidence == Some("possible") || !finding.spoils_results() {
                self.case.suspicions.push(finding);
            } else {
                self.findings.findings.push(finding.clone());
                self.record_fault(finding);
            }
        }
        Ok(())
    }

    fn run_one(&mut self, experiment: fn(&Case) -> Result<Verdict>) -> Result<Verdict> {
        // Once a fault accounts for one difference between the devices, the next one is due.
        if !self.is_solved() && self.case.disagreement.as_ref().is_some_and(|seen| self.case.is_spoilt(seen.seen_at)) {
            self.ask_witnesses()?;
        }
        experiment(&self.case)
    }

    fn ask_witnesses(&mut self) -> Result<()> {
        if !self.case.launches().is_empty() {
            self.case.poll = witnesses::poll(&self.case)?;
            self.case.disagreement = disagreement::locate(&self.case)?;
            if let Some(seen) = &self.case.disagreement {
                self.differing.extend(seen.differing.iter().map(|&launch| (launch, seen.other)));
            }
        }
        Ok(())
    }

    /// Whether a fault that the user is after has been found, and nothing is left to account for.
    fn is_solved(&self) -> bool {
        let case = &self.case;
        let has_fault = case.faults.iter().any(|fault| case.is_wanted(fault));
        has_fault && !case.scope.keep_going && (case.symptom.is_none() || self.cause.is_some())
    }

    fn record(&mut self, looks_for: &'static str, verdict: &Verdict) {
        let (outcome, reason) = match verdict {
            Verdict::Found(_) | Verdict::Harmless(_) => (Ending::Found, None),
            Verdict::RuledOut => (Ending::RuledOut, None),
            Verdict::NotRun(reason) => (Ending::NotRun, Some(reason.clone())),
        };
        let device = self.case.lab.name(self.case.device);
        self.case.experiments.push(Experiment { looks_for, device, outcome, reason });
    }

    fn take(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Found(findings) => {
                for finding in findings {
                    self.take_finding(finding);
                }
            }
            Verdict::Harmless(note) => self.take_harmless(*note),
            Verdict::RuledOut | Verdict::NotRun(_) => {}
        }
    }

    fn take_finding(&mut self, finding: Finding) {
        if finding.confidence == Some("possible") {
            add_once(&mut self.case.suspicions, finding);
            return;
        }
        // A kernel's second fault may only follow from its first.
        let hides = |known: &Finding| {
            known.kernel == finding.kernel && (known.kind == finding.kind || self.case.is_wanted(known))
        };
        let is_hidden = self.case.faults.iter().any(hides);
        if !self.adds_to_rule(&finding) && !is_hidden {
            self.case.suspicions.retain(|known| (known.kind, known.call) != (finding.kind, finding.call));
            self.findings.findings.push(finding.clone());
            self.record_fault(finding);
        }
    }

    /// Where `check` has faulted the same call, its finding stays and gains the evidence. Returns whether it has.
    fn adds_to_rule(&mut self, finding: &Finding) -> bool {
        for known in &mut self.findings.findings {
            let is_by_rule = known.call == finding.call && known.confidence.is_none();
            if is_by_rule && (known.kind == finding.kind || (known.spoils_results() && self.case.is_wanted(known))) {
                let evidence = format!("a run shows it: {}", finding.message);
                if known.source.is_none() {
                    known.source.clone_from(&finding.source);
                }
                if !known.details.contains(&evidence) {
                    known.details.push(evidence);
                }
                return true;
            }
        }
        false
    }

    fn record_fault(&mut self, fault: Finding) {
        if self.cause.is_none() && self.accounts_for_symptom(&fault) {
            self.cause = Some((fault.kind, fault.call));
        }
        self.case.faults.push(fault);
    }

    fn accounts_for_symptom(&self, fault: &Finding) -> bool {
        match self.case.wrong_result() {
            Some(call) => self.case.reaches(fault, call),
            None => self.case.symptom.is_some(),
        }
    }

    fn take_harmless(&mut self, note: Finding) {
        let is_symptom = self.case.wrong_result().is_some_and(|call| self.case.reaches(&note, call));
        if is_symptom && self.cause.is_none() {
            self.case.symptom = None;
        }
        if self.case.symptom.is_none() {
            self.case.disagreement = None;
        }
        add_once(&mut self.findings.notes, note.clone());
        self.case.harmless.push(note);
    }

    fn close(mut self, stop: Option<Stop>) -> Result<Investigation> {
        let not_run = self.record_rest_as_not_run(stop);
        if stop == Some(Stop::Budget) && self.findings.incomplete.is_empty() {
            let note = Finding::new("budget-spent", "the time ran out before all experiments were done")
                .detail(format!("not ruled out: {}", words::list(not_run)))
                .hint("give it more time with --budget");
            self.findings.notes.push(note);
        }
        self.add_suspicions();
        self.add_unexplained(stop);
        let coverage = coverage::of(&self.case);
        let has_answer = self.findings.findings.iter().any(|finding| self.case.is_wanted(finding));
        if !(has_answer && matches!(stop, Some(Stop::CauseFound | Stop::Refusal))) {
            self.findings.notes.extend(coverage::notes(&self.case, &coverage));
        }
        self.put_in_order();
        let partings = Vec::from_iter(self.follow_first_difference()?);
        let explanation = Explanation { findings: self.findings, tried: self.case.lab.log() };
        Ok(Investigation { explanation, coverage, experiments: self.case.experiments, partings })
    }

    /// Follows the first finding, or else note, that is about a launch whose results differ.
    fn follow_first_difference(&mut self) -> Result<Option<Parting>> {
        let Findings { findings, notes, .. } = &mut self.findings;
        for finding in findings.iter_mut().chain(notes) {
            // What follows from a fault has no meaning.
            if finding.confidence.is_none() || finding.kind == "atomic-order" || finding.spoils_results() {
                continue;
            }
            let is_its = |(launch, _): &&(&Launch, usize)| {
                Some(launch.call) == finding.call && Some(&launch.kernel.name) == finding.kernel.as_ref()
            };
            if let Some(&(launch, other)) = self.differing.iter().find(is_its)
                && self.case.outline.has_source(launch)
            {
                return lines::add_parting(&self.case, launch, other, finding).map(Some);
            }
        }
        Ok(None)
    }

    /// Returns what those experiments look for.
    fn record_rest_as_not_run(&mut self, stop: Option<Stop>) -> Vec<String> {
        let Some(stop) = stop else { return Vec::new() };
        let mut rest = Vec::new();
        for step in &STEPS {
            let looks_for = match *step {
                Step::Sanitize => sanitizer::LOOKS_FOR,
                Step::Experiment(looks_for, _) => looks_for,
                Step::LocateWrongResult | Step::AskWitnesses => continue,
            };
            if self.case.experiments.iter().all(|done| done.looks_for != looks_for) {
                self.record(looks_for, &Verdict::not_run(stop.reason()));
                rest.push(looks_for.into());
            }
        }
        rest
    }

    /// A suspicion becomes a finding only where no run has shown a fault that accounts for the same. One that the
    /// checks have seen for certain is told in any case.
    fn add_suspicions(&mut self) {
        let is_solved = self.is_solved();
        for suspicion in std::mem::take(&mut self.case.suspicions) {
            if !is_solved && !suspicion.call.is_some_and(|call| self.case.is_spoilt(call)) {
                self.findings.findings.push(suspicion.clone());
                self.record_fault(suspicion);
            } else if suspicion.confidence == Some("certain") {
                self.later_findings.push(suspicion);
            }
        }
    }

    fn add_unexplained(&mut self, stop: Option<Stop>) {
        let case = &self.case;
        let is_symptom_left = case.symptom.is_some() && self.cause.is_none();
        let is_difference_left =
            case.disagreement.as_ref().is_some_and(|seen| !case.is_spoilt(seen.seen_at) && seen.first().is_some());
        if (is_symptom_left || (is_difference_left && stop != Some(Stop::CauseFound)))
            && let Some(unexplained) = symptom::unexplained(case, stop == Some(Stop::Budget))
        {
            // A witness that merely differs is no fault of this device's.
            let is_alone = case.poll.as_ref().is_some_and(|poll| poll.with.is_empty());
            let is_gross = case.disagreement.as_ref().is_some_and(|disagreement| disagreement.is_gross);
            if is_symptom_left || (is_gross && is_alone) {
                self.findings.findings.push(unexplained);
            } else {
                self.findings.notes.push(unexplained);
            }
        }
        // No experiment can confirm what `check` suspects of a crash in the host, but none has found better.
        if case.faults.is_empty() {
            let Findings { findings, notes, .. } = &mut self.findings;
            findings.extend(notes.extract_if(.., |note| is_guess_at_host_crash(note)));
        }
    }

    /// The findings in the order of their calls, with the symptom folded under its cause.
    fn put_in_order(&mut self) {
        let case = &self.case;
        let Findings { findings, notes, .. } = &mut self.findings;
        // A limit that the device turned out not to enforce is not why anything went wrong.
        let was_taken = |call| case.trace.calls_from(call).next().is_some_and(|call| call.succeeded());
        let is_idle = |finding: &Finding| {
            let is_by_rule = finding.statuses.is_none() && finding.confidence.is_none();
            is_by_rule && !finding.spoils_results() && finding.call.is_some_and(was_taken)
        };
        findings.sort_by_cached_key(|finding| (is_idle(finding), finding.call.unwrap_or(u64::MAX)));
        if let Some(symptom) = &case.symptom
            && let Some(cause) = findings.iter_mut().find(|finding| Some((finding.kind, finding.call)) == self.cause)
        {
            cause.details.push(format!("seen as: {}", symptom.finding.message));
            cause.folded += symptom.finding.folded;
        }
        findings.append(&mut self.later_findings);
        notes.extend(findings.extract_if(.., |finding| case.is_in_other_kernel(finding)));
    }
}
