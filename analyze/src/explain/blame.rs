//! Decides whether a driver is at fault, once no experiment has faulted the program.
//!
//! A driver is blamed only for work that is known to be well defined on its inputs. Agreement among the other
//! drivers does not show that: most share LLVM, which exploits undefined behaviour in the same way everywhere.

use cltrace_proto::Kind;
use cltrace_proto::cl::CL_FP_DENORM;
use cltrace_proto::schema::Settings;

use super::case::Case;
use super::disagreement::Disagreement;
use super::experiment::{Ending, Experiment, Verdict};
use super::symptom::Symptom;
use super::{group_size, lines, stack, witnesses};
use crate::lab::outcome::Outcome;
use crate::lab::vote::{self, Group};
use crate::trace::ending::{Fatal, fatal, ran_to_end};
use crate::trace::outline::Launch;
use crate::{Finding, Result, Runner, sanitize};

pub const LOOKS_FOR: &str = "a fault of the driver, or of optimised code";

const NO_OPTIMISATION: &str = "-cl-opt-disable";
const SEES_ORDER: &str =
    "what the kernel does may depend on the order of its work-items: it looks at atomic or volatile values";

pub fn driver(case: &Case) -> Result<Verdict> {
    if let Some(symptom) = &case.symptom
        && let Some(fatal) = symptom.fatal
    {
        return crash(case, symptom, fatal);
    }
    if let Some(disagreement) = &case.disagreement
        && let Some(first) = disagreement.first()
    {
        return difference(case, disagreement, first);
    }
    if case.poll.as_ref().is_some_and(|poll| !poll.against.is_empty()) && case.harmless.is_empty() {
        return Ok(Verdict::not_run("no kernel is known to be the first that differs"));
    }
    if case.symptom.is_some() && !case.wrong_result().is_some_and(|call| case.is_spoilt(call)) {
        return Ok(Verdict::not_run("no device here gives other results than this one"));
    }
    match &case.poll {
        Some(poll) if poll.with.is_empty() && poll.against.is_empty() => {
            Ok(Verdict::not_run("no other device here runs the trace"))
        }
        _ => Ok(Verdict::RuledOut),
    }
}

fn unoptimised(settings: Settings) -> Settings {
    Settings { add_options: vec![NO_OPTIMISATION.into()], ..settings }
}

/// Devices disagree on `launch`.
fn difference(case: &Case, disagreement: &Disagreement, launch: &Launch) -> Result<Verdict> {
    let Some(poll) = &case.poll else { return Ok(Verdict::not_run("the other devices were not asked")) };
    if case.is_spoilt(launch.call) || case.suspicions.iter().any(|found| case.reaches(found, launch.call)) {
        return Ok(Verdict::not_run("the program may be at fault"));
    }
    let pair = [case.device, disagreement.other];
    case.lab.begin("optimisation off", &pair);
    let agree_unoptimised = case.agree_on(case.trace, pair, &unoptimised(case.baseline()))?;
    case.lab.end(witnesses::describe(agree_unoptimised));
    let is_optimiser = agree_unoptimised == Some(true);
    // Where only a witness changes with its optimiser, and the kernel is clean, nothing is wrong on this device.
    let is_witness_odd = is_optimiser
        && case.symptom.is_none()
        && case.checks.is_whole(launch)
        && case.freedoms(launch).is_some_and(|freedoms| !freedoms.casts_pointers)
        && holds_unoptimised(case, case.device)? == Some(true);
    let by_optimiser = |evidence: Option<String>| {
        let message = format!("differs between {} only when it is optimised", case.lab.names(&pair));
        let hint = "suspect pointer aliasing or other undefined behaviour in the kernel, or else a compiler";
        let mut finding = launch.finding("optimisation-changes-result", "likely", message).hint(hint);
        finding.details.extend(evidence);
        let finding = disagreement.with_evidence(finding);
        if is_witness_odd {
            let evidence = format!("{} gives the same with and without optimisation", case.lab.name(case.device));
            return Verdict::harmless(finding.detail(evidence));
        }
        Verdict::found(finding)
    };
    let undecided = |reason: String| if is_optimiser { by_optimiser(None) } else { Verdict::NotRun(reason) };

    let ours = [&[case.device], &poll.with[..]].concat();
    let theirs = &poll.against[0];
    let (suspect, majority) = match vote::outvoted(case.lab.devices(), &ours, theirs) {
        Some(Group::First) => (case.device, theirs),
        Some(Group::Second) => (disagreement.other, &ours),
        None => return Ok(undecided("no driver stands alone against two others".into())),
    };
    let outvoted = format!("{} agree against {}", case.lab.names(majority), case.lab.name(suspect));
    let is_third = |group: &&Vec<usize>| vote::votes(case.lab.devices(), &[&group[..], &[suspect]].concat()) > 1;
    if let Some(third) = poll.against[1..].iter().find(is_third) {
        return Ok(undecided(format!("{outvoted}, but {} gives a third result", case.lab.names(third))));
    }
    if let Some(unchecked) = case.outline.upstream(launch.call).into_iter().find(|launch| !case.is_checked(launch)) {
        return Ok(undecided(format!(
            "{outvoted}, but `{}` {}",
            unchecked.kernel.name,
            case.checks.describe(unchecked)
        )));
    }
    let Some(freedoms) = case.freedoms(launch) else {
        return Ok(undecided(format!("{outvoted}, but the kernel's source could not be read")));
    };
    if freedoms.sees_order {
        return Ok(undecided(format!("{outvoted}, but {SEES_ORDER}")));
    }
    if !has_same_code(case, launch, suspect, majority)? {
        return Ok(undecided(format!("{outvoted}, but the compilers' macros give them other code")));
    }
    let may_flush = freedoms.uses_floats && has_denormals(case, suspect) != has_denormals(case, majority[0]);
    let freedom = match &freedoms.open_result {
        Some(open) => Some(format!("the kernel {open}")),
        None if may_flush => Some("only one side may flush denormals to zero".into()),
        None => None,
    };
    if let Some(freedom) = freedom
        && !lines::is_forbidden(case, launch, disagreement.other)?
    {
        return Ok(undecided(format!("{outvoted}, but {freedom}")));
    }
    match holds_unoptimised(case, majority[0])? {
        Some(true) => {}
        Some(false) => {
            let evidence = format!("{outvoted}, but without optimisation they give other results");
            return Ok(if is_optimiser { by_optimiser(Some(evidence)) } else { Verdict::NotRun(evidence) });
        }
        None => return Ok(undecided(format!("{outvoted}, but their results could not be confirmed unoptimised"))),
    }
    if is_optimiser && freedoms.casts_pointers {
        return Ok(by_optimiser(Some("it casts pointers, and aliasing is checked only in private memory".into())));
    }
    let finding = driver_fault(case, Some(launch), suspect, "gives wrong results", is_optimiser)
        .detail(format!("{} agree with each other", case.lab.names(majority)));
    let finding = disagreement.with_evidence(finding);
    if suspect != case.device && case.symptom.is_none() {
        return Ok(Verdict::harmless(finding));
    }
    Ok(Verdict::found(finding))
}

/// Whether any of the others builds the kernel from the same code as `device` does.
fn has_same_code(case: &Case, launch: &Launch, device: usize, others: &[usize]) -> Result<bool> {
    let digest = |device| -> Result<Option<u64>> {
        Ok(sanitize::freedoms_on(case.lab, case.trace, device, launch)?.map(|freedoms| freedoms.code_digest))
    };
    let own = digest(device)?;
    for &other in others {
        if own.is_some() && digest(other)? == own {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_denormals(case: &Case, device: usize) -> bool {
    case.lab.devices()[device].limit("CL_DEVICE_SINGLE_FP_CONFIG").is_some_and(|config| config & CL_FP_DENORM != 0)
}

/// Whether a device gives the same results without its optimiser; `None` where it does not run so.
fn holds_unoptimised(case: &Case, device: usize) -> Result<Option<bool>> {
    case.lab.begin("the same without optimisation", &[device]);
    let usual = witnesses::replay(case, device, case.baseline())?;
    let plain = witnesses::replay(case, device, unoptimised(case.baseline()))?;
    let agree = if case.passes(&plain) { Some(witnesses::agree(&usual, &plain)) } else { None };
    case.lab.end(witnesses::describe(agree));
    Ok(agree)
}

fn driver_fault(case: &Case, launch: Option<&Launch>, device: usize, what: &str, is_optimiser: bool) -> Finding {
    let label = case.lab.devices()[device].label();
    let message = format!("{what} on {label}, and the driver is the likely cause");
    let mut finding = match launch {
        Some(launch) => {
            launch.finding("driver-fault", "likely", message).detail("the checks find no fault in the kernel")
        }
        None => Finding { confidence: Some("likely"), ..Finding::new("driver-fault", message) },
    };
    if device == case.device
        && let Some(line) = launch.and_then(|launch| case.checks.of(launch)?.cut_loop.clone())
    {
        finding.details.push("in the run with checks, the driver ends this loop before its condition says so".into());
        finding.source = Some(line);
    }
    if is_optimiser {
        finding.details.push(format!("it goes right with {NO_OPTIMISATION}, which points to the compiler"));
    }
    let hint = format!("try a newer driver; `cltrace report --device {device}` makes a bug report for it");
    Finding { device: Some(label), ..finding.hint(hint) }
}

/// The device crashes or hangs.
fn crash(case: &Case, symptom: &Symptom, how: Fatal) -> Result<Verdict> {
    if !case.faults.is_empty() {
        return Ok(Verdict::not_run("the program is at fault"));
    }
    let seen = &symptom.finding;
    let launch = seen.call.and_then(|call| case.outline.launch(call));
    let is_hang = how == Fatal::Hang;
    if is_hang
        && let Some(launch) = launch
        && let Some(finding) = group_size::ends_hang(case, launch)?
    {
        return Ok(Verdict::found(finding));
    }
    let survivors = match survivors(case, seen.call)? {
        Ok(survivors) => survivors,
        Err(reason) => return Ok(Verdict::NotRun(reason)),
    };
    let other_way = launch.map(|launch| other_way(case, launch, &survivors, is_hang)).transpose()?.flatten();
    let survivors = format!("it runs on {}", case.lab.names(&survivors));
    if let Some(doubt) = doubt_about_crash(case, launch, seen.call).or(other_way) {
        return Ok(Verdict::NotRun(format!("{survivors}, but {doubt}")));
    }
    let mut is_optimiser = false;
    if !is_hang {
        case.lab.begin("optimisation off", &[case.device]);
        let ends = |settings| case.lab.replay(case.device, &settings).map(|replay| ran_to_end(&replay));
        is_optimiser = !ends(case.baseline())? && ends(unoptimised(case.baseline()))?;
        case.lab.end(if is_optimiser { "it runs" } else { "no change" });
    }
    let verb = if is_hang { "hangs" } else { "crashes" };
    let what = match launch {
        Some(_) => verb.into(),
        None => format!("{} {verb}", seen.function.as_deref().unwrap_or("the replay")),
    };
    let finding = driver_fault(case, launch, case.device, &what, is_optimiser).detail(survivors);
    // A device that is only slow looks the same as one that hangs.
    let confidence = if is_hang { Some("possible") } else { finding.confidence };
    Ok(Verdict::found(Finding { call: seen.call, function: seen.function.clone(), confidence, ..finding }))
}

/// The other devices that get past the fatal call, or why they say nothing against this one.
fn survivors(case: &Case, fatal_call: Option<u64>) -> Result<std::result::Result<Vec<usize>, String>> {
    let witnesses = witnesses::all(case);
    case.lab.begin("the same trace on the other devices", &witnesses);
    let mut survivors = Vec::new();
    for device in witnesses {
        let replay = witnesses::replay(case, device, case.baseline())?;
        let is_other_driver = vote::votes(case.lab.devices(), &[device, case.device]) == 2;
        if fatal(&replay).is_some() && is_other_driver {
            let reason = format!("{} crashes or hangs too", case.lab.name(device));
            case.lab.end(reason.clone());
            return Ok(Err(reason));
        }
        let failed_call = Outcome::of(case.trace, &replay).failed_call();
        if ran_to_end(&replay) && failed_call.is_none_or(|failed| Some(failed) > fatal_call) {
            survivors.push(device);
        }
    }
    if survivors.is_empty() {
        case.lab.end("none runs it");
        return Ok(Err("no other device here runs the trace".into()));
    }
    case.lab.end(format!("it runs on {}", case.lab.names(&survivors)));
    Ok(Ok(survivors))
}

/// Why the kernel may by right go another way on this device than where it was checked and survived.
fn other_way(case: &Case, launch: &Launch, survivors: &[usize], is_hang: bool) -> Result<Option<String>> {
    let Some(freedoms) = case.freedoms(launch) else { return Ok(None) };
    if let Some(name) = case.uses(launch, &[case.device])?.names(|name| name.contains("sub_group")).first() {
        return Ok(Some(format!("the kernel calls {name}, and the size of sub-groups is left to the device")));
    }
    if let Some(open) = freedoms.open_result.as_ref().filter(|_| is_hang) {
        return Ok(Some(format!("the kernel {open}")));
    }
    let is_same = has_same_code(case, launch, case.device, survivors)?;
    Ok(if is_same { None } else { Some("the compilers' macros give it other code there".into()) })
}

/// Why the fatal call is not known to be well defined.
fn doubt_about_crash(case: &Case, launch: Option<&Launch>, call: Option<u64>) -> Option<String> {
    let call = call.and_then(|number| case.trace.calls_from(number).next()).unwrap_or_default();
    // No source excuses a compiler, unless an earlier kernel has damaged the process.
    let compiles = call.api().is_build() || call.api().creates(Kind::Program);
    if launch.is_none() && !compiles {
        return Some("not all that the specification asks of the host is checked".into());
    }
    if let Some(suspicion) = case.suspicions.first() {
        return Some(suspicion.message.clone());
    }
    let is_open = |done: &Experiment| done.looks_for == stack::LOOKS_FOR && done.outcome == Ending::NotRun;
    if launch.is_some_and(|launch| case.freedoms(launch).is_some()) && case.experiments.iter().any(is_open) {
        return Some("the kernel's private memory may be too large for it".into());
    }
    if launch.and_then(|launch| case.freedoms(launch)).is_some_and(|freedoms| freedoms.sees_order) {
        return Some(SEES_ORDER.into());
    }
    let unchecked = case.outline.launches_until(call.number).iter().find(|launch| !case.is_checked(launch))?;
    Some(format!("`{}` {}", unchecked.kernel.name, case.checks.describe(unchecked)))
}
