//! What is left when no experiment finds a fault in the program: rounding, the driver, or no cause.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::outline::Launch;
use super::{freedoms, group_size, oclgrind, results, witnesses, words};
use crate::{Finding, Result, Runner};

const NO_OPTIMISATION: &str = "-cl-opt-disable";

fn unoptimised(settings: Settings) -> Settings {
    Settings { add_options: vec![NO_OPTIMISATION.into()], ..settings }
}

/// Whether a launch differs between the device and `other` when both get the same inputs.
pub fn differs_alone(case: &Case, launch: &Launch, other: usize) -> Result<Option<bool>> {
    case.lab.begin(format!("`{}` alone, on the same inputs", launch.kernel.name), &[case.device, other]);
    let settings = Settings { fill: Some(0), ..Settings::default() };
    let agree = match case.launch_alone(launch, other)? {
        Some(alone) => case.agree_on(&alone, [case.device, other], &settings)?,
        None => None,
    };
    case.lab.end(freedoms::verdict(agree));
    Ok(agree.map(|agree| !agree))
}

/// Devices disagree on `first`, and no remedy has helped.
pub fn difference(case: &mut Case, first: &Launch) -> Result<()> {
    let Some(disagreement) = &case.disagreement else { return Ok(()) };
    let other = disagreement.other;
    let poll = &disagreement.poll;
    let alone = differs_alone(case, first, other)?;
    let has_floats = words::mentions(&first.text, |word| {
        ["float", "double", "half", "imagef"].iter().any(|name| word.contains(name))
    });
    let earlier = disagreement.differing.iter().rev().nth(1).filter(|_| alone == Some(false));
    if let Some(launch) = earlier.copied().or((has_floats && disagreement.starts_slight).then_some(first)) {
        let finding = launch
            .finding("rounding-differs", "likely", format!("rounds otherwise on {} than on {}", case.lab.name(case.device), case.lab.name(other)))
            .hint("division, built-in functions and image filters may differ in their last digits: compare with a tolerance");
        freedoms::conclude(case, finding, true);
        return Ok(());
    }
    if let Some(finding) = device_dependent(case, first) {
        freedoms::conclude(case, finding, false);
        return Ok(());
    }
    let theirs = witnesses::run(case, other, case.baseline())?;
    let mut allies = Vec::new();
    for &device in &poll.against {
        allies.extend(witnesses::agree(&theirs, &witnesses::run(case, device, case.baseline())?)?.then_some(device));
    }
    let ours = [&[case.device], &poll.with[..]].concat();
    let (suspect, majority) =
        if allies.len() == 1 && ours.len() > 1 { (other, ours.clone()) } else { (case.device, allies.clone()) };
    let is_outvoted = majority.len() > 1 && allies.len().min(ours.len()) == 1;

    case.lab.begin("optimisation off", &[case.device, other]);
    let cures = case.agree_on(case.trace, [case.device, other], &unoptimised(case.baseline()))?;
    case.lab.end(freedoms::verdict(cures));
    // A witness that never optimises is not wrong for agreeing with the others' unoptimised code.
    let is_vindicated = cures == Some(true) && witnesses::is_spared(case, suspect);
    let suspect = if is_vindicated { case.device } else { suspect };
    let finding = if is_outvoted && !is_vindicated {
        let evidence = format!("{} agree with each other", case.lab.names(&majority));
        driver_fault(case, Some(first), suspect, "gives wrong results", cures == Some(true)).detail(evidence)
    } else if cures == Some(true) {
        let message = format!("differs between {} only when it is optimised", case.lab.names(&[case.device, other]));
        let hint =
            "suspect a compiler, or signed overflow or pointer aliasing in the kernel; -cl-opt-disable avoids it";
        first.finding("optimisation-changes-result", "likely", message).hint(hint)
    } else {
        return Ok(());
    };
    let finding = if alone == Some(true) {
        finding.detail("it also differs when it runs alone on the same inputs")
    } else {
        finding
    };
    if suspect != case.device && case.symptom.is_none() {
        case.findings.notes.push(finding);
        case.disagreement = None;
    } else {
        freedoms::conclude(case, finding, false);
    }
    Ok(())
}

/// A kernel that asks about its device may differ by right, so the driver cannot be blamed.
fn device_dependent(case: &Case, launch: &Launch) -> Option<Finding> {
    let is_about_device =
        |word: &str| word.contains("sub_group") || word.starts_with("__OPENCL_") || word == "CLK_FILTER_LINEAR";
    // The compiler's own macros are gone from the expanded text.
    let written = case.outline.sources.get(&launch.kernel.program)?.function(&launch.kernel.name).unwrap_or_default();
    let word = [&*launch.text, written].into_iter().flat_map(|text| words::matching(text, is_about_device)).next()?;
    let finding = launch
        .finding(
            "device-dependent-code",
            "possible",
            format!("is the first that differs, and uses {word}, which depends on the device"),
        )
        .hint("assume no sub-group size, OpenCL version or precision of filtering");
    Some(Finding { source: launch.line_with(&word), ..finding })
}

fn driver_fault(case: &Case, launch: Option<&Launch>, device: usize, what: &str, is_optimiser: bool) -> Finding {
    let label = case.lab.devices()[device].label();
    let message = format!("{what} on {label}, and the driver is the likely cause");
    let mut finding = match launch {
        Some(launch) if case.simulated.contains(&launch.call) => {
            launch.finding("driver-fault", "likely", message).detail("Oclgrind finds no fault in the kernel")
        }
        Some(launch) => {
            launch.finding("driver-fault", "possible", message).detail("Oclgrind has not checked all of this launch")
        }
        None => Finding { confidence: Some("likely"), ..Finding::new("driver-fault", message) },
    };
    if is_optimiser {
        finding.details.push(format!("it goes right with {NO_OPTIMISATION}, which points to the compiler"));
    }
    let hint = format!("try a newer driver; `cltrace report --device {device}` makes a bug report for it");
    Finding { device: Some(label), ..finding.hint(hint) }
}

/// The device crashes or hangs, and no fault of the program has been found.
pub fn crash(case: &mut Case) -> Result<()> {
    let Some(symptom) = case.symptom.as_ref().filter(|symptom| symptom.is_fatal) else { return Ok(()) };
    let seen = symptom.finding.clone();
    let witnesses = witnesses::all(case);
    let launch = seen.call.and_then(|call| case.outline.launch(call));
    let verb = if seen.kind == "hang" { "hangs" } else { "crashes" };
    let hanging = launch.filter(|_| seen.kind == "hang");
    if let Some(finding) = hanging.map(|launch| group_size::ends_hang(case, launch)).transpose()?.flatten() {
        case.solve(finding);
        return Ok(());
    }
    case.lab.begin("the same trace on the other devices", &witnesses);
    let mut survivors = Vec::new();
    for device in witnesses {
        let replay = witnesses::run(case, device, case.baseline())?;
        if !results::ran_to_end(&replay) {
            case.lab.end(format!("{} crashes or hangs too", case.lab.name(device)));
            return Ok(());
        }
        let gets_there = results::first_refusal(case.trace, &replay).is_none_or(|refused| Some(refused) > seen.call);
        survivors.extend(gets_there.then_some(device));
    }
    case.lab.end(if survivors.is_empty() {
        "none runs it".into()
    } else {
        format!("it runs on {}", case.lab.names(&survivors))
    });
    if survivors.is_empty() {
        return Ok(());
    }
    let mut is_optimiser = false;
    if seen.kind != "hang" {
        case.lab.begin("optimisation off", &[case.device]);
        let ends = |settings| case.run(case.device, &settings).map(|replay| results::ran_to_end(&replay));
        is_optimiser = !ends(case.baseline())? && ends(unoptimised(case.baseline()))?;
        case.lab.end(if is_optimiser { "it runs" } else { "no change" });
    }
    let what = if launch.is_some() {
        verb.into()
    } else {
        format!("{} {verb}", seen.function.as_deref().unwrap_or("the replay"))
    };
    let finding = driver_fault(case, launch, case.device, &what, is_optimiser)
        .detail(format!("it runs on {}", case.lab.names(&survivors)));
    // A device that is only slow looks the same, and so does a kernel that waits for another work-group.
    let confidence = if seen.kind == "hang" { Some("possible") } else { finding.confidence };
    case.solve(Finding { call: seen.call, function: seen.function, confidence, ..finding });
    Ok(())
}

/// The symptom, placed as well as is known, with the admission that its cause is not.
pub fn unexplained(case: &Case) -> Option<Finding> {
    let hint = match oclgrind::device(case.lab) {
        Some(_) => format!("`cltrace reduce --device {}` makes the case smaller", case.device),
        None => "install Oclgrind, which sees races and divergent barriers, and try again".into(),
    };
    let is_spent = case.findings.notes.iter().any(|note| note.kind == "budget-spent");
    let admission = if is_spent { "the time ran out before a cause was found" } else { "no cause was found" };
    let finding = match case.disagreement.as_ref().and_then(|disagreement| Some((disagreement, disagreement.first()?)))
    {
        Some((disagreement, first)) => {
            let devices = case.lab.names(&[case.device, disagreement.other]);
            let finding = first.finding(
                "cause-unknown",
                "possible",
                format!("is the first that differs between {devices}; {admission}"),
            );
            Finding { details: disagreement.evidence.clone(), ..finding }
        }
        None => {
            let mut finding = case.symptom.as_ref()?.finding.clone();
            finding.message = format!("{}; {admission}", finding.message);
            finding.confidence = Some("possible");
            if !case.unanimous.is_empty() {
                finding.details.push(format!(
                    "{} give the same as {}, so the recorded run is the odd one",
                    case.lab.names(&case.unanimous),
                    case.lab.name(case.device)
                ));
            }
            finding
        }
    };
    Some(finding.hint(hint))
}
