//! Finds out what goes wrong: by the rules of `check`, and by a strict replay.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::{Api, Param, Value, text};

use super::blame;
use super::case::Case;
use crate::diff::{self, Comparison, Difference, What};
use crate::lab::good::{self, Good};
use crate::lab::{simulator, verdict};
use crate::trace::ending::Fatal;
use crate::trace::results::with_results;
use crate::trace::sources;
use crate::{Finding, Findings, Result, Runner, check};

/// Wrong data, a crash or a hang: something that does not name its own cause.
pub struct Symptom {
    pub finding: Finding,
    /// `None` for wrong data.
    pub fatal: Option<Fatal>,
}

#[derive(Default)]
pub struct Observation {
    pub symptom: Option<Symptom>,
    /// Before any symptom, the device refuses a call even with adaptations.
    pub is_refused: bool,
}

pub fn by_rules(case: &Case) -> Result<Findings> {
    case.lab.begin("the rules of `check`", &[case.device]);
    let mut findings = check::check(case.trace, Some(&case.lab.devices()[case.device]))?;
    case.lab.end(text::count(findings.findings.len() as u64, "finding"));
    findings.notes.retain(|note| note.kind != "leak");
    Ok(findings)
}

/// The trace with the results that it should give.
pub fn right_results(case: &Case) -> Result<Trace> {
    match case.good {
        Some(good) => Ok(good::resolve(case.lab, case.trace, Some(case.device), Some(good))?.trace),
        None => Ok(case.trace.clone()),
    }
}

/// Replays the trace, and adds to `findings` what needs no further cause.
pub fn by_replay(case: &Case, findings: &mut Findings) -> Result<Observation> {
    let mut comparison = strict_replay(case)?;
    let first_refused =
        comparison.differences.iter().position(|found| is_refusal(found) || is_foreign_binary(case, found));
    if let Some(index) = first_refused {
        let refused = &comparison.differences[index];
        if is_foreign_binary(case, refused) {
            findings.findings.retain(|finding| finding.call != Some(refused.call));
        } else {
            add_refusal(findings, comparison.findings.findings[index].clone());
        }
        case.lab.begin("a replay adapted to the device", &[case.device]);
        comparison = replay_until_wrong(case, Settings::default())?;
        case.lab.end(describe(&comparison));
    }
    // Edited sources are not meant to give the recorded results.
    let has_right_results = case.good.is_some() || case.scope.sources.as_ref().is_none_or(Vec::is_empty);
    let mut seen = Observation::default();
    for (finding, difference) in comparison.findings.findings.into_iter().zip(&comparison.differences) {
        let fatal = match difference.what {
            What::Status(_) | What::Build(_) => {
                seen.is_refused |= seen.symptom.is_none();
                add_refusal(findings, finding);
                continue;
            }
            What::Calls => {
                findings.findings.push(finding);
                continue;
            }
            What::Crash(signal) => Some(Fatal::Crash(signal)),
            What::Hang => Some(Fatal::Hang),
            What::Data(_) | What::Printf if has_right_results => None,
            What::Data(_) | What::Printf => continue,
        };
        if let Some(symptom) = &mut seen.symptom {
            symptom.finding.folded += 1 + finding.folded;
        } else if !seen.is_refused {
            seen.symptom = Some(Symptom { finding, fatal });
        }
    }
    findings.notes.extend(comparison.findings.notes);
    findings.incomplete.extend(comparison.findings.incomplete);
    Ok(seen)
}

/// Whether a finding that took no experiment leaves nothing to look for.
pub fn is_cause(case: &Case, finding: &Finding) -> bool {
    if finding.spoils_results() {
        return true;
    }
    let Some(call) = finding.call else { return false };
    if let Some(symptom) = &case.symptom {
        // The crash is in the very call that `check` has faulted.
        return symptom.fatal.is_some() && symptom.finding.call == Some(call);
    }
    // The program gave up at a call that was refused, so it has no results to be wrong.
    let is_after_launches = case.outline.launches.last().is_none_or(|launch| launch.call < call);
    is_after_launches && case.trace.calls_from(call).next().is_some_and(|call| !call.succeeded() && !call.in_flight())
}

fn strict_replay(case: &Case) -> Result<Comparison> {
    let strict = Settings { strict: true, ..Settings::default() };
    case.lab.begin("a strict replay", &[case.device]);
    let mut comparison = replay_until_wrong(case, strict.clone())?;
    // A driver that compiles at the first launch can look hung once; the next run finds its cache warm.
    let is_wait = |difference: &Difference| {
        matches!(difference.what, What::Hang) && !difference.function.is_some_and(|api| api.is_launch())
    };
    if comparison.differences.iter().any(is_wait) && case.lab.has_time_for_hangs(2) {
        comparison = compare_with_right(case, strict)?;
    }
    case.lab.end(describe(&comparison));
    Ok(comparison)
}

/// Wrong data takes several runs to confirm, which on a simulator is better done with the start of the trace.
fn replay_until_wrong(case: &Case, settings: Settings) -> Result<Comparison> {
    if case.simulator.device == Some(case.device)
        && !matches!(case.good, Some(Good::Trace(_)))
        && let Some(last_call) = simulator::early_result(case.outline)
    {
        let start = compare_with_right(case, Settings { last_call, ..settings.clone() })?;
        if !start.differences.is_empty() {
            return Ok(start);
        }
    }
    compare_with_right(case, settings)
}

/// Replays on the device, and compares with the right results.
pub fn compare_with_right(case: &Case, settings: Settings) -> Result<Comparison> {
    let options = diff::Options::default();
    if let Some(Good::Trace(other)) = case.good
        && !other.is_replay()
        && !work(other).eq(work(case.trace))
    {
        let replay = case.lab.run(case.trace, case.device, &settings)?;
        return Ok(diff::diff_with_good(&with_results(case.trace, &replay)?, other, &options));
    }
    Ok(verdict::replay(case.lab, &case.right, case.device, &settings, &options)?.comparison)
}

/// What a recording asks of its device. A program may pick its kernels, options and sizes by the device.
fn work(trace: &Trace) -> impl Iterator<Item = (Api, [Value; 5])> {
    let chosen = [Param::sources, Param::options, Param::name, Param::global_size, Param::local_size];
    trace.calls().map(move |call| (call.api(), chosen.map(|param| call.get(param).clone())))
}

fn describe(comparison: &Comparison) -> String {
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
    let is_recorded_here = good::device_of(case.lab, case.trace) == Some(case.device);
    let Some(call) = case.trace.calls_from(difference.call).next() else { return false };
    !is_recorded_here && call.succeeded() && sources::takes_binary(case.trace, &call)
}

/// The replay's finding has the statuses and the build log; `check` may have the better reason.
fn add_refusal(findings: &mut Findings, refusal: Finding) {
    match findings.findings.iter_mut().find(|known| known.call == refusal.call) {
        Some(known) if known.kind == refusal.kind => *known = refusal,
        Some(known) => {
            known.statuses = refusal.statuses;
            known.folded = refusal.folded;
        }
        None => findings.findings.push(refusal),
    }
}

/// The symptom, placed as well as is known, with the admission that its cause is not.
pub fn unexplained(case: &Case, is_out_of_time: bool) -> Option<Finding> {
    let admission = if is_out_of_time { "the time ran out before a cause was found" } else { "no cause was found" };
    let mut finding = if let Some(disagreement) = &case.disagreement
        && let Some(first) = disagreement.first()
    {
        let devices = case.lab.names(&[case.device, disagreement.other]);
        let message = format!("is the first that differs between {devices}; {admission}");
        disagreement.with_evidence(first.finding("cause-unknown", "possible", message))
    } else {
        let seen = case.symptom.as_ref()?.finding.clone();
        Finding { message: format!("{}; {admission}", seen.message), confidence: Some("possible"), ..seen }
    };
    if let Some(poll) = &case.poll
        && poll.against.is_empty()
        && !poll.with.is_empty()
    {
        let alike = case.lab.names(&[&[case.device], &poll.with[..]].concat());
        finding.details.push(format!("{alike} give the same, so the other run is the odd one"));
    }
    if let Some(experiment) = case.experiments.iter().find(|experiment| experiment.looks_for == blame::LOOKS_FOR)
        && let Some(reason) = &experiment.reason
    {
        finding.details.push(format!("no driver is blamed: {reason}"));
    }
    Some(finding.hint(format!("`cltrace reduce --device {}` makes the case smaller", case.device)))
}
