//! The step that gives launches fewer work-groups.

use std::ops::Range;

use cltrace_proto::{Api, Call, Param, Value};

use super::search::{Effect, Search, doublings};
use crate::Result;
use crate::trace::edit;

/// With more launches than this left, the runs are better spent elsewhere.
const MAX_LAUNCHES: usize = 8;

/// Where the driver chooses the work-groups, a launch shrinks in steps of this many work-items.
const DRIVER_GROUP: u64 = 16;

/// A launch's work-groups along one dimension.
#[derive(Clone)]
struct Axis {
    offset: u64,
    group: u64,
    /// The work-items of a last, smaller group. They may be the very fault.
    rest: u64,
    groups: u64,
    kept: Range<u64>,
}

/// Shrinks each launch. Returns the part of the last one that is left, from 0 to 1 along its slowest
/// dimension: most kernels use the same part of their buffers.
pub fn shrink(search: &mut Search) -> Result<Range<f64>> {
    let launches = search.trace().calls().filter(|call| call.api() == Api::clEnqueueNDRangeKernel);
    let launches: Vec<_> = launches.take(MAX_LAUNCHES + 1).collect();
    let whole = 0.0..1.0;
    if launches.len() > MAX_LAUNCHES {
        return Ok(whole);
    }
    let mut part = whole.clone();
    for launch in launches.iter().rev() {
        let axes = shrink_one(search, launch)?;
        if part == whole
            && let Some(axis) = axes.iter().rfind(|axis| axis.groups > 1)
        {
            part = axis.kept.start as f64 / axis.groups as f64..axis.kept.end as f64 / axis.groups as f64;
        }
    }
    Ok(part)
}

fn axes(launch: &Call) -> Vec<Axis> {
    let offsets = launch.get(Param::global_offset).triple();
    let locals = launch.get(Param::local_size).triple();
    let axis = |(index, &size): (usize, &u64)| {
        let (group, is_chosen) =
            if locals[index] == 0 { (DRIVER_GROUP.min(size).max(1), false) } else { (locals[index], true) };
        let groups = size / group;
        Axis {
            offset: offsets[index],
            group,
            rest: if is_chosen || groups == 1 { size % group } else { 0 },
            groups,
            kept: 0..groups,
        }
    };
    launch.get(Param::global_size).numbers().iter().take(3).enumerate().map(axis).collect()
}

fn shrink_one(search: &mut Search, launch: &Call) -> Result<Vec<Axis>> {
    let mut axes = axes(launch);
    let Some(slowest) = axes.iter().rposition(|axis| axis.groups > 1) else { return Ok(axes) };
    let single: Vec<_> = axes.iter().map(|axis| Axis { kept: 0..axis.groups.min(1), ..axis.clone() }).collect();
    if attempt(search, launch, &single)? {
        return Ok(single);
    }
    for index in (0..=slowest).rev() {
        let groups = axes[index].groups;
        let mut keep = |search: &mut Search, kept: Range<u64>| {
            let mut changed = axes.clone();
            changed[index].kept = kept;
            let is_taken = attempt(search, launch, &changed)?;
            if is_taken {
                axes = changed;
            }
            Ok(is_taken)
        };
        let position = search.best.failure.as_ref().and_then(|failure| failure.position);
        let wrong =
            position.map(|position| (position * groups as f64) as u64).filter(|wrong| (1..groups).contains(wrong));
        if let Some(wrong) = wrong
            && index == slowest
            && !search.is_small()
            && keep(search, wrong..wrong + 1)?
        {
            continue;
        }
        let count = search.least(&doublings(1, groups), |search, count| keep(search, 0..count))?;
        search.narrow(0..count.unwrap_or(groups), 1, keep)?;
    }
    Ok(axes)
}

fn attempt(search: &mut Search, launch: &Call, axes: &[Axis]) -> Result<bool> {
    let whole = launch.get(Param::global_size).triple();
    let size = |(axis, whole): (&Axis, u64)| match axis.kept.end - axis.kept.start {
        kept if kept == axis.groups => whole,
        kept => kept * axis.group + axis.rest,
    };
    let sizes: Vec<_> = axes.iter().zip(whole).map(size).collect();
    let offsets: Vec<_> = axes.iter().map(|axis| axis.offset.saturating_add(axis.kept.start * axis.group)).collect();
    let change = |call: &Call| {
        let mut call = call.clone();
        if call.number == launch.number {
            call.set(Param::global_size, Value::of_numbers(sizes.clone()));
            if offsets.iter().any(|&offset| offset != 0) {
                call.set(Param::global_offset, Value::of_numbers(offsets.clone()));
            }
        }
        Some(call)
    };
    search.attempt("shrinking a launch", Effect::Behaviour, |trace| edit::rewrite(trace, change))
}
