//! The experiments that are Oclgrind's checks: a second opinion, and the only one where `sanitize` could not check all.

use rustc_hash::FxHashSet;

use super::case::Case;
use super::experiment::Verdict;
use crate::lab::oclgrind::RACE_BYTES;
use crate::lab::simulator::{self, Extent, Obstacle};
use crate::trace::outline::Launch;
use crate::{Finding, Result};

/// As many launches from the start of the trace as stay quick.
pub fn first_launches(case: &Case) -> Result<Verdict> {
    let quick = simulator::quick_start(case.launches());
    let mut faults = Vec::new();
    if quick.iter().any(|launch| !case.is_checked(launch)) && case.outline.peak_bytes <= RACE_BYTES {
        faults = case.simulator.check_from_start(quick)?;
        faults.retain(|fault| is_believed(case, fault));
    }
    Ok(if faults.is_empty() { verdict(case, quick) } else { Verdict::Found(faults) })
}

/// The launch at which the trace first goes wrong.
pub fn suspect(case: &Case) -> Result<Verdict> {
    let first_to_differ = case.disagreement.as_ref().and_then(|disagreement| disagreement.first());
    let fatal = case.symptom.as_ref().and_then(|symptom| case.outline.launch(symptom.finding.call?));
    match first_to_differ.or(fatal) {
        Some(launch) => one_by_one(case, &[launch]),
        None if !case.faults.is_empty() && case.symptom.is_some() => Ok(Verdict::not_run("a fault is known already")),
        None if case.symptom.is_some() => Ok(Verdict::not_run("no launch is known to be the one")),
        None => Ok(Verdict::RuledOut),
    }
}

/// One launch of each kernel of which none has been checked in full.
pub fn each_kernel(case: &Case) -> Result<Verdict> {
    let kernel_of = |launch: &Launch| (launch.kernel.program, launch.kernel.name.clone());
    let seen: FxHashSet<_> = case.launches().iter().filter(|launch| case.is_checked(launch)).map(kernel_of).collect();
    one_by_one(case, &case.one_of_each_kernel(|launch| !seen.contains(&kernel_of(launch))))
}

/// Checks each launch alone, up to the first with a fault that is not known yet.
pub fn one_by_one(case: &Case, launches: &[&Launch]) -> Result<Verdict> {
    for launch in launches {
        // Oclgrind is slow, and a second opinion is not worth much of the budget.
        if case.checks.has_run(launch) && !case.lab.has_time_to_spare() {
            continue;
        }
        let mut faults = case.simulator.check_alone(launch)?;
        faults
            .retain(|fault| case.faults.iter().all(|known| (known.kind, &known.kernel) != (fault.kind, &fault.kernel)));
        faults.retain(|fault| is_believed(case, fault));
        if !faults.is_empty() {
            return Ok(Verdict::Found(faults));
        }
    }
    Ok(verdict(case, launches.iter().copied()))
}

fn is_believed(case: &Case, fault: &Finding) -> bool {
    let launch = fault.call.and_then(|call| case.outline.launch(call));
    fault.kind != "data-race" || !launch.is_some_and(|launch| case.checks.orders_by_atomics(launch))
}

/// With no fault, the verdict depends on whether all of these launches was checked.
fn verdict<'l>(case: &Case, launches: impl IntoIterator<Item = &'l Launch>) -> Verdict {
    match launches.into_iter().find(|launch| !case.is_checked(launch)) {
        None => Verdict::RuledOut,
        Some(launch) => match case.simulator.extent(launch) {
            Extent::Nothing(Obstacle::NoOclgrind) => Verdict::not_run(Obstacle::NoOclgrind.reason()),
            extent => Verdict::NotRun(format!("`{}` {}", launch.kernel.name, extent.plain().describe())),
        },
    }
}
