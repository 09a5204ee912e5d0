//! Runs the kernels with the checks of `sanitize`: on the device in question, and where that leaves doubt, on another.

use super::case::Case;
use super::experiment::Verdict;
use super::{fresh_memory, witnesses};
use crate::lab::coverage::Extent;
use crate::lab::deadline::{self, Deadline, unless_late};
use crate::sanitize::{self, Checked, Options, Sanitized};
use crate::trace::outline::Launch;
use crate::{Finding, Findings, Result, Runner};

pub const LOOKS_FOR: &str = "faults inside the kernels";

const HANG_TIMEOUT_MS: u64 = 8000;

/// What the checks have seen.
#[derive(Default)]
pub struct Checks {
    /// By a launch's index: the most that was checked of it on any device.
    launches: Vec<Checked>,
    pub findings: Vec<Finding>,
    pub notes: Vec<Finding>,
}

impl Checks {
    pub fn of(&self, launch: &Launch) -> Option<&Checked> {
        self.launches.get(launch.index)
    }

    pub fn is_whole(&self, launch: &Launch) -> bool {
        self.of(launch).is_some_and(|checked| checked.extent == Extent::Whole)
    }

    pub fn has_checked_bounds(&self, launch: &Launch) -> bool {
        self.has_run(launch) && self.of(launch).is_some_and(|checked| !checked.has_unknown_memory)
    }

    /// Whether it ran with checks.
    pub fn has_run(&self, launch: &Launch) -> bool {
        self.of(launch).is_some_and(|checked| checked.extent.rank() > 0)
    }

    /// Oclgrind takes the accesses that atomic operations order for races, so it has no say on those of such a launch.
    pub fn orders_by_atomics(&self, launch: &Launch) -> bool {
        self.of(launch).is_some_and(|checked| checked.orders_by_atomics)
    }

    /// What the run itself shows, apart from its findings.
    pub fn verdict(&self, case: &Case) -> Verdict {
        if !self.findings.is_empty() {
            return Verdict::Found(Vec::new());
        }
        match case.launches().iter().find(|launch| case.is_in_scope(launch) && !self.is_whole(launch)) {
            Some(launch) => Verdict::NotRun(format!("`{}` {}", launch.kernel.name, self.describe(launch))),
            None => Verdict::RuledOut,
        }
    }

    /// It goes on from the kernel's name.
    pub fn describe(&self, launch: &Launch) -> String {
        self.of(launch).map_or("was not checked".into(), |checked| checked.extent.describe())
    }

    fn add_launches(&mut self, launches: Vec<Checked>) {
        for (index, checked) in launches.into_iter().enumerate() {
            match self.launches.get_mut(index) {
                Some(known) if known.extent.rank() < checked.extent.rank() => {
                    *known = Checked { cut_loop: known.cut_loop.take(), ..checked };
                }
                Some(_) => {}
                None => self.launches.push(checked),
            }
        }
    }
}

pub fn check(case: &Case) -> Result<Checks> {
    let mut checks = Checks::default();
    // The symptom may turn out to come from a fault that is ignored.
    let mut last_call = if case.scope.ignore.is_empty() { case.baseline().last_call } else { case.outline.last_call };
    // What follows a fault that `check` has found is only its consequence.
    let wanted = case.faults.iter().filter(|fault| case.is_wanted(fault));
    if let Some(call) = wanted.filter_map(|fault| fault.call).min()
        && !case.scope.keep_going
    {
        last_call = call;
    }
    let launches = case.outline.launches_until(last_call);
    if launches.is_empty() {
        return Ok(checks);
    }
    let mut others = witnesses::all(case);
    others.retain(|&device| !case.lab.devices()[device].is_oclgrind() && case.lab.missing_feature(device).is_none());
    // Checks may be many times slower than the kernel, so only the budget limits them, unless a hang is to be expected.
    let limit_ms = deadline::milliseconds(case.lab.time_left() / 2);
    let timeout_ms = if case.hangs() { HANG_TIMEOUT_MS.min(limit_ms / 3) } else { 0 };
    let options = Options { last_call, limit_ms, timeout_ms, ..Options::default() };
    let first = run(case, case.lab, case.device, &options)?;
    checks.findings = first.findings.findings;
    checks.notes = first.findings.notes;
    checks.notes.retain(|note| note.kind != "not-checked");
    checks.add_launches(first.launches);
    if let Some(&other) = others.first() {
        let is_left = |launch: &Launch| case.outline.has_source(launch) && !checks.has_run(launch);
        if launches.iter().any(is_left) {
            ask_other(case, &mut checks, other, Options { last_call, ..Options::default() })?;
        } else if let Some(doubted) = checks.findings.iter().find(|finding| depends_on_order(finding)) {
            // A driver that gets a kernel wrong may get its checks wrong too.
            let last_call = doubted.call.unwrap_or(last_call);
            let options = Options { last_call, kernel: doubted.kernel.clone(), ..Options::default() };
            ask_other(case, &mut checks, other, options)?;
        }
    }
    let mut found = Findings { findings: checks.findings, notes: checks.notes, ..Findings::default() };
    unless_late(case.lab, fresh_memory::note_harmless_reads(case, &mut found))?;
    Ok(Checks { findings: found.findings, notes: found.notes, ..checks })
}

/// Runs the checks on a second device, for at most half of the time that is left.
fn ask_other(case: &Case, checks: &mut Checks, other: usize, options: Options) -> Result<()> {
    let time = case.lab.time_left() / 2;
    let options = Options { limit_ms: deadline::milliseconds(time.mul_f32(0.75)), ..options };
    let runner = Deadline::after(time).bound(case.lab);
    let Some(second) = unless_late(case.lab, run(case, &runner, other, &options))? else { return Ok(()) };
    confirm(case, checks, &second, other);
    for finding in &second.findings.findings {
        let launches = case.outline.launches_at(finding.call.unwrap_or(0));
        if !launches.iter().any(|launch| checks.has_run(launch)) {
            checks.findings.push(finding.clone().detail(format!("the checks ran on {}", case.lab.name(other))));
        }
    }
    checks.add_launches(second.launches);
    Ok(())
}

/// Whether the finding rests on the driver's keeping work-items apart, and running each statement.
fn depends_on_order(finding: &Finding) -> bool {
    matches!(finding.kind, "data-race" | "barrier-divergence") || finding.kind.starts_with("uninitialised")
}

/// Makes a mere possibility of each such finding in a launch that is clean on the other device.
fn confirm(case: &Case, checks: &mut Checks, second: &Sanitized, other: usize) {
    for finding in checks.findings.iter_mut().filter(|finding| depends_on_order(finding)) {
        let Some(launch) = finding.call.and_then(|call| case.outline.launch(call)) else { continue };
        let is_whole = second.launches.get(launch.index).is_some_and(|checked| checked.extent == Extent::Whole);
        if is_whole && second.findings.findings.iter().all(|theirs| theirs.kernel != finding.kernel) {
            finding.confidence = Some("possible");
            finding.details.push(format!(
                "on {} the same checks find nothing: the kernel takes another path there, or this driver runs it wrongly",
                case.lab.name(other)
            ));
        }
    }
}

fn run(case: &Case, runner: &dyn Runner, device: usize, options: &Options) -> Result<Sanitized> {
    case.lab.begin("the kernels with checks", &[device]);
    let sanitized = sanitize::sanitize(runner, case.trace, device, options)?;
    let coverage = &sanitized.coverage;
    case.lab.end(match sanitized.findings.findings.len() {
        0 if coverage.checked + coverage.partly_checked == 0 => "no launch was checked".into(),
        0 => format!("no fault in {} of {} launches", coverage.checked + coverage.partly_checked, coverage.launches),
        count => cltrace_proto::text::count(count as u64, "fault"),
    });
    Ok(sanitized)
}
