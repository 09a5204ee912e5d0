//! Rules on how much memory of each kind a device has.

use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::state::{Argument, Kernel};
use cltrace_proto::{Api, Param, text};

use super::subject::Subject;
use crate::Finding;

fn in_space(kernel: &Kernel, space: u32) -> impl Iterator<Item = (usize, &Argument)> {
    let is_in = move |index| kernel.parameter(index).is_some_and(|parameter| parameter.address_qualifier == space);
    kernel.set_arguments().filter(move |(index, _)| is_in(*index))
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

pub fn constant_size(s: &Subject) -> Option<Finding> {
    let kernel = s.kernel?;
    let buffers = || {
        let sized = |(index, argument): (usize, &Argument)| {
            let id = argument.memory().filter(|_| argument.set_with == Api::clSetKernelArg)?;
            Some((s.state.mem(id)?.size, index, id))
        };
        in_space(kernel, CL_KERNEL_ARG_ADDRESS_CONSTANT).filter_map(sized)
    };
    let (size, index, id) = buffers().max()?;
    let together = total(buffers().map(|buffer| buffer.0));
    // The limit is on each buffer, but some drivers hold all of a kernel's against it.
    let counted = if s.refusal == Some(CL_OUT_OF_RESOURCES) { together } else { size };
    let limit = s.exceeded("CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE", counted)?;
    let others = if size > limit { String::new() } else { format!(", {} with the others", text::size(together)) };
    let argument = s.argument(index);
    let allows = s.allows(text::size(limit));
    let message = format!("{argument} of {} is {}{others}; {allows} of constant memory", s.actor(), s.sized(id));
    let declared = kernel.parameter(index)?.declaration().replace("__constant", "__global const");
    let hint = format!("declare it `{declared}`, or stay within CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE");
    Some(Finding::new("constant-buffer-too-large", message).hint(hint).of_argument(index))
}

pub fn constant_count(s: &Subject) -> Option<Finding> {
    let count = in_space(s.kernel?, CL_KERNEL_ARG_ADDRESS_CONSTANT).count() as u64;
    let limit = s.exceeded("CL_DEVICE_MAX_CONSTANT_ARGS", count)?;
    let message = format!("{} has {count} `__constant` arguments; {}", s.actor(), s.allows(limit));
    let hint = "declare some of them `__global const`, or stay within CL_DEVICE_MAX_CONSTANT_ARGS";
    Some(Finding::new("too-many-constant-arguments", message).hint(hint))
}

pub fn argument_bytes(s: &Subject) -> Option<Finding> {
    let size = |(_, argument): (usize, &Argument)| if argument.value.is_null() { 8 } else { argument.size };
    let bytes = total(s.kernel?.set_arguments().map(size));
    let limit = s.exceeded("CL_DEVICE_MAX_PARAMETER_SIZE", bytes)?;
    let message = format!("the arguments of {} take {bytes} bytes; {}", s.actor(), s.allows(limit));
    Some(Finding::new("arguments-too-large", message).hint("pass large structs in a buffer"))
}

fn local_finding(s: &Subject, declared: u64, passed: u64) -> Option<Finding> {
    let needed = declared.saturating_add(passed);
    let limit = s.exceeded("CL_DEVICE_LOCAL_MEM_SIZE", needed)?;
    let allows = s.allows(text::size(limit));
    let [needed, declared, passed] = [needed, declared, passed].map(text::size);
    let message = format!("{} needs {needed} of local memory; {allows}", s.actor());
    let found = Finding::new("local-memory-too-large", message);
    let hint = "use smaller tiles or work-groups; size them from CL_DEVICE_LOCAL_MEM_SIZE";
    Some(found.detail(format!("{declared} in its own `__local` variables, {passed} in arguments")).hint(hint))
}

pub fn local_memory(s: &Subject) -> Option<Finding> {
    let kernel = s.kernel?;
    let is_local = |(index, argument): &(usize, &Argument)| {
        let declared = kernel.parameter(*index).map(|p| p.address_qualifier == CL_KERNEL_ARG_ADDRESS_LOCAL);
        declared.unwrap_or(argument.value.is_null() && argument.size > 8)
    };
    let passed = || kernel.set_arguments().filter(is_local);
    // Another driver's figure counts its own overhead.
    let declared = match s.signature() {
        Some(signature) if !s.is_recorded => signature.local_bytes,
        signature => kernel.info.local_memory.max(signature.map_or(0, |signature| signature.local_bytes)),
    };
    let found = local_finding(s, declared, total(passed().map(|(_, argument)| argument.size)))?;
    Some(found.of_argument(passed().max_by_key(|(_, argument)| argument.size).map(|(index, _)| index)))
}

/// Some drivers refuse the argument rather than the launch.
pub fn local_argument(s: &Subject) -> Option<Finding> {
    s.refusal.filter(|_| s.call.get(Param::value).is_null())?;
    Some(local_finding(s, 0, s.call.int(Param::size))?.of_argument(s.call.int(Param::index) as usize))
}

pub fn allocation(s: &Subject) -> Option<Finding> {
    let size = Image::of_call(s.call).map_or(s.call.int(Param::size), |image| image.packed_size());
    let limit = s.exceeded("CL_DEVICE_MAX_MEM_ALLOC_SIZE", size)?;
    let asked = text::size(size);
    let allows = s.allows(text::size(limit));
    let found = Finding::new("allocation-too-large", format!("{} asks for {asked} at once; {allows}", s.actor()));
    let all = s.device.limit("CL_DEVICE_GLOBAL_MEM_SIZE").filter(|&all| all > limit);
    let all = all.map(|all| format!("the device has {} in all, but not in one piece", text::size(all)));
    let hint = "split it, or size it from CL_DEVICE_MAX_MEM_ALLOC_SIZE rather than CL_DEVICE_GLOBAL_MEM_SIZE";
    Some(Finding { details: all.into_iter().collect(), ..found }.hint(hint))
}

/// Drivers may keep buffers on the host, so the sum only explains a refusal.
pub fn device_memory(s: &Subject) -> Option<Finding> {
    s.refusal.filter(|status| (CL_OUT_OF_HOST_MEMORY..=CL_MEM_OBJECT_ALLOCATION_FAILURE).contains(status))?;
    let alive = s.state.objects().filter(|(_, object)| object.is_alive());
    let owned = alive.filter_map(|(id, _)| Some(s.state.mem(id).filter(|mem| mem.root == id)?.size));
    let held = total(owned.chain((!s.call.api().is_command()).then(|| s.call.int(Param::size))));
    let limit = s.exceeded("CL_DEVICE_GLOBAL_MEM_SIZE", held)?;
    let message =
        format!("the program's buffers and images take {}; {}", text::size(held), s.allows(text::size(limit)));
    Some(Finding::new("allocation-too-large", message).hint("release what is no longer needed, or work in pieces"))
}

pub fn alignment(s: &Subject) -> Option<Finding> {
    let [origin, ..] = s.call.get(Param::region).triple();
    let needed = s.device.limit("CL_DEVICE_MEM_BASE_ADDR_ALIGN")? / 8;
    origin.checked_rem(needed).filter(|&rest| rest != 0)?;
    let parent = s.state.describe(s.call.id(Param::mem));
    let device = s.device.label();
    let message = format!("a sub-buffer starts at byte {origin} of {parent}; {device} needs a multiple of {needed}");
    let hint = "round the origin to CL_DEVICE_MEM_BASE_ADDR_ALIGN, which is in bits, or pass the offset to the kernel";
    Some(Finding::new("sub-buffer-misaligned", message).hint(hint))
}
