//! Rules on a launch's global and local sizes.

use cltrace_proto::cl::*;
use cltrace_proto::{Param, Version, options};

use super::features;
use super::subject::{Subject, shape};
use crate::Finding;
use crate::source::Unit;

/// A launch of no work-items is legal from OpenCL 2.1 on, and many older drivers take it too.
pub fn empty(subject: &Subject) -> Option<Finding> {
    if !matches!(subject.refusal, Some(CL_INVALID_GLOBAL_WORK_SIZE | CL_INVALID_WORK_DIMENSION)) {
        return None;
    }
    let global = subject.call.get(Param::global_size).numbers();
    let message = match subject.call.int(Param::dimensions) {
        1..=3 if global.contains(&0) => {
            format!("{} is launched with a global size of {}", subject.actor(), shape(global))
        }
        1..=3 => return None,
        dimensions => format!("{} is launched with {dimensions} dimensions", subject.actor()),
    };
    Some(Finding::new("global-size-invalid", message).hint("use 1 to 3 dimensions, and skip a launch that has no work"))
}

pub fn not_as_required(subject: &Subject) -> Option<Finding> {
    let required = required_group(subject)?;
    // Rusticl reports 1 × 1 × 1 of kernels that require nothing.
    if required == [1; 3] && subject.refusal.is_none() {
        return None;
    }
    let local = subject.call.get(Param::local_size).numbers();
    let given = match local {
        [] if subject.refusal == Some(CL_INVALID_WORK_GROUP_SIZE) => "no local size".into(),
        [] => return None,
        _ if (0..3).all(|axis| local.get(axis).unwrap_or(&1) == &required[axis]) => return None,
        _ => format!("a local size of {}", shape(local)),
    };
    let message =
        format!("{} requires work-groups of {}, and is launched with {given}", subject.actor(), shape(&required));
    let hint = "pass the size of its `reqd_work_group_size` attribute, or remove the attribute";
    Some(Finding::new("work-group-not-as-required", message).hint(hint))
}

/// The kernel's `reqd_work_group_size`, as the driver told it or else as the source has it.
fn required_group(subject: &Subject) -> Option<[u64; 3]> {
    let reported = &subject.kernel?.info.required_work_group_size;
    if let Ok(sides) = <[u64; 3]>::try_from(reported.as_slice())
        && !sides.contains(&0)
    {
        return Some(sides);
    }
    let signature = subject.signature()?;
    if signature.is_certain { signature.required_group } else { None }
}

pub fn too_large(subject: &Subject) -> Option<Finding> {
    let local = subject.call.get(Param::local_size).numbers();
    let items = local.iter().copied().reduce(u64::saturating_mul)?;
    let allows = exceeded_group_limit(subject, local, items)?;
    let size = if local.len() > 1 { format!("{} = {items}", shape(local)) } else { items.to_string() };
    let message = format!("{} is launched with work-groups of {size} work-items; {allows}", subject.actor());
    let hint = "keep the local size within CL_KERNEL_WORK_GROUP_SIZE and CL_DEVICE_MAX_WORK_ITEM_SIZES, or pass NULL";
    Some(Finding::new("work-group-too-large", message).hint(hint))
}

/// The limit that a work-group exceeds, in words.
fn exceeded_group_limit(subject: &Subject, local: &[u64], items: u64) -> Option<String> {
    if let Some(limit) = subject.exceeded("CL_DEVICE_MAX_WORK_GROUP_SIZE", items) {
        if subject.is_minimum() {
            return Some(format!("many GPUs allow {limit}, and the specification guarantees 1"));
        }
        return Some(subject.allows(limit));
    }
    // A kernel's own limit is known only for the recorded device.
    let kernel_limit = subject.kernel.map_or(0, |kernel| kernel.info.work_group_size);
    if kernel_limit != 0 && items > kernel_limit && subject.is_recorded && subject.refusal.is_some() {
        return Some(subject.allows(format!("{kernel_limit} for this kernel")));
    }
    let limits = subject.device.get("CL_DEVICE_MAX_WORK_ITEM_SIZES")?.numbers();
    let axis = local.iter().zip(limits).position(|(side, limit)| side > limit)?;
    Some(subject.allows(format!("{} in dimension {axis}", limits[axis])))
}

pub fn not_uniform(subject: &Subject) -> Option<Finding> {
    let global = subject.call.get(Param::global_size).numbers();
    let local = subject.call.get(Param::local_size).numbers();
    let axis = global.iter().zip(local).position(|(global, &local)| local != 0 && global % local != 0)?;
    let global = global[axis];
    let local = local[axis];
    let is_uniform = |unit: &Unit| {
        unit.standard().is_none_or(|standard| standard < Version(2, 0))
            || options::split(unit.options).contains(&&b"-cl-uniform-work-group-size"[..])
    };
    let reason = if !features::has(subject.device, "CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT") {
        subject.lacks()
    } else if Unit::all(subject.state, subject.kernel?.program).iter().any(is_uniform) {
        "which only a program built with -cl-std=CL2.0 or later can have".into()
    } else {
        return None;
    };
    let message = format!(
        "the global size {global} of {} is not divisible by its local size {local} in dimension {axis}; \
         that needs non-uniform work-groups, {reason}",
        subject.actor()
    );
    let rounded = global.div_ceil(local).saturating_mul(local);
    let hint = format!("round the global size up to {rounded} and skip the extra work-items, or pass no local size");
    Some(Finding::new("global-size-not-divisible", message).hint(hint))
}
