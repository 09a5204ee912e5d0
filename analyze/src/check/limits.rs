//! Rules on how much memory of each kind a device has.

use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::state::{Argument, Kernel};
use cltrace_proto::{Api, Param, text};

use super::subject::Subject;
use crate::Finding;

/// The arguments, with their indexes, whose parameters are in this address space.
fn in_space(kernel: &Kernel, space: u32) -> impl Iterator<Item = (usize, &Argument)> {
    let is_in = move |index| kernel.parameter(index).is_some_and(|parameter| parameter.address_qualifier == space);
    kernel.set_arguments().filter(move |(index, _)| is_in(*index))
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

pub fn constant_size(subject: &Subject) -> Option<Finding> {
    let kernel = subject.kernel?;
    let mut largest = None;
    let mut together = 0u64;
    for (index, argument) in in_space(kernel, CL_KERNEL_ARG_ADDRESS_CONSTANT) {
        if argument.set_with == Api::clSetKernelArg
            && let Some(id) = argument.memory()
            && let Some(mem) = subject.state.mem(id)
        {
            largest = largest.max(Some((mem.size, index, id)));
            together = together.saturating_add(mem.size);
        }
    }
    let (size, index, id) = largest?;
    // The limit is on each buffer, but some drivers hold all of a kernel's against it.
    let counted = if subject.refusal == Some(CL_OUT_OF_RESOURCES) { together } else { size };
    let limit = subject.exceeded("CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE", counted)?;
    let others = if size > limit { String::new() } else { format!(", {} with the others", text::size(together)) };
    let argument = subject.argument(index);
    let allows = subject.allows(text::size(limit));
    let message =
        format!("{argument} of {} is {}{others}; {allows} of constant memory", subject.actor(), subject.sized(id));
    let declared = kernel.parameter(index)?.declaration().replace("__constant", "__global const");
    let hint = format!("declare it `{declared}`, or stay within CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE");
    Some(Finding::new("constant-buffer-too-large", message).hint(hint).of_argument(index))
}

pub fn constant_count(subject: &Subject) -> Option<Finding> {
    let count = in_space(subject.kernel?, CL_KERNEL_ARG_ADDRESS_CONSTANT).count() as u64;
    let limit = subject.exceeded("CL_DEVICE_MAX_CONSTANT_ARGS", count)?;
    let message = format!("{} has {count} `__constant` arguments; {}", subject.actor(), subject.allows(limit));
    let hint = "declare some of them `__global const`, or stay within CL_DEVICE_MAX_CONSTANT_ARGS";
    Some(Finding::new("too-many-constant-arguments", message).hint(hint))
}

pub fn argument_bytes(subject: &Subject) -> Option<Finding> {
    // The size of a `__local` argument is that of its array, but the kernel gets a pointer.
    let size = |(_, argument): (usize, &Argument)| if argument.value.is_null() { 8 } else { argument.size };
    let bytes = total(subject.kernel?.set_arguments().map(size));
    let limit = subject.exceeded("CL_DEVICE_MAX_PARAMETER_SIZE", bytes)?;
    let message = format!("the arguments of {} take {bytes} bytes; {}", subject.actor(), subject.allows(limit));
    Some(Finding::new("arguments-too-large", message).hint("pass large structs in a buffer"))
}

fn local_finding(subject: &Subject, declared: u64, passed: u64) -> Option<Finding> {
    let needed = declared.saturating_add(passed);
    let limit = subject.exceeded("CL_DEVICE_LOCAL_MEM_SIZE", needed)?;
    let allows = subject.allows(text::size(limit));
    let message = format!("{} needs {} of local memory; {allows}", subject.actor(), text::size(needed));
    let declared = text::size(declared);
    let passed = text::size(passed);
    let detail = format!("{declared} in its own `__local` variables, {passed} in arguments");
    let hint = "use smaller tiles or work-groups; size them from CL_DEVICE_LOCAL_MEM_SIZE";
    Some(Finding::new("local-memory-too-large", message).detail(detail).hint(hint))
}

pub fn local_memory(subject: &Subject) -> Option<Finding> {
    let kernel = subject.kernel?;
    let is_local = |(index, argument): &(usize, &Argument)| match kernel.parameter(*index) {
        Some(parameter) => parameter.address_qualifier == CL_KERNEL_ARG_ADDRESS_LOCAL,
        // A NULL of up to 8 bytes may be a null buffer.
        None => argument.value.is_null() && argument.size > 8,
    };
    let local_arguments = || kernel.set_arguments().filter(is_local);
    let declared = match subject.signature() {
        // The recorded driver's figure counts its own overhead, which another driver need not have.
        Some(signature) if !subject.is_recorded => signature.local_bytes,
        Some(signature) => signature.local_bytes.max(kernel.info.local_memory),
        None => kernel.info.local_memory,
    };
    let passed = total(local_arguments().map(|(_, argument)| argument.size));
    let finding = local_finding(subject, declared, passed)?;
    let largest = local_arguments().max_by_key(|(_, argument)| argument.size);
    Some(finding.of_argument(largest.map(|(index, _)| index)))
}

/// Some drivers refuse the argument rather than the launch.
pub fn local_argument(subject: &Subject) -> Option<Finding> {
    let call = subject.call;
    if subject.refusal.is_none() || !call.get(Param::value).is_null() {
        return None;
    }
    let finding = local_finding(subject, 0, call.int(Param::size))?;
    Some(finding.of_argument(call.int(Param::index) as usize))
}

pub fn allocation(subject: &Subject) -> Option<Finding> {
    let size = Image::of_call(subject.call).map_or(subject.call.int(Param::size), |image| image.packed_size());
    let limit = subject.exceeded("CL_DEVICE_MAX_MEM_ALLOC_SIZE", size)?;
    let asked = text::size(size);
    let allows = subject.allows(text::size(limit));
    let message = format!("{} asks for {asked} at once; {allows}", subject.actor());
    let hint = "split it, or size it from CL_DEVICE_MAX_MEM_ALLOC_SIZE rather than CL_DEVICE_GLOBAL_MEM_SIZE";
    let mut finding = Finding::new("allocation-too-large", message).hint(hint);
    if let Some(all) = subject.device.limit("CL_DEVICE_GLOBAL_MEM_SIZE")
        && all > limit
    {
        finding.details.push(format!("the device has {} in all, but not in one piece", text::size(all)));
    }
    Some(finding)
}

/// Drivers may keep buffers on the host, so the sum only explains a refusal.
pub fn device_memory(subject: &Subject) -> Option<Finding> {
    if !matches!(subject.refusal?, CL_OUT_OF_HOST_MEMORY | CL_OUT_OF_RESOURCES | CL_MEM_OBJECT_ALLOCATION_FAILURE) {
        return None;
    }
    // The size of a command is that of a transfer, not of new memory.
    let mut held = if subject.call.api().is_command() { 0 } else { subject.call.int(Param::size) };
    for (id, object) in subject.state.objects() {
        if object.is_alive()
            && let Some(mem) = subject.state.mem(id)
            && mem.root == id
        {
            held = held.saturating_add(mem.size);
        }
    }
    let limit = subject.exceeded("CL_DEVICE_GLOBAL_MEM_SIZE", held)?;
    let message =
        format!("the program's buffers and images take {}; {}", text::size(held), subject.allows(text::size(limit)));
    Some(Finding::new("allocation-too-large", message).hint("release what is no longer needed, or work in pieces"))
}

pub fn alignment(subject: &Subject) -> Option<Finding> {
    let [origin, ..] = subject.call.get(Param::region).triple();
    let needed = subject.device.limit("CL_DEVICE_MEM_BASE_ADDR_ALIGN")? / 8;
    if needed == 0 || origin.is_multiple_of(needed) {
        return None;
    }
    let parent = subject.state.describe(subject.call.id(Param::mem));
    let device = subject.device.label();
    let message = format!("a sub-buffer starts at byte {origin} of {parent}; {device} needs a multiple of {needed}");
    let hint = "round the origin to CL_DEVICE_MEM_BASE_ADDR_ALIGN, which is in bits, or pass the offset to the kernel";
    Some(Finding::new("sub-buffer-misaligned", message).hint(hint))
}
