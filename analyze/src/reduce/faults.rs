//! The faults of a trace that are not its failure. A step must bring in no new one: a test case that
//! reads outside a buffer proves nothing about a driver.

use std::collections::BTreeSet;
use std::time::Duration;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};

use super::judge::Judge;
use crate::lab::good::work_items;
use crate::lab::outcome::passes;
use crate::lab::runs::both;
use crate::lab::simulator::FEW_ITEMS;
use crate::lab::{PATTERN, deadline, oclgrind};
use crate::{Finding, Result, check, diff, sanitize};

const CHECKS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Faults {
    found: BTreeSet<String>,
    /// Results change with what lies round the buffers, or in fresh ones, or from run to run.
    is_unsteady: bool,
    /// What checks inside the kernels find; `None` where they could not look at all launches.
    inside: Option<BTreeSet<String>>,
}

fn name(finding: &Finding) -> String {
    // Which of its two lines a race is seen at varies.
    let line = if finding.kind == "data-race" { None } else { finding.source.as_ref().map(|source| &source.text) };
    format!("{} {:?} {:?} {line:?}", finding.kind, finding.kernel, finding.argument)
}

/// Whether Oclgrind is here, and would get to the end of the trace soon.
fn can_simulate(judge: &Judge, trace: &Trace) -> bool {
    let devices = judge.runner.devices();
    let hangs_there = judge.hang_ms.is_some() && (judge.witness.is_none() || devices[judge.device].is_oclgrind());
    devices.iter().any(|device| device.is_oclgrind()) && !hangs_there && (1..=FEW_ITEMS).contains(&work_items(trace))
}

/// By `sanitize`, on the good device if there is one; failing that, by Oclgrind.
fn faults_inside(judge: &Judge, trace: &Trace) -> Result<Option<Vec<Finding>>> {
    let device = judge.data_source();
    let would_hang = judge.hang_ms.is_some() && device == judge.device;
    if work_items(trace) > 0 && !would_hang {
        let options = sanitize::Options { limit_ms: deadline::milliseconds(CHECKS_TIMEOUT), ..Default::default() };
        let sanitized = sanitize::sanitize(judge.runner, trace, device, &options)?;
        if sanitized.is_finished() {
            return Ok(Some(sanitized.findings.findings));
        }
    }
    if can_simulate(judge, trace) { oclgrind::faults(judge.runner, trace, CHECKS_TIMEOUT) } else { Ok(None) }
}

impl Faults {
    /// Looks by rule, with guard bands of `guard_bytes` on the witness, and inside the kernels.
    pub fn of(judge: &Judge, trace: &Trace, guard_bytes: u32) -> Result<Self> {
        let guard = || match judge.witness {
            Some(witness) if work_items(trace) > 0 => Self::with_guards(judge, trace, witness, guard_bytes),
            _ => Ok(Self::default()),
        };
        let (inside, mut faults) = both(|| faults_inside(judge, trace), guard)?;
        faults.inside = inside.map(|findings| findings.iter().map(name).collect());
        faults.found.extend(check::check(trace, None)?.findings.iter().map(name));
        Ok(faults)
    }

    fn with_guards(judge: &Judge, trace: &Trace, witness: usize, guard_bytes: u32) -> Result<Self> {
        let fill = Some(PATTERN.into());
        let contents = Contents::Differences.into();
        let settings = Settings { guard_bytes, guard_fill: PATTERN.into(), fill, contents, ..judge.settings() };
        let replay = judge.runner.run(trace, witness, &settings)?;
        let strays = replay.calls().flat_map(|call| call.facts().stray_writes.clone());
        let mut found: BTreeSet<_> = strays.map(|stray| format!("stray write {}", stray.object)).collect();
        if !passes(trace, &replay) {
            found.insert("fails with guard bands".into());
        }
        let is_unsteady = !diff::diff(trace, &replay, &diff::Options::default())?.differences.is_empty();
        Ok(Self { found, is_unsteady, inside: None })
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty() && !self.is_unsteady && self.inside.as_ref().is_none_or(BTreeSet::is_empty)
    }

    /// Whether all of them were there `before`. After a step that `shrank_memory`, doubt counts against.
    pub fn are_among(&self, before: &Self, shrank_memory: bool) -> bool {
        let inside = match (&self.inside, &before.inside) {
            (Some(now), Some(before)) => now.is_subset(before),
            (Some(now), None) => now.is_empty() || !shrank_memory,
            (None, _) => !(self.is_unsteady && shrank_memory),
        };
        inside && self.found.is_subset(&before.found) && (before.is_unsteady || !self.is_unsteady)
    }
}
