//! Rules on a kernel's arguments.

use cltrace_proto::cl::*;
use cltrace_proto::schema::KernelParameter;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Kind, Param, Version, text};

use super::lifetimes::release_of;
use super::subject::Subject;
use crate::Finding;
use crate::source::builtin;

/// The parameter that a `clSetKernelArg` is for, unless its declaration depends on the device.
fn parameter<'a>(subject: &Subject<'a>) -> Option<(usize, &'a KernelParameter)> {
    let index = usize::try_from(subject.call.int(Param::index)).ok()?;
    let is_certain = subject.refusal.is_some() || subject.signature().is_none_or(|signature| signature.is_certain);
    if !is_certain {
        return None;
    }
    Some((index, subject.kernel?.parameter(index)?))
}

pub fn wrong_size(subject: &Subject) -> Option<Finding> {
    let (index, declared) = parameter(subject)?;
    let size = subject.call.int(Param::size);
    let layout = match subject.signature() {
        Some(signature) => signature.parameters.get(index)?.layout,
        None => builtin(&declared.type_name),
    };
    let (takes, hint) = match declared.address_qualifier {
        CL_KERNEL_ARG_ADDRESS_PRIVATE => {
            let layout = layout.filter(|layout| layout.size != size)?;
            let hint = match builtin(&declared.type_name) {
                Some(_) => format!("pass a cl_{}", declared.type_name),
                None if layout.has_triple => {
                    "a vector of three takes the room of four; use cl_float3 and its kin in the host's struct".into()
                }
                None => "give the host's struct the same members, with the cl_ types, and the same padding".into(),
            };
            (text::count(layout.size, "byte"), hint)
        }
        CL_KERNEL_ARG_ADDRESS_LOCAL if size == 0 && subject.device.version() < Version(3, 1) => {
            ("at least 1".into(), "pass the size of the local array; only OpenCL 3.1 and later allow 0".into())
        }
        CL_KERNEL_ARG_ADDRESS_LOCAL => return None,
        // A handle has 4 bytes in a 32-bit process.
        _ if size == 8 || (size == 4 && subject.refusal.is_none()) => return None,
        _ => ("a cl_mem".into(), "pass sizeof(cl_mem), not the size of the buffer".into()),
    };
    let given = text::count(size, "byte");
    let message =
        format!("{} of {} is given a size of {given}, but takes {takes}", subject.argument(index), subject.actor());
    Some(Finding::new("argument-wrong-size", message).hint(hint).of_argument(index))
}

pub fn invalid(subject: &Subject) -> Option<Finding> {
    let info = &subject.kernel?.info;
    if info.kernel != 0 && subject.call.int(Param::index) >= info.parameter_count.into() {
        let has = text::count(info.parameter_count.into(), "parameter");
        let message = format!("argument {} is set, but {} has {has}", subject.call.int(Param::index), subject.actor());
        return Some(Finding::new("argument-invalid", message).hint("arguments count from 0"));
    }
    let (index, declared) = parameter(subject)?;
    let (given, hint) = wrong_value(subject, declared)?;
    let message = format!("{} of {} is given {given}", subject.argument(index), subject.actor());
    Some(Finding::new("argument-invalid", message).hint(hint).of_argument(index))
}

/// What the parameter is given that it cannot take, and the hint for it.
fn wrong_value(subject: &Subject, declared: &KernelParameter) -> Option<(String, &'static str)> {
    let call = subject.call;
    let value = call.get(Param::value);
    match declared.address_qualifier {
        CL_KERNEL_ARG_ADDRESS_LOCAL if !value.is_null() => return Some(("a value".into(), "pass its size and NULL")),
        CL_KERNEL_ARG_ADDRESS_PRIVATE if value.is_null() => {
            return Some(("NULL".into(), "pass the address of the value"));
        }
        CL_KERNEL_ARG_ADDRESS_LOCAL | CL_KERNEL_ARG_ADDRESS_PRIVATE => return None,
        _ => {}
    }
    if let Some(mem) = subject.state.mem(value.object()) {
        let takes_pointer = declared.type_name.ends_with('*');
        let takes_image = declared.type_name.starts_with("image") && declared.type_name.ends_with("_t");
        if (takes_pointer && mem.image.is_some()) || (takes_image && mem.made_with == Api::clCreateBuffer) {
            let given = subject.state.describe(value.object());
            return Some((given, "pass a buffer for a pointer, and an image for an image"));
        }
        return None;
    }
    let is_unknown_handle = call.int(Param::size) == 8 && !value.is_null() && value.object().index() == 0;
    if is_unknown_handle && !call.succeeded() {
        return Some(("a value that is no memory object".into(), "pass the address of a cl_mem that is alive"));
    }
    None
}

pub fn unset(subject: &Subject) -> Option<Finding> {
    let kernel = subject.kernel?;
    let is_unset = |&index: &usize| kernel.arguments.get(index).is_none_or(Option::is_none);
    let index = (0..kernel.info.parameter_count as usize).find(is_unset)?;
    let message = format!("{} is launched, but its {} was never set", subject.actor(), subject.argument(index));
    Some(Finding::new("argument-unset", message).hint("call clSetKernelArg for it first").of_argument(index))
}

/// The fault is the release, so the finding is placed there.
pub fn released(subject: &Subject) -> Option<Finding> {
    let kernel = subject.kernel?;
    for (index, argument) in kernel.set_arguments() {
        let Some(id) = argument.value.objects().next() else { continue };
        let Some(release) = release_of(subject.state, id) else { continue };
        // A number may happen to equal a handle.
        if kernel.parameter(index).is_some_and(|parameter| builtin(&parameter.type_name).is_some()) {
            continue;
        }
        let message = format!(
            "{} is released at call {release}, but is still {} of {} when call {} launches it",
            subject.state.describe(id),
            subject.argument(index),
            subject.actor(),
            subject.call.number,
        );
        let hint = "being an argument does not keep an object alive; release it after the launch is enqueued";
        let finding = Finding::new("use-after-release", message).hint(hint).of_argument(index);
        let finding = finding.at(subject.call, subject.state);
        return Some(match release_function(subject.state, id) {
            Some(api) => finding.at_number(release, api),
            None => finding,
        });
    }
    None
}

fn release_function(state: &State, id: Id) -> Option<Api> {
    match id.kind()? {
        Kind::Mem => Some(Api::clReleaseMemObject),
        Kind::Sampler => Some(Api::clReleaseSampler),
        _ if state.mem(id)?.made_with == Api::clSVMAlloc => Some(Api::clSVMFree),
        _ => None,
    }
}
