//! Finds the freedom of the drivers without which two devices that disagree would agree.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::disagreement::Disagreement;
use super::experiment::Verdict;
use super::remedies::{self, Remedy};
use super::{atomics, checks, device_dependence, group_size, symptom, witnesses};
use crate::lab::{changes, locate};
use crate::trace::outline::Launch;
use crate::{Finding, Result};

pub fn find(case: &Case) -> Result<Verdict> {
    let Some(disagreement) = &case.disagreement else { return against_recording(case) };
    let Some(first) = disagreement.first() else {
        return Ok(Verdict::not_run("no kernel is known to be the first that differs"));
    };
    if case.is_spoilt(disagreement.seen_at) {
        return Ok(Verdict::not_run("a known fault spoils the results"));
    }
    if let Some(verdict) = order_of_atomics(case, disagreement)? {
        return Ok(verdict);
    }
    if let found @ Verdict::Found(_) = checks::one_by_one(case, &[first])? {
        return Ok(found);
    }
    if let Some(cause) = by_remedies(case, disagreement, first)? {
        return Ok(conclude(case, disagreement, cause, true));
    }
    if let Some(cause) = undefined_behaviour(case, disagreement, first)? {
        return Ok(conclude(case, disagreement, cause, false));
    }
    if let Some(cause) = rounding(case, disagreement, first)? {
        return Ok(conclude(case, disagreement, cause, true));
    }
    if let Some(cause) = device_dependence::find(case, disagreement, first)? {
        return Ok(conclude(case, disagreement, cause, false));
    }
    if !case.outline.has_source(first) {
        return Ok(Verdict::NotRun(format!("the trace has no source for `{}`", first.kernel.name)));
    }
    Ok(Verdict::RuledOut)
}

/// Rounding that only a witness shows is a note, unless the recording may be the wrong run.
fn conclude(case: &Case, disagreement: &Disagreement, cause: Finding, is_rounding: bool) -> Verdict {
    let cause = disagreement.with_evidence(cause);
    let may_be_wrong = case.symptom.is_some() || (disagreement.is_gross && case.is_right_device(case.device));
    if is_rounding && !may_be_wrong { Verdict::harmless(cause) } else { Verdict::found(cause) }
}

fn order_of_atomics(case: &Case, disagreement: &Disagreement) -> Result<Option<Verdict>> {
    let Some(launch) = disagreement.differing.iter().find(|launch| atomics::are_used(launch)) else { return Ok(None) };
    if let Some(known) = case.harmless.iter().find(|note| case.reaches(note, disagreement.seen_at)) {
        return Ok(Some(Verdict::harmless(known.clone())));
    }
    let devices = [case.device, disagreement.other];
    let replay = |device| witnesses::replay(case, device, case.baseline());
    let replays = [replay(devices[0])?, replay(devices[1])?];
    for change in changes::changes(&replays[0], &replays[1]) {
        if change.place.call == disagreement.seen_at && atomics::only_reorder(case, &change, &replays)? {
            let evidence = format!("{} give the same values but for order or rounding", case.lab.names(&devices));
            return Ok(Some(atomics::harmless(launch, "likely", evidence)));
        }
    }
    Ok(None)
}

/// How far two devices agree under a remedy.
enum Agreement {
    Whole,
    /// The first call on the way to the symptom at which they still differ.
    Until(u64),
    /// The remedy makes one of them fail.
    Unknown,
}

fn by_remedies(case: &Case, disagreement: &Disagreement, first: &Launch) -> Result<Option<Finding>> {
    let devices = [case.device, disagreement.other];
    let mut remedies = remedies::applicable(case, &disagreement.differing, &devices)?;
    remedies.extend(Remedy::combined(&remedies));
    let mut partial = None;
    for remedy in remedies {
        case.lab.begin(remedy.change.clone(), &devices);
        let finding = |confidence| -> Result<Finding> {
            let launch = changed_by(case, disagreement, &remedy)?.unwrap_or(first);
            let evidence = format!("{} differ, and agree with {}", case.lab.names(&devices), remedy.change);
            Ok(remedy.finding(launch, confidence).detail(evidence))
        };
        match agreement(case, disagreement, &remedy)? {
            Agreement::Whole => {
                case.lab.end(witnesses::describe(Some(true)));
                return Ok(Some(finding("certain")?));
            }
            Agreement::Until(call) if call > first.call && partial.is_none() => {
                case.lab.end(format!("they agree until call {call}"));
                let finding = finding("likely")?.detail(format!("another difference then follows, at call {call}"));
                partial = Some(finding);
            }
            Agreement::Until(_) => case.lab.end(witnesses::describe(Some(false))),
            Agreement::Unknown => case.lab.end(witnesses::describe(None)),
        }
    }
    Ok(partial)
}

fn agreement(case: &Case, disagreement: &Disagreement, remedy: &Remedy) -> Result<Agreement> {
    let seen_at = disagreement.seen_at;
    let settings = remedy.apply(disagreement.with_snapshots(case));
    witnesses::prepare(case, &[case.device, disagreement.other], &settings)?;
    let ours = witnesses::replay(case, case.device, settings.clone())?;
    let theirs = witnesses::replay(case, disagreement.other, settings)?;
    if !case.passes(&ours) || !case.passes(&theirs) {
        return Ok(Agreement::Unknown);
    }
    let upstream = case.outline.upstream(seen_at);
    let is_on_the_way = |call: &u64| *call == seen_at || upstream.iter().any(|launch| launch.call == *call);
    let differences = witnesses::compare(&theirs, &ours).differences;
    let calls = differences.iter().filter(|difference| difference.data().is_some()).map(|difference| difference.call);
    Ok(calls.filter(is_on_the_way).min().map_or(Agreement::Whole, Agreement::Until))
}

/// Of the launches that differ, the one whose results the remedy puts right.
fn changed_by<'a>(case: &Case, disagreement: &Disagreement<'a>, remedy: &Remedy) -> Result<Option<&'a Launch>> {
    if disagreement.differing.len() <= 1 {
        return Ok(None);
    }
    let settings = disagreement.with_snapshots(case);
    let mut changes = Vec::new();
    for device in [case.device, disagreement.other] {
        let before = witnesses::replay(case, device, settings.clone())?;
        let after = witnesses::replay(case, device, remedy.apply(settings.clone()))?;
        changes.extend(changes::changes(&before, &after));
    }
    let mut changed = disagreement.differing.clone();
    changed.retain(|launch| changes.iter().any(|change| change.place.call == launch.call));
    // Earlier kernels may change harmlessly. One that goes beyond the tolerance by itself is the cause.
    if let Some(&last) = changed.last()
        && agree_alone(case, last, disagreement.other)? == Some(false)
    {
        return Ok(Some(last));
    }
    Ok(changed.first().copied())
}

/// Whether the device and `other` agree on a launch when both get the same inputs.
fn agree_alone(case: &Case, launch: &Launch, other: usize) -> Result<Option<bool>> {
    let devices = [case.device, other];
    case.lab.begin(format!("`{}` alone, on the same inputs", launch.kernel.name), &devices);
    let agree = match case.lab.launch_alone(launch, other)? {
        Some(alone) => case.agree_on(&alone, devices, &Settings { fill: Some(0), ..Settings::default() })?,
        None => None,
    };
    case.lab.end(witnesses::describe(agree));
    Ok(agree)
}

fn undefined_behaviour(case: &Case, disagreement: &Disagreement, first: &Launch) -> Result<Option<Finding>> {
    let is_in_first =
        |found: &&Finding| found.kernel.as_ref() == Some(&first.kernel.name) && found.confidence == Some("certain");
    if let Some(found) = case.suspicions.iter().find(is_in_first) {
        return Ok(Some(found.clone().detail("this is the first kernel whose results differ")));
    }
    group_size::matters(case, first, [case.device, disagreement.other])
}

/// The difference starts in the last digits: in this launch, or in an earlier one that this only magnifies.
fn rounding(case: &Case, disagreement: &Disagreement, first: &Launch) -> Result<Option<Finding>> {
    let earlier = disagreement.differing.iter().rev().nth(1);
    let launch = match earlier {
        Some(&earlier) if agree_alone(case, first, disagreement.other)? == Some(true) => earlier,
        _ if disagreement.starts_slight && case.freedoms(first).is_none_or(|freedoms| freedoms.uses_floats) => first,
        _ => return Ok(None),
    };
    let message =
        format!("rounds otherwise on {} than on {}", case.lab.name(case.device), case.lab.name(disagreement.other));
    let hint =
        "division, built-in functions and image filters may differ in their last digits: compare with a tolerance";
    Ok(Some(launch.finding("rounding-differs", "likely", message).hint(hint)))
}

/// No device here gives the right results, so remedies can be tried on one side only.
fn against_recording(case: &Case) -> Result<Verdict> {
    let Some(call) = case.wrong_result() else {
        let has_witness = case.poll.as_ref().is_some_and(|poll| !poll.with.is_empty() || !poll.against.is_empty());
        if has_witness || case.launches().is_empty() {
            return Ok(Verdict::RuledOut);
        }
        return Ok(Verdict::not_run("there are no results of two devices to compare"));
    };
    if case.is_spoilt(call) {
        return Ok(Verdict::not_run("a known fault spoils the results"));
    }
    let upstream = case.outline.upstream(call);
    let replay = |settings: Settings| case.lab.replay(case.device, &settings);
    let plain = replay(case.baseline())?;
    let mut possible = None;
    for remedy in remedies::applicable(case, &upstream, &[case.device])? {
        case.lab.begin(remedy.change.clone(), &[case.device]);
        let changed = replay(remedy.apply(case.baseline()))?;
        if !case.passes(&changed) {
            case.lab.end("it does not run");
            continue;
        }
        if witnesses::agree(&plain, &changed) {
            case.lab.end("same results");
            continue;
        }
        let first_changed = locate::first_wrong(case.outline, call, |calls| {
            let stepped = case.with_snapshots(case.baseline(), call, calls);
            Ok(changes::first_among(&replay(stepped.clone())?, &replay(remedy.apply(stepped))?, calls))
        })?;
        let Some(launch) = first_changed else {
            case.lab.end("other results, but not on the way to the wrong one");
            continue;
        };
        if !symptom::compare_with_right(case, remedy.apply(case.baseline()))?.has_data_difference() {
            case.lab.end("the right results");
            let evidence = format!("with {}, {} gives the right results", remedy.change, case.lab.name(case.device));
            return Ok(Verdict::found(remedy.finding(launch, "likely").detail(evidence)));
        }
        case.lab.end("other results, but not the right ones");
        let evidence =
            format!("its results change with {}; no device here gives the right ones, to make sure", remedy.change);
        possible.get_or_insert(remedy.finding(launch, "possible").detail(evidence));
    }
    Ok(possible.map_or(Verdict::not_run("no device here gives the right results"), Verdict::found))
}
