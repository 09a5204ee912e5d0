//! Rules on a kernel's arguments.

use cltrace_proto::cl::*;
use cltrace_proto::schema::KernelParameter;
use cltrace_proto::{Api, Kind, Param, Version, text};

use super::lifetimes::release_of;
use super::subject::Subject;
use crate::Finding;
use crate::source::builtin;

/// The parameter that a `clSetKernelArg` is for, unless its declaration depends on the device.
fn parameter<'a>(s: &Subject<'a>) -> Option<(usize, &'a KernelParameter)> {
    let index = usize::try_from(s.call.int(Param::index)).ok()?;
    let is_certain = s.refusal.is_some() || s.signature().is_none_or(|signature| signature.is_certain);
    Some((index, s.kernel?.parameter(index).filter(|_| is_certain)?))
}

pub fn wrong_size(s: &Subject) -> Option<Finding> {
    let (index, declared) = parameter(s)?;
    let size = s.call.int(Param::size);
    let layout = match s.signature() {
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
        CL_KERNEL_ARG_ADDRESS_LOCAL if size == 0 && s.device.version() < Version(3, 1) => {
            ("at least 1".into(), "pass the size of the local array; only OpenCL 3.1 and later allow 0".into())
        }
        CL_KERNEL_ARG_ADDRESS_LOCAL => return None,
        // A handle has 4 bytes in a 32-bit process.
        _ if size == 8 || (size == 4 && s.refusal.is_none()) => return None,
        _ => ("a cl_mem".into(), "pass sizeof(cl_mem), not the size of the buffer".into()),
    };
    let given = text::count(size, "byte");
    let message = format!("{} of {} is given a size of {given}, but takes {takes}", s.argument(index), s.actor());
    Some(Finding::new("argument-wrong-size", message).hint(hint).of_argument(index))
}

pub fn invalid(s: &Subject) -> Option<Finding> {
    let info = &s.kernel?.info;
    let value = s.call.get(Param::value);
    if info.kernel != 0 && s.call.int(Param::index) >= info.parameter_count.into() {
        let has = text::count(info.parameter_count.into(), "parameter");
        let message = format!("argument {} is set, but {} has {has}", s.call.int(Param::index), s.actor());
        return Some(Finding::new("argument-invalid", message).hint("arguments count from 0"));
    }
    let (index, declared) = parameter(s)?;
    let mem = s.state.mem(value.object());
    let is_image = declared.type_name.starts_with("image") && declared.type_name.ends_with("_t");
    let (given, hint) = match (declared.address_qualifier, mem) {
        (CL_KERNEL_ARG_ADDRESS_LOCAL, _) if !value.is_null() => ("a value".into(), "pass its size and NULL"),
        (CL_KERNEL_ARG_ADDRESS_LOCAL, _) => return None,
        (CL_KERNEL_ARG_ADDRESS_PRIVATE, _) if value.is_null() => ("NULL".into(), "pass the address of the value"),
        (CL_KERNEL_ARG_ADDRESS_PRIVATE, _) => return None,
        (_, Some(mem))
            if mem.image.is_some() && declared.type_name.ends_with('*')
                || is_image && mem.made_with == Api::clCreateBuffer =>
        {
            (s.state.describe(value.object()), "pass a buffer for a pointer, and an image for an image")
        }
        (_, None)
            if s.call.int(Param::size) == 8
                && !s.call.succeeded()
                && value.object().index() == 0
                && !value.is_null() =>
        {
            ("a value that is no memory object".into(), "pass the address of a cl_mem that is alive")
        }
        _ => return None,
    };
    let message = format!("{} of {} is given {given}", s.argument(index), s.actor());
    Some(Finding::new("argument-invalid", message).hint(hint).of_argument(index))
}

pub fn unset(s: &Subject) -> Option<Finding> {
    let kernel = s.kernel?;
    let is_unset = |&index: &usize| kernel.arguments.get(index).is_none_or(Option::is_none);
    let index = (0..kernel.info.parameter_count as usize).find(is_unset)?;
    let message = format!("{} is launched, but its {} was never set", s.actor(), s.argument(index));
    Some(Finding::new("argument-unset", message).hint("call clSetKernelArg for it first").of_argument(index))
}

/// The fault is the release, so the finding is placed there.
pub fn released(s: &Subject) -> Option<Finding> {
    let kernel = s.kernel?;
    let mut named = kernel.set_arguments().filter_map(|(index, argument)| {
        let is_number = kernel.parameter(index).is_some_and(|p| builtin(&p.type_name).is_some());
        Some((index, argument.value.objects().next().filter(|_| !is_number)?))
    });
    let (index, id, release) = named.find_map(|(index, id)| Some((index, id, release_of(s.state, id)?)))?;
    let function = match id.kind() {
        Some(Kind::Mem) => Some(Api::clReleaseMemObject),
        Some(Kind::Sampler) => Some(Api::clReleaseSampler),
        _ => s.state.mem(id).filter(|mem| mem.made_with == Api::clSVMAlloc).map(|_| Api::clSVMFree),
    };
    let object = s.state.describe(id);
    let argument = s.argument(index);
    let launch = s.call.number;
    let message = format!(
        "{object} is released at call {release}, but is still {argument} of {} when call {launch} launches it",
        s.actor()
    );
    let hint = "being an argument does not keep an object alive; release it after the launch is enqueued";
    let found = Finding::new("use-after-release", message).hint(hint).of_argument(index).at(s.call, s.state);
    Some(match function {
        Some(function) => Finding { call: Some(release), function: Some(function.name().into()), ..found },
        None => found,
    })
}
