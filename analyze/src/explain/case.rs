//! The facts about one trace on one device, as experiments get them.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use rustc_hash::FxHashSet;

use super::Scope;
use super::disagreement::Disagreement;
use super::experiment::Experiment;
use super::sanitizer::Checks;
use super::symptom::Symptom;
use super::witnesses::{self, Poll};
use crate::kinds::Class;
use crate::lab::good::{self, Good};
use crate::lab::simulator::Simulator;
use crate::lab::{Lab, compiler, locate, outcome};
use crate::sanitize::Freedoms;
use crate::source::{Unit, Uses};
use crate::trace::ending::Fatal;
use crate::trace::outline::{Launch, Outline};
use crate::{Finding, Result, Runner};
use cltrace_proto::state::State;

pub struct Case<'a> {
    pub lab: &'a Lab<'a>,
    pub simulator: &'a Simulator<'a>,
    pub trace: &'a Trace,
    pub outline: &'a Outline,
    /// The device in question.
    pub device: usize,
    pub good: Option<&'a Good>,
    pub scope: &'a Scope,
    /// The trace with the results that it should give.
    pub right: Trace,
    /// What goes wrong on the device.
    pub symptom: Option<Symptom>,
    /// What the checks inside the kernels have seen.
    pub checks: Checks,
    /// Which other devices agree with it, once they have been asked.
    pub poll: Option<Poll>,
    pub disagreement: Option<Disagreement<'a>>,
    /// The faults found so far that can spoil later results, ignored ones too.
    pub faults: Vec<Finding>,
    /// Possible faults that nothing has confirmed.
    pub suspicions: Vec<Finding>,
    /// The differences found so far that are no faults.
    pub harmless: Vec<Finding>,
    /// How the experiments so far have ended.
    pub experiments: Vec<Experiment>,
}

impl<'a> Case<'a> {
    pub fn new(
        lab: &'a Lab,
        simulator: &'a Simulator,
        device: usize,
        good: Option<&'a Good>,
        scope: &'a Scope,
    ) -> Self {
        Self {
            lab,
            simulator,
            trace: lab.trace,
            outline: lab.outline,
            device,
            good,
            scope,
            right: lab.trace.clone(),
            symptom: None,
            checks: Checks::default(),
            poll: None,
            disagreement: None,
            faults: Vec::new(),
            suspicions: Vec::new(),
            harmless: Vec::new(),
            experiments: Vec::new(),
        }
    }

    /// The call that reads back wrong data, where that is the symptom.
    pub fn wrong_result(&self) -> Option<u64> {
        match &self.symptom {
            Some(symptom) if symptom.fatal.is_none() => symptom.finding.call,
            _ => None,
        }
    }

    pub fn crashes(&self) -> bool {
        self.symptom.as_ref().is_some_and(|symptom| matches!(symptom.fatal, Some(Fatal::Crash(_))))
    }

    pub fn hangs(&self) -> bool {
        self.symptom.as_ref().is_some_and(|symptom| symptom.fatal == Some(Fatal::Hang))
    }

    /// The settings that experiments vary. Fresh memory is zero. The run ends with the wrong result, unless
    /// faults beyond its cause are sought.
    pub fn baseline(&self) -> Settings {
        let seeks_more = self.scope.keep_going || self.scope.kernel.is_some() || !self.faults.is_empty();
        let last_call = match self.wrong_result() {
            Some(call) if !seeks_more => self.outline.holder_of(call),
            _ => self.outline.last_call,
        };
        Settings { fill: Some(0), last_call, ..Settings::default() }
    }

    /// `settings` for a run up to the result of call `result`, with snapshots after these launches.
    pub fn with_snapshots(&self, settings: Settings, result: u64, launches: &[u64]) -> Settings {
        locate::with_snapshots(Settings { last_call: self.outline.holder_of(result), ..settings }, launches)
    }

    /// The launches of a baseline run.
    pub fn launches(&self) -> &'a [Launch] {
        self.outline.launches_until(self.baseline().last_call)
    }

    pub fn is_in_scope(&self, launch: &Launch) -> bool {
        self.scope.kernel.as_ref().is_none_or(|name| *name == launch.kernel.name)
    }

    /// Of the launches in scope that are wanted, the first of each kernel.
    pub fn one_of_each_kernel(&self, wanted: impl Fn(&Launch) -> bool) -> Vec<&'a Launch> {
        let mut seen = FxHashSet::default();
        let mut firsts = Vec::new();
        for launch in self.launches() {
            let kernel = (launch.kernel.program, &launch.kernel.name);
            if self.is_in_scope(launch) && !seen.contains(&kernel) && wanted(launch) {
                seen.insert(kernel);
                firsts.push(launch);
            }
        }
        firsts
    }

    /// Whether all its work-items have been through all checks, by `sanitize` or by Oclgrind.
    pub fn is_checked(&self, launch: &Launch) -> bool {
        self.checks.is_whole(launch)
            || (self.simulator.has_checked_whole(launch) && !self.checks.orders_by_atomics(launch))
    }

    /// `None` where its source could not be read.
    pub fn freedoms(&self, launch: &Launch) -> Option<&Freedoms> {
        self.checks.of(launch)?.freedoms.as_deref()
    }

    /// What the launch's kernel uses on any of these devices, whose macros may give it other code.
    pub fn uses(&self, launch: &Launch, devices: &[usize]) -> Result<Uses> {
        let state = State::before(self.trace, launch.call);
        let units = Unit::all(&state, launch.kernel.program);
        let mut all = Uses::default();
        for &device in devices {
            let compiler = compiler::ask(self.lab, self.trace, device, &units)?;
            match compiler.read(&units, |trees| Uses::of(&units, trees, &launch.kernel.name)) {
                Ok(uses) => all.merge(&uses),
                Err(_) => all.merge(&launch.uses),
            }
        }
        Ok(all)
    }

    /// Whether two devices agree on a trace with these settings; `None` where one of them fails.
    pub fn agree_on(&self, trace: &Trace, devices: [usize; 2], settings: &Settings) -> Result<Option<bool>> {
        let run = |device| self.lab.run(trace, device, &witnesses::settings(self, device, settings.clone()));
        let ours = run(devices[0])?;
        let theirs = run(devices[1])?;
        if !outcome::passes(trace, &ours) || !outcome::passes(trace, &theirs) {
            return Ok(None);
        }
        Ok(Some(witnesses::agree(&theirs, &ours)))
    }

    pub fn passes(&self, replay: &Trace) -> bool {
        outcome::passes(self.trace, replay)
    }

    /// Whether the right results come from this device, with this version of its driver.
    pub fn is_right_device(&self, device: usize) -> bool {
        good::device_of(self.lab, &self.right) == Some(device)
    }

    /// Whether a finding is one that the user is after: not ignored, and in no other kernel than the one named.
    pub fn is_wanted(&self, finding: &Finding) -> bool {
        !self.is_in_other_kernel(finding) && !finding.is_named_by(&self.scope.ignore)
    }

    pub fn is_in_other_kernel(&self, finding: &Finding) -> bool {
        matches!((&self.scope.kernel, &finding.kernel), (Some(wanted), Some(own)) if wanted != own)
    }

    /// Whether a fault can have changed what this call reads or does.
    pub fn reaches(&self, fault: &Finding, call: u64) -> bool {
        let Some(at) = fault.call else { return true };
        // Only the harm that a kernel does within its own buffers follows the flow of data.
        let is_misuse = fault.confidence.is_none() && fault.class() != Some(Class::Kernel);
        if self.outline.launches_at(at).is_empty() || fault.kind == "out-of-bounds-write" || is_misuse {
            return true;
        }
        self.outline.upstream(call).iter().any(|launch| Some(&launch.kernel.name) == fault.kernel.as_ref())
    }

    /// Whether a known fault accounts for anything odd at this call.
    pub fn is_spoilt(&self, call: u64) -> bool {
        self.faults.iter().any(|fault| self.reaches(fault, call))
    }

    /// Whether a fault of this kind at this call would be old news. An ignored fault hides only its own kind.
    pub fn is_known(&self, kind: &str, call: u64) -> bool {
        self.faults.iter().any(|fault| (fault.kind == kind || self.is_wanted(fault)) && self.reaches(fault, call))
    }
}
