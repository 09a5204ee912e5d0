//! Runs the trace several times on one device. What varies is a race, or the order of atomics.

use super::case::Case;
use super::effect::HANGS;
use super::experiment::Verdict;
use super::{atomics, checks};
use crate::lab::{changes, locate};
use crate::trace::outline::Launch;
use crate::{Finding, Result, Runner};

/// How often a launch that varies gets the chance to show it.
const SNAPSHOT_RUNS: usize = 3;

pub fn compare(case: &Case) -> Result<Verdict> {
    if case.launches().is_empty() {
        return Ok(Verdict::RuledOut);
    }
    if case.hangs() {
        return Ok(Verdict::not_run(HANGS));
    }
    // The recording is one more run on this device, or on one that agrees with it, and it has already differed.
    let mut alike = case.poll.iter().flat_map(|poll| &poll.with).chain([&case.device]);
    let has_right_device = alike.any(|&device| case.is_right_device(device));
    let varied_at = if has_right_device { case.wrong_result() } else { None };
    let runs = if varied_at.is_some() || case.launches().iter().any(atomics::are_used) { 6 } else { 2 };
    case.lab.begin(format!("{runs} identical runs"), &[case.device]);
    let first = case.lab.replay(case.device, &case.baseline())?;
    if !case.passes(&first) {
        case.lab.end("inconclusive");
        return Ok(Verdict::not_run("the trace does not run to its end"));
    }
    for run in 2..=runs {
        let replays = [first.clone(), case.lab.run(case.trace, case.device, &case.baseline())?];
        let changes = changes::changes(&replays[0], &replays[1]);
        if let Some(change) = changes.iter().find(|change| !case.is_spoilt(change.place.call)) {
            case.lab.end(format!("run {run} differs from the first"));
            let reorders = atomics::only_reorder(case, change, &replays)?;
            return varied(case, change.place.call, reorders);
        }
    }
    case.lab.end(if case.faults.is_empty() { "same results" } else { "same results where no known fault reaches" });
    if let Some(call) = varied_at
        && !case.is_spoilt(call)
    {
        for launch in case.outline.upstream(call) {
            if atomics::are_used(launch) && case.is_checked(launch) {
                let evidence = "a replay differs from the recording on the same device, and the checks see no race";
                return Ok(atomics::harmless(launch, "likely", evidence.into()));
            }
        }
    }
    Ok(Verdict::RuledOut)
}

/// The first of these launches whose own results vary.
fn first_to_vary<'a>(case: &Case<'a>, upstream: &[&'a Launch], call: u64) -> Result<Option<&'a Launch>> {
    if let [only] = upstream {
        return Ok(Some(only));
    }
    locate::first_wrong(case.outline, call, |calls| {
        let settings = case.with_snapshots(case.baseline(), call, calls);
        let first = case.lab.replay(case.device, &settings)?;
        for _ in 0..SNAPSHOT_RUNS {
            let again = case.lab.run(case.trace, case.device, &settings)?;
            if let Some(varying) = changes::first_among(&first, &again, calls) {
                return Ok(Some(varying));
            }
        }
        Ok(None)
    })
}

fn varied(case: &Case, call: u64, reorders: bool) -> Result<Verdict> {
    let upstream = case.outline.upstream(call);
    let first = first_to_vary(case, &upstream, call)?;
    let with_atomics = upstream.iter().copied().find(|launch| atomics::are_used(launch));
    let Some(launch) = first.or(with_atomics).or(upstream.last().copied()) else {
        return Ok(Verdict::not_run("a result varies that no kernel has a part in"));
    };
    let evidence =
        format!("what call {call} reads back differs between identical runs on {}", case.lab.name(case.device));
    let is_race_free = case.is_checked(launch);
    if atomics::are_used(launch) && (reorders || is_race_free) {
        return Ok(atomics::harmless(launch, if is_race_free { "certain" } else { "likely" }, evidence));
    }
    if let found @ Verdict::Found(_) = checks::one_by_one(case, &[launch])? {
        return Ok(found);
    }
    let hint = if case.is_checked(launch) {
        "the checks see no race inside it: look for commands that nothing orders, or suspect the driver"
    } else {
        "look for a data race: work-items that use the same memory with no barrier or atomic operation"
    };
    let confidence = if first.is_some() { "likely" } else { "possible" };
    let finding =
        launch.finding("result-varies", confidence, "gives another result from run to run").detail(evidence).hint(hint);
    Ok(Verdict::found(Finding { device: Some(case.lab.devices()[case.device].label()), ..finding }))
}
