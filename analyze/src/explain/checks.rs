//! The experiments that are Oclgrind's checks: of bounds, alignment, barriers and races.

use rustc_hash::FxHashSet;

use super::case::Case;
use super::experiment::Verdict;
use crate::lab::oclgrind::{self, RACE_BYTES};
use crate::lab::simulator::{self, Extent, Obstacle};
use crate::trace::outline::Launch;
use crate::{Finding, Result};

/// How many launches of further sizes are checked, unless the user has named the kernel.
const MAX_FURTHER_SIZES: usize = 3;

/// As many launches from the start of the trace as stay quick.
pub fn first_launches(case: &Case) -> Result<Verdict> {
    let mut launches = case.launches();
    // What follows a fault that `check` has found is only its consequence.
    let wanted = case.faults.iter().filter(|fault| case.is_wanted(fault));
    if let Some(call) = wanted.filter_map(|fault| fault.call).min()
        && !case.scope.keep_going
    {
        launches = case.outline.launches_until(call);
    }
    if launches.is_empty() {
        return Ok(Verdict::RuledOut);
    }
    if case.simulator.device.is_none() {
        return Ok(Verdict::not_run(Obstacle::NoOclgrind.reason()));
    }
    let quick = simulator::quick_start(launches);
    if quick.is_empty() || case.outline.peak_bytes > RACE_BYTES {
        return Ok(Verdict::not_run("they are too large for Oclgrind to run them whole"));
    }
    let faults = case.simulator.check_from_start(quick, true)?;
    Ok(verdict(case, faults, quick))
}

/// Without race detection Oclgrind can run a trace ten times as large.
pub fn all_but_races(case: &Case) -> Result<Verdict> {
    let launches = case.launches();
    if is_all_bounded(case) {
        return Ok(Verdict::RuledOut);
    }
    if case.simulator.device.is_none() {
        return Ok(Verdict::not_run(Obstacle::NoOclgrind.reason()));
    }
    if !case.simulator.can_afford(launches) {
        return Ok(Verdict::not_run("the trace is too long for Oclgrind to run it whole"));
    }
    let faults = case.simulator.check_from_start(launches, false)?;
    if faults.is_empty() && is_all_bounded(case) {
        return Ok(Verdict::RuledOut);
    }
    Ok(verdict(case, faults, launches))
}

/// Whether Oclgrind would have seen any access outside a buffer.
pub fn is_all_bounded(case: &Case) -> bool {
    case.launches().iter().all(|launch| case.simulator.has_run_whole(launch))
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

/// One launch of each kernel of which nothing has been checked.
pub fn each_kernel(case: &Case) -> Result<Verdict> {
    let seen = kernels_of(case, |launch| !case.simulator.extent(launch).is_nothing());
    let unseen = case.one_of_each_kernel(|launch| !seen.contains(&kernel_of(launch)));
    one_by_one(case, &unseen)
}

/// With time to spare: kernels that were not checked for races, and other sizes. Of a named kernel, all launches.
pub fn further_launches(case: &Case) -> Result<Verdict> {
    let in_scope = case.launches().iter().filter(|launch| case.is_in_scope(launch));
    if case.scope.kernel.is_some() {
        return one_by_one(case, &in_scope.collect::<Vec<_>>());
    }
    let done = kernels_of(case, |launch| case.simulator.is_done_with(launch));
    let mut launches = case.one_of_each_kernel(|launch| !done.contains(&kernel_of(launch)));
    let mut sizes = FxHashSet::default();
    for launch in case.launches().iter().filter(|launch| case.simulator.is_done_with(launch)).chain(launches.clone()) {
        sizes.insert((kernel_of(launch), &launch.global_size));
    }
    let of_new_size = in_scope.filter(|launch| sizes.insert((kernel_of(launch), &launch.global_size)));
    launches.extend(of_new_size.take(MAX_FURTHER_SIZES));
    for &launch in &launches {
        if !case.lab.has_time_to_spare() {
            return Ok(Verdict::not_run("half of the budget is spent"));
        }
        if let found @ Verdict::Found(_) = one_by_one(case, &[launch])? {
            return Ok(found);
        }
    }
    Ok(verdict(case, Vec::new(), launches))
}

/// To Oclgrind a sub-buffer ends where its parent does, so each gets memory of its own.
pub fn sub_buffers(case: &Case) -> Result<Verdict> {
    let mut gap = None;
    for launch in case.one_of_each_kernel(|launch| !launch.sub_buffers.is_empty() && !is_faulty(case, launch)) {
        let Some(device) = case.simulator.device else { return Ok(Verdict::not_run(Obstacle::NoOclgrind.reason())) };
        case.lab.begin(format!("checks of `{}` with its sub-buffers set apart", launch.kernel.name), &[device]);
        let mut obstacle = Some(Obstacle::CannotBeTakenOut);
        if let Some(alone) = case.simulator.launch_alone(launch)?
            && let apart = oclgrind::sub_buffers::set_apart(&alone, launch)?
            && let Some(run) = case.simulator.run_sample(&apart, launch, oclgrind::checking(false))?
        {
            if let Some(fault) = oclgrind::faults_in(case.trace, launch, &run.printed).into_iter().next() {
                case.lab.end("a fault");
                let detail = "the access stays inside the parent of a sub-buffer, where no driver objects";
                return Ok(Verdict::found(fault.detail(detail)));
            }
            obstacle = run.obstacle;
        }
        case.lab.end(obstacle.as_ref().map_or("no fault", Obstacle::reason));
        if let Some(obstacle) = obstacle {
            gap = Some(format!("`{}` {}", launch.kernel.name, Extent::Nothing(obstacle).describe()));
        }
    }
    Ok(gap.map_or(Verdict::RuledOut, Verdict::NotRun))
}

fn kernel_of(launch: &Launch) -> (u64, &str) {
    (launch.kernel.program.0, &launch.kernel.name)
}

fn kernels_of<'a>(case: &Case<'a>, wanted: impl Fn(&Launch) -> bool) -> FxHashSet<(u64, &'a str)> {
    case.launches().iter().filter(|launch| wanted(launch)).map(kernel_of).collect()
}

fn is_faulty(case: &Case, launch: &Launch) -> bool {
    case.faults.iter().any(|fault| fault.kernel.as_ref() == Some(&launch.kernel.name))
}

/// Checks each launch alone, up to the first with a fault that is not known yet.
pub fn one_by_one(case: &Case, launches: &[&Launch]) -> Result<Verdict> {
    for launch in launches {
        let mut faults = case.simulator.check_alone(launch)?;
        faults
            .retain(|fault| case.faults.iter().all(|known| (known.kind, &known.kernel) != (fault.kind, &fault.kernel)));
        if !faults.is_empty() {
            return Ok(Verdict::Found(faults));
        }
    }
    Ok(verdict(case, Vec::new(), launches.iter().copied()))
}

/// With no fault, the verdict depends on whether all of these launches was checked.
fn verdict<'l>(case: &Case, faults: Vec<Finding>, launches: impl IntoIterator<Item = &'l Launch>) -> Verdict {
    if !faults.is_empty() {
        return Verdict::Found(faults);
    }
    for launch in launches {
        let extent = case.simulator.extent(launch);
        if extent == Extent::Nothing(Obstacle::NoOclgrind) {
            return Verdict::not_run(Obstacle::NoOclgrind.reason());
        }
        if extent != Extent::Whole {
            return Verdict::NotRun(format!("`{}` {}", launch.kernel.name, extent.describe()));
        }
    }
    Verdict::RuledOut
}
