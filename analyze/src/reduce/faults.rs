//! The faults of a trace that are not its failure. A step must bring in no new one: a test case that
//! reads outside a buffer proves nothing about a driver.

use std::collections::BTreeSet;
use std::time::Duration;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};

use super::judge::Judge;
use super::search::Effect;
use crate::lab::good::work_items;
use crate::lab::outcome::passes;
use crate::lab::runs::both;
use crate::lab::simulator::FEW_ITEMS;
use crate::lab::{PATTERN, deadline, oclgrind};
use crate::{Finding, Result, check, diff, sanitize};

const CHECKS_TIMEOUT: Duration = Duration::from_secs(10);
/// No statement can be cut without the checks, so there they may take longer.
const SOURCE_CHECKS_TIMEOUT: Duration = Duration::from_secs(40);

/// How closely kernels are looked at.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Checks {
    #[default]
    Usual,
    /// The same, with more time.
    Patient,
    /// With that time, also for what `sanitize` lets a real program do.
    Strict,
}

#[derive(Clone, Default)]
pub struct Faults {
    pub checks: Checks,
    found: BTreeSet<Fault>,
    /// Results change with what lies round the buffers, or in fresh ones, or from run to run.
    is_unsteady: bool,
    /// What checks inside the kernels find; `None` where they could not look at all launches.
    inside: Option<BTreeSet<Fault>>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Fault {
    kind: &'static str,
    kernel: Option<String>,
    /// Its argument and the text of its line, which an edit of the source changes.
    place: String,
    spoils_results: bool,
}

impl Fault {
    fn of(finding: &Finding) -> Self {
        // Which of its two lines a race is seen at varies.
        let line = if finding.kind == "data-race" { None } else { finding.source.as_ref().map(|source| &source.text) };
        let place = format!("{:?} {line:?}", finding.argument);
        Self { kind: finding.kind, kernel: finding.kernel.clone(), place, spoils_results: finding.spoils_results() }
    }

    fn with_guards(kind: &'static str, place: String) -> Self {
        Self { kind, kernel: None, place, spoils_results: true }
    }
}

/// Whether Oclgrind is here, and would get to the end of the trace soon.
fn can_simulate(judge: &Judge, trace: &Trace) -> bool {
    let devices = judge.runner.devices();
    let hangs_there = judge.hang_ms.is_some() && (judge.witness.is_none() || devices[judge.device].is_oclgrind());
    devices.iter().any(|device| device.is_oclgrind()) && !hangs_there && (1..=FEW_ITEMS).contains(&work_items(trace))
}

/// By `sanitize`, on the good device if there is one; failing that, by Oclgrind.
fn faults_inside(judge: &Judge, trace: &Trace, checks: Checks) -> Result<Option<Vec<Finding>>> {
    let timeout = if checks == Checks::Usual { CHECKS_TIMEOUT } else { SOURCE_CHECKS_TIMEOUT };
    let device = judge.data_source();
    let would_hang = judge.hang_ms.is_some() && device == judge.device;
    if work_items(trace) > 0 && !would_hang {
        let options = sanitize::Options {
            limit_ms: deadline::milliseconds(timeout),
            is_strict: checks == Checks::Strict,
            compares: checks == Checks::Strict,
            ..Default::default()
        };
        let sanitized = sanitize::sanitize(judge.runner, trace, device, &options)?;
        if sanitized.is_finished() {
            let mut findings = sanitized.findings.findings;
            if sanitized.coverage.partly_checked > 0 {
                findings.push(Finding::new("not-checked", ""));
            }
            // The checks give the compiler other code. So this shows where a step has run into a bug of the good driver.
            if sanitized.same_results == Some(false) {
                findings.push(Finding::new("checks-change-results", ""));
            }
            return Ok(Some(findings));
        }
    }
    if can_simulate(judge, trace) { oclgrind::faults(judge.runner, trace, timeout) } else { Ok(None) }
}

impl Faults {
    /// Looks by rule, with guard bands of `guard_bytes` on the witness, and inside the kernels.
    pub fn of(judge: &Judge, trace: &Trace, guard_bytes: u32, checks: Checks) -> Result<Self> {
        let guard = || match judge.witness {
            Some(witness) if work_items(trace) > 0 => Self::with_guards(judge, trace, witness, guard_bytes),
            _ => Ok(Self::default()),
        };
        let (inside, mut faults) = both(|| faults_inside(judge, trace, checks), guard)?;
        faults.checks = checks;
        faults.inside = inside.map(|findings| findings.iter().map(Fault::of).collect());
        faults.found.extend(check::check(trace, None)?.findings.iter().map(Fault::of));
        Ok(faults)
    }

    fn with_guards(judge: &Judge, trace: &Trace, witness: usize, guard_bytes: u32) -> Result<Self> {
        let fill = Some(PATTERN.into());
        let contents = Contents::Differences.into();
        let settings = Settings { guard_bytes, guard_fill: PATTERN.into(), fill, contents, ..judge.settings() };
        let replay = judge.runner.run(trace, witness, &settings)?;
        let strays = replay.calls().flat_map(|call| call.facts().stray_writes.clone());
        let mut found: BTreeSet<_> =
            strays.map(|stray| Fault::with_guards("out-of-bounds-write", stray.object.to_string())).collect();
        if !passes(trace, &replay) {
            found.insert(Fault::with_guards("crash", String::new()));
        }
        let is_unsteady = !diff::diff(trace, &replay, &diff::Options::default())?.differences.is_empty();
        Ok(Self { found, is_unsteady, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty() && !self.is_unsteady && self.inside.as_ref().is_none_or(BTreeSet::is_empty)
    }

    pub fn are_kernels_checked(&self) -> bool {
        self.inside.is_some()
    }

    /// The kind of a fault inside a kernel that leaves results undefined.
    pub fn undefined_behaviour(&self) -> Option<&'static str> {
        self.inside.iter().flatten().find(|fault| fault.spoils_results).map(|fault| fault.kind)
    }

    /// Whether all of them were there `before`. After a step that takes memory or code away, doubt counts against.
    pub fn are_among(&self, before: &Self, effect: Effect) -> bool {
        let shrank_memory = effect == Effect::Bounds;
        let is_subset = |now: &BTreeSet<Fault>, before: &BTreeSet<Fault>| match effect {
            Effect::Source => {
                now.iter().all(|new| before.iter().any(|old| (old.kind, &old.kernel) == (new.kind, &new.kernel)))
            }
            _ => now.is_subset(before),
        };
        let inside = match (&self.inside, &before.inside) {
            (Some(now), Some(before)) => is_subset(now, before),
            (Some(now), None) => now.is_empty() || effect < Effect::Source,
            (None, _) => effect != Effect::Source && !(self.is_unsteady && shrank_memory),
        };
        inside && is_subset(&self.found, &before.found) && (before.is_unsteady || !self.is_unsteady)
    }
}
