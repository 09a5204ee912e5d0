//! Finds out what goes wrong: by the rules of `check`, and by a strict replay.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::{Api, Param, Value};

use super::case::Case;
use super::{oclgrind, other_path};
use crate::diff::{self, Comparison, Difference, What};
use crate::lab::good::{self, Good};
use crate::{Finding, Result, Runner, check, verdict};

/// Wrong data, a crash or a hang: something that does not name its own cause.
pub struct Symptom {
    pub finding: Finding,
    pub is_fatal: bool,
}

/// Whether a finding of `check` is of behaviour that is undefined, as opposed to a limit or a refused call.
pub fn spoils_results(finding: &Finding) -> bool {
    const KINDS: [&str; 9] = [
        "host-memory-changed",
        "host-pointer-changed",
        "out-of-bounds-read",
        "out-of-bounds-write",
        "uninitialised-read",
        "unordered-commands",
        "use-after-release",
        "used-while-mapped",
        "user-event-never-set",
    ];
    KINDS.contains(&finding.kind)
}

pub fn observe(case: &mut Case) -> Result<()> {
    case.lab.begin("the rules of `check`", &[case.device]);
    case.findings = check::check(case.trace, Some(&case.lab.devices()[case.device]))?;
    case.lab.end(cltrace_proto::text::count(case.findings.findings.len() as u64, "finding"));
    case.findings.notes.retain(|note| note.kind != "leak");
    case.is_solved = case.findings.findings.iter().any(spoils_results);
    if case.good.is_some() {
        case.right = good::resolve(case.lab, case.trace, Some(case.device), case.good)?.trace;
    }

    case.lab.begin("a strict replay", &[case.device]);
    let mut comparison = replay_until_wrong(case, Settings { strict: true, ..Settings::default() })?;
    // A driver that compiles at the first launch can look hung once; the next run finds its cache warm.
    let is_wait = |difference: &Difference| {
        matches!(difference.what, What::Hang) && !difference.function.is_some_and(|api| api.is_launch())
    };
    if comparison.differences.iter().any(is_wait) && case.lab.has_time_for_hangs(2) {
        comparison = replay(case, Settings { strict: true, ..Settings::default() })?;
    }
    case.has_run = true;
    case.lab.end(outcome(&comparison));
    if let Some(refused) = comparison
        .differences
        .iter()
        .position(|difference| is_refusal(difference) || is_foreign_binary(case, difference))
    {
        let strict = comparison;
        case.lab.begin("a replay adapted to the device", &[case.device]);
        comparison = replay_until_wrong(case, Settings::default())?;
        case.lab.end(outcome(&comparison));
        let difference = &strict.differences[refused];
        if is_foreign_binary(case, difference) {
            case.findings.findings.retain(|finding| finding.call != Some(difference.call));
        } else {
            add_refusal(case, strict.findings.findings[refused].clone());
        }
    }
    for (finding, difference) in comparison.findings.findings.into_iter().zip(&comparison.differences) {
        let is_fatal = matches!(difference.what, What::Crash(_) | What::Hang);
        if is_refusal(difference) {
            case.is_refused |= case.symptom.is_none();
            add_refusal(case, finding);
        } else if matches!(difference.what, What::Calls) {
            case.findings.findings.push(other_path::finding(case, finding));
        } else if case.symptom.is_none() && !case.is_refused {
            case.symptom = Some(Symptom { finding, is_fatal });
        } else if let Some(symptom) = &mut case.symptom {
            symptom.finding.folded += 1 + finding.folded;
        }
    }
    // The program gave up at a call that was refused, so it has no results to be wrong.
    let last_launch = case.outline.launches.last().map_or(0, |launch| launch.call);
    let is_final = |call: u64| {
        call > last_launch
            && case.trace.calls_from(call).next().is_some_and(|call| call.status.is_some_and(|status| status != 0))
    };
    let gave_up =
        case.symptom.is_none() && case.findings.findings.iter().filter_map(|finding| finding.call).any(is_final);
    case.is_solved |= gave_up;
    // A crash in a call that `check` has faulted needs no further cause.
    let crashed_in = case.symptom.as_ref().filter(|symptom| symptom.is_fatal).and_then(|symptom| symptom.finding.call);
    case.is_solved |= crashed_in.is_some() && case.findings.findings.iter().any(|finding| finding.call == crashed_in);
    case.findings.notes.extend(comparison.findings.notes);
    case.findings.incomplete.extend(comparison.findings.incomplete);
    Ok(())
}

/// Wrong data takes three runs to confirm, which on a simulator is better done with the start of the trace.
fn replay_until_wrong(case: &Case, settings: Settings) -> Result<Comparison> {
    if let Some(last_call) = oclgrind::early_result(case).filter(|_| !matches!(case.good, Some(Good::Trace(_)))) {
        let start = replay(case, Settings { last_call, ..settings.clone() })?;
        if !start.differences.is_empty() {
            return Ok(start);
        }
    }
    replay(case, settings)
}

/// Replays on the device, and compares with the right results.
pub fn replay(case: &Case, settings: Settings) -> Result<Comparison> {
    let options = diff::Options::default();
    match case.good {
        Some(Good::Trace(other)) if !other.is_replay() && !work(other).eq(work(case.trace)) => {
            let replay = case.lab.run(case.trace, case.device, &settings)?;
            diff::diff(&crate::trace::results::with_results(case.trace, &replay)?, other, &options)
        }
        _ => Ok(verdict::replay(case.lab, &case.right, case.device, &settings, &options)?.comparison),
    }
}

/// What a recording asks of its device. A program may pick its kernels, options and sizes by the device.
fn work(trace: &Trace) -> impl Iterator<Item = (Api, [Value; 5])> {
    let chosen = ["sources", "options", "name", "global_size", "local_size"];
    trace.calls().map(move |call| (call.api(), chosen.map(|name| call.get(name).clone())))
}

fn outcome(comparison: &Comparison) -> String {
    match comparison.findings.findings.first() {
        None => "no difference".into(),
        Some(Finding { kind, call: Some(call), .. }) => format!("{kind} at call {call}"),
        Some(finding) => finding.kind.into(),
    }
}

fn is_refusal(difference: &Difference) -> bool {
    matches!(difference.what, What::Status(_) | What::Build(_))
}

/// A program that caches binaries would not give one driver's to another: only the replay does.
fn is_foreign_binary(case: &Case, difference: &Difference) -> bool {
    let is_here = case.trace.device().is_some_and(|recorded| recorded.is_same_as(&case.lab.devices()[case.device]));
    let Some(call) = case.trace.calls_from(difference.call).next().filter(|call| call.succeeded() && !is_here) else {
        return false;
    };
    let from_binary = || {
        let state = cltrace_proto::state::State::before(case.trace, call.number);
        state
            .program(call.id(Param::program))
            .is_some_and(|program| program.made_with == Api::clCreateProgramWithBinary)
    };
    call.api() == Api::clCreateProgramWithBinary || from_binary()
}

/// The replay's finding has the statuses and the build log; `check` may have the better reason.
fn add_refusal(case: &mut Case, refusal: Finding) {
    let findings = &mut case.findings.findings;
    match findings.iter_mut().find(|known| known.call == refusal.call) {
        Some(known) if known.kind == refusal.kind => *known = refusal,
        Some(known) => (known.statuses, known.folded) = (refusal.statuses, refusal.folded),
        None => findings.push(refusal),
    }
}
