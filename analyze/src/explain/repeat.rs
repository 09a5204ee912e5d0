//! Runs the trace several times on one device. What varies is a race, or the order of atomics.

use super::case::Case;
use super::{atomics, disagreement, oclgrind, private_memory, results};
use crate::{Finding, Result, Runner};

pub fn compare(case: &mut Case) -> Result<()> {
    let has_atomics = case.launches().iter().any(atomics::are_used);
    // The recording is one more run on this device, and it has already differed.
    let has_varied =
        case.is_right_device(case.device) && case.symptom.as_ref().is_some_and(|symptom| !symptom.is_fatal);
    let runs = if has_atomics || has_varied { 6 } else { 2 };
    if case.launches().is_empty() || (runs == 2 && case.has_repeated.get()) {
        return Ok(());
    }
    case.lab.begin(format!("{runs} identical runs"), &[case.device]);
    let first = case.run(case.device, &case.baseline())?;
    if !case.is_usable(&first) {
        case.lab.end("inconclusive");
        return Ok(());
    }
    for run in 2..=runs {
        let replays = [first.clone(), case.lab.run(case.trace, case.device, &case.baseline())?];
        if let Some(change) = results::changes(&replays[0], &replays[1]).first() {
            case.lab.end(format!("run {run} differs from the first"));
            let reorders = atomics::only_reorder(case, change, &replays)?;
            return varied(case, change.place.call, reorders);
        }
    }
    case.lab.end("same results");
    let differs_at = case.symptom.as_ref().and_then(|symptom| symptom.finding.call).filter(|_| has_varied);
    let upstream = differs_at.map(|call| case.outline.upstream(call)).unwrap_or_default();
    if let Some(launch) =
        upstream.into_iter().find(|launch| atomics::are_used(launch) && case.simulated.contains(&launch.call))
    {
        atomics::note(
            case,
            launch,
            "likely",
            "a replay differs from the recording on the same device, and Oclgrind sees no race".into(),
        );
    }
    Ok(())
}

fn varied(case: &mut Case, call: u64, reorders: bool) -> Result<()> {
    let upstream = case.outline.upstream(call);
    let close = disagreement::close_settings(case, call);
    let mut first = None;
    for _ in 0..3 * usize::from(upstream.len() > 1) {
        let changes =
            results::changes(&case.run(case.device, &close)?, &case.lab.run(case.trace, case.device, &close)?);
        first = upstream.iter().find(|launch| changes.iter().any(|change| change.place.call == launch.call));
        if first.is_some() {
            break;
        }
    }
    let with_atomics = || upstream.iter().find(|launch| atomics::are_used(launch));
    let Some(&launch) = first.or_else(with_atomics).or(upstream.last()) else { return Ok(()) };
    let evidence =
        format!("what call {call} reads back differs between identical runs on {}", case.lab.name(case.device));
    let is_race_free = case.simulated.contains(&launch.call);
    if atomics::are_used(launch) && (reorders || is_race_free) {
        atomics::note(case, launch, if is_race_free { "certain" } else { "likely" }, evidence);
        return Ok(());
    }
    oclgrind::check_alone(case, launch)?;
    private_memory::vary_alone(case, launch)?;
    if case.is_solved {
        return Ok(());
    }
    let is_race_free = case.simulated.contains(&launch.call);
    let confidence = if first.is_some() || upstream.len() == 1 { "likely" } else { "possible" };
    let hint = if is_race_free {
        "Oclgrind sees no race inside it: look for commands that nothing orders, or suspect the driver"
    } else {
        "look for a data race: work-items that use the same memory with no barrier or atomic operation"
    };
    let finding =
        launch.finding("result-varies", confidence, "gives another result from run to run").detail(evidence).hint(hint);
    case.solve(Finding { device: Some(case.lab.devices()[case.device].label()), ..finding });
    Ok(())
}
