//! Rules on a launch's global and local sizes.

use cltrace_proto::cl::*;
use cltrace_proto::{Param, Value, Version, options};

use super::features;
use super::subject::{Subject, shape};
use crate::Finding;
use crate::source::Unit;

/// A launch of no work-items is legal from OpenCL 2.1 on, and many older drivers take it too.
pub fn empty(s: &Subject) -> Option<Finding> {
    s.refusal.filter(|status| matches!(*status, CL_INVALID_GLOBAL_WORK_SIZE | CL_INVALID_WORK_DIMENSION))?;
    let global = s.call.get(Param::global_size).numbers();
    let message = match s.call.int(Param::dimensions) {
        1..=3 if global.contains(&0) => format!("{} is launched with a global size of {}", s.actor(), shape(global)),
        1..=3 => return None,
        dimensions => format!("{} is launched with {dimensions} dimensions", s.actor()),
    };
    Some(Finding::new("global-size-invalid", message).hint("use 1 to 3 dimensions, and skip a launch that has no work"))
}

pub fn not_as_required(s: &Subject) -> Option<Finding> {
    let told = &s.kernel?.info.required_work_group_size;
    let local = s.call.get(Param::local_size).numbers();
    let told = <[u64; 3]>::try_from(&told[..]).ok().filter(|sides| !sides.contains(&0));
    let required = told.or(s.signature().filter(|signature| signature.is_certain)?.required_group);
    // Rusticl reports 1 × 1 × 1 of kernels that require nothing.
    let required = required.filter(|&sides| sides != [1; 3] || s.refusal.is_some())?;
    let given = match local {
        [] if s.refusal == Some(CL_INVALID_WORK_GROUP_SIZE) => "no local size".into(),
        [] => return None,
        _ if (0..3).all(|axis| local.get(axis).unwrap_or(&1) == &required[axis]) => return None,
        _ => format!("a local size of {}", shape(local)),
    };
    let message = format!("{} requires work-groups of {}, and is launched with {given}", s.actor(), shape(&required));
    let hint = "pass the size of its `reqd_work_group_size` attribute, or remove the attribute";
    Some(Finding::new("work-group-not-as-required", message).hint(hint))
}

pub fn too_large(s: &Subject) -> Option<Finding> {
    let local = s.call.get(Param::local_size).numbers();
    let items = local.iter().copied().reduce(u64::saturating_mul)?;
    let sides = s.device.get("CL_DEVICE_MAX_WORK_ITEM_SIZES").map_or(&[][..], Value::numbers);
    let of_kernel = s.kernel.map(|kernel| kernel.info.work_group_size).filter(|&limit| limit != 0 && items > limit);
    let allows = match (s.exceeded("CL_DEVICE_MAX_WORK_GROUP_SIZE", items), of_kernel) {
        (Some(limit), _) if s.is_minimum() => format!("many GPUs allow {limit}, and the specification guarantees 1"),
        (Some(limit), _) => s.allows(limit),
        (None, Some(limit)) if s.is_recorded && s.refusal.is_some() => s.allows(format!("{limit} for this kernel")),
        _ => {
            let axis = local.iter().zip(sides).position(|(side, limit)| side > limit)?;
            s.allows(format!("{} in dimension {axis}", sides[axis]))
        }
    };
    let size = if local.len() > 1 { format!("{} = {items}", shape(local)) } else { items.to_string() };
    let message = format!("{} is launched with work-groups of {size} work-items; {allows}", s.actor());
    let hint = "keep the local size within CL_KERNEL_WORK_GROUP_SIZE and CL_DEVICE_MAX_WORK_ITEM_SIZES, or pass NULL";
    Some(Finding::new("work-group-too-large", message).hint(hint))
}

pub fn not_uniform(s: &Subject) -> Option<Finding> {
    let global = s.call.get(Param::global_size).numbers();
    let local = s.call.get(Param::local_size).numbers();
    let mut sides = global.iter().zip(local).enumerate();
    let (axis, (&global, &local)) = sides.find(|(_, (g, l))| g.checked_rem(**l).is_some_and(|rest| rest != 0))?;
    let is_uniform = |unit: &Unit| {
        unit.standard().is_none_or(|standard| standard < Version(2, 0))
            || options::split(unit.options).contains(&&b"-cl-uniform-work-group-size"[..])
    };
    let reason = if !features::has(s.device, "CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT") {
        s.lacks()
    } else if Unit::all(s.state, s.kernel?.program).iter().any(is_uniform) {
        "which only a program built with -cl-std=CL2.0 or later can have".into()
    } else {
        return None;
    };
    let message = format!(
        "the global size {global} of {} is not divisible by its local size {local} in dimension {axis}; \
         that needs non-uniform work-groups, {reason}",
        s.actor()
    );
    let rounded = global.div_ceil(local).saturating_mul(local);
    let hint = format!("round the global size up to {rounded} and skip the extra work-items, or pass no local size");
    Some(Finding::new("global-size-not-divisible", message).hint(hint))
}
