//! Finds the freedom of the drivers without which two devices that disagree would agree.

use super::case::Case;
use super::disagreement::{Disagreement, close_settings, locate};
use super::outline::Launch;
use super::remedies::{self, Remedy};
use super::{
    arithmetic, atomics, blame, group_size, local_memory, oclgrind, private_memory, results, symptom, witnesses,
};
use crate::{Finding, Result};

pub fn resolve(case: &mut Case) -> Result<()> {
    if case.symptom.is_none() && !case.launches().is_empty() && !case.has_polled {
        case.disagreement = locate(case)?;
    }
    let Some(disagreement) = &case.disagreement else { return against_recording(case) };
    let Some(first) = disagreement.first() else { return Ok(()) };
    let devices = [case.device, disagreement.other];
    let replays =
        [witnesses::run(case, devices[0], case.baseline())?, witnesses::run(case, devices[1], case.baseline())?];
    let change = results::changes(&replays[0], &replays[1])
        .into_iter()
        .find(|change| Some(change.place.call) == disagreement.seen.call);
    if let Some(&launch) = disagreement.differing.iter().find(|launch| atomics::are_used(launch)) {
        if case.varies {
            case.disagreement = None;
            return Ok(());
        } else if change.map_or(Ok(false), |change| atomics::only_reorder(case, &change, &replays))? {
            atomics::note(
                case,
                launch,
                "likely",
                format!("{} give the same values but for order or rounding", case.lab.names(&devices)),
            );
            return Ok(());
        }
    }
    oclgrind::check_alone(case, first)?;
    if case.disagreement.as_ref().is_some_and(|seen| !seen.starts_slight) {
        private_memory::vary_alone(case, first)?;
    }
    let Some(disagreement) = case.disagreement.as_ref().filter(|_| !case.is_solved) else { return Ok(()) };
    let (cause, is_rounding) = match find_cause(case, disagreement, first)? {
        Some(found) => found,
        None => return blame::difference(case, first),
    };
    conclude(case, cause, is_rounding);
    Ok(())
}

/// A cause in the program, and whether it is only a matter of rounding.
fn find_cause(case: &Case, disagreement: &Disagreement, first: &Launch) -> Result<Option<(Finding, bool)>> {
    let devices = [case.device, disagreement.other];
    let remedies = remedies::applicable(case, &disagreement.differing);
    let mut partial = None;
    for remedy in remedies.iter().chain(&Remedy::combined(&remedies)) {
        case.lab.begin(remedy.change.clone(), &devices);
        let left = difference_left(case, disagreement, remedy)?;
        let detail = format!("{} differ, and agree with {}", case.lab.names(&devices), remedy.change);
        let finding = |confidence| {
            Ok::<_, crate::Error>(
                remedy.finding(touched(case, disagreement, remedy)?.unwrap_or(first), confidence).detail(detail),
            )
        };
        match left {
            Some(None) => {
                case.lab.end(verdict(Some(true)));
                return Ok(Some((finding("certain")?, remedy.is_rounding)));
            }
            Some(Some(call)) if call > first.call && partial.is_none() => {
                case.lab.end(format!("they agree until call {call}"));
                partial = Some((
                    finding("likely")?.detail(format!("another difference then follows, at call {call}")),
                    remedy.is_rounding,
                ));
            }
            _ => case.lab.end(verdict(left.map(|_| false))),
        }
    }
    if partial.is_some() {
        return Ok(partial);
    }
    let undefined = match arithmetic::undefined(case, first)? {
        None => group_size::matters(case, first, devices)?,
        found => found,
    };
    if let Some(finding) = undefined {
        return Ok(Some((finding, false)));
    }
    let Some((title, source)) = oclgrind::uninitialised_use(case, first)? else { return Ok(None) };
    let (kind, hint) = if local_memory::is_used(first) {
        ("uninitialised-local-memory", local_memory::HINT)
    } else {
        ("uninitialised-variable", private_memory::HINT)
    };
    let finding = first.finding(kind, "possible", "seems to use a value that nothing has set");
    let detail = format!("Oclgrind says \"{title}\", a check that has false positives");
    Ok((!case.is_initialised).then(|| (Finding { source, ..finding.detail(detail).hint(hint) }, false)))
}

/// The first call on the way to the symptom at which the devices still differ under a remedy. The outer
/// `None` is for a remedy that makes one of them fail.
fn difference_left(case: &Case, disagreement: &Disagreement, remedy: &Remedy) -> Result<Option<Option<u64>>> {
    let Some(seen) = disagreement.seen.call else { return Ok(None) };
    let settings = remedy.apply(close_settings(case, seen));
    witnesses::prepare(case, &[case.device, disagreement.other], &settings)?;
    let run = |device| witnesses::run(case, device, settings.clone());
    let ours = run(case.device)?;
    let theirs = run(disagreement.other)?;
    if !case.is_usable(&ours) || !case.is_usable(&theirs) {
        return Ok(None);
    }
    let upstream = case.outline.upstream(seen);
    let comparison = witnesses::compare(&theirs, &ours)?;
    let calls = comparison
        .differences
        .iter()
        .filter(|difference| difference.data().is_some())
        .map(|difference| difference.call);
    Ok(Some(calls.filter(|&call| call == seen || upstream.iter().any(|launch| launch.call == call)).min()))
}

pub fn verdict(cures: Option<bool>) -> &'static str {
    cures.map_or("inconclusive", |cures| if cures { "they agree" } else { "they still differ" })
}

/// The first differing launch whose results the remedy changes.
fn touched<'a>(case: &Case, disagreement: &Disagreement<'a>, remedy: &Remedy) -> Result<Option<&'a Launch>> {
    let Some(call) = disagreement.seen.call.filter(|_| disagreement.differing.len() > 1) else { return Ok(None) };
    let mut changes = Vec::new();
    for device in [case.device, disagreement.other] {
        let before = witnesses::run(case, device, close_settings(case, call))?;
        changes.extend(results::changes(
            &before,
            &witnesses::run(case, device, remedy.apply(close_settings(case, call)))?,
        ));
    }
    let mut touched = disagreement
        .differing
        .iter()
        .copied()
        .filter(|launch| changes.iter().any(|change| change.place.call == launch.call));
    // Earlier kernels may change harmlessly. One that goes beyond the tolerance by itself is the cause.
    let last = touched.next_back();
    let is_cause = match last {
        Some(last) => blame::differs_alone(case, last, disagreement.other)? == Some(true),
        None => false,
    };
    Ok(if is_cause { last } else { touched.next().or(last) })
}

/// Records a cause. Rounding that only a witness shows is a note, unless the recording may be the wrong run.
pub fn conclude(case: &mut Case, mut cause: Finding, is_rounding: bool) {
    let Some(disagreement) = &case.disagreement else { return case.solve(cause) };
    if let Some(first) = disagreement.first().filter(|first| Some(first.call) != cause.call) {
        cause
            .details
            .push(format!("the difference is small here, and grows in `{}` at call {}", first.kernel.name, first.call));
    }
    cause.details.extend(disagreement.evidence.iter().cloned());
    let matters =
        case.symptom.is_some() || !is_rounding || (disagreement.is_gross && case.is_right_device(case.device));
    if matters {
        case.solve(cause);
    } else {
        case.findings.notes.push(cause);
        case.disagreement = None;
    }
}

/// No device here gives the right results, so remedies can be tried on one side only.
fn against_recording(case: &mut Case) -> Result<()> {
    let Some(call) = case.symptom.as_ref().filter(|symptom| !symptom.is_fatal).and_then(|symptom| symptom.finding.call)
    else {
        return Ok(());
    };
    let upstream = case.outline.upstream(call);
    let plain = case.run(case.device, &case.baseline())?;
    let mut possible = None;
    for remedy in remedies::applicable(case, &upstream) {
        case.lab.begin(remedy.change.clone(), &[case.device]);
        let changed = case.run(case.device, &remedy.apply(case.baseline()))?;
        if !case.is_usable(&changed) || witnesses::agree(&plain, &changed)? {
            case.lab.end("same results");
            continue;
        }
        let close = close_settings(case, call);
        let changes = results::changes(&case.run(case.device, &close)?, &case.run(case.device, &remedy.apply(close))?);
        let Some(launch) = upstream.iter().find(|launch| changes.iter().any(|change| change.place.call == launch.call))
        else {
            continue;
        };
        let comparison = symptom::replay(case, remedy.apply(case.baseline()))?;
        if witnesses::first_in_data(&comparison).is_none() {
            case.lab.end("the right results");
            let detail = format!("with {}, {} gives the right results", remedy.change, case.lab.name(case.device));
            case.solve(remedy.finding(launch, "likely").detail(detail));
            return Ok(());
        }
        case.lab.end("other results, but not the right ones");
        let detail =
            format!("its results change with {}; no device here gives the right ones, to make sure", remedy.change);
        possible.get_or_insert(remedy.finding(launch, "possible").detail(detail));
    }
    possible.into_iter().for_each(|cause| case.solve(cause));
    Ok(())
}
