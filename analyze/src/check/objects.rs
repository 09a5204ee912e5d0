//! Rules on the objects that a call names: their contexts, bounds and flags.

use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::rect::Rect;
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Api, Id, Kind, Param, text};

use super::subject::{Subject, shape};
use crate::Finding;
use crate::source::{Unit, functions};

/// How many of a source's kernels a hint names.
const MAX_LISTED_KERNELS: usize = 12;

/// The parameters by which a transfer names a memory object, each with that for the origin in an image.
const SIDES: [(Param, Param); 3] = [
    (Param::mem, Param::origin),
    (Param::source, Param::source_origin),
    (Param::destination, Param::destination_origin),
];

pub fn other_context(subject: &Subject) -> Option<Finding> {
    let state = subject.state;
    let queue = subject.call.id(Param::queue);
    let queue_context = state.queue(queue)?.context;
    let arguments = subject.kernel.into_iter().flat_map(Kernel::set_arguments);
    let argument_memory = arguments.filter_map(|(_, argument)| argument.memory());
    for id in subject.call.uses().chain(argument_memory) {
        let Some(context) = context_of(state, id) else { continue };
        let is_known = context.index() != 0;
        if is_known && context != queue_context {
            let [object, context, queue, queue_context] =
                [id, context, queue, queue_context].map(|id| state.describe(id));
            let message = format!("{object} belongs to {context}, but is used on {queue} of {queue_context}");
            let hint = "create objects that work together in one context";
            return Some(Finding::new("context-mismatch", message).hint(hint));
        }
    }
    None
}

fn context_of(state: &State, id: Id) -> Option<Id> {
    match id.kind()? {
        Kind::Mem => Some(state.mem(id)?.context),
        Kind::Kernel => Some(state.program(state.kernel(id)?.program)?.context),
        Kind::Event => Some(state.queue(state.event(id)?.queue)?.context),
        _ => None,
    }
}

pub fn out_of_range(subject: &Subject) -> Option<Finding> {
    let call = subject.call;
    if call.api().position(Param::size).is_some() && call.int(Param::size) == 0 {
        return refused_empty_range(subject);
    }
    for (object_parameter, origin_parameter) in SIDES {
        let id = call.id(object_parameter);
        let Some(mem) = subject.state.mem(id) else { continue };
        let finding = match &mem.image {
            Some(image) => outside_image(subject, id, image, call.get(origin_parameter).triple()),
            None => outside_buffer(subject, object_parameter, mem.size),
        };
        if finding.is_some() {
            return finding;
        }
    }
    None
}

/// Drivers differ on a size of 0, so only a refusal counts.
fn refused_empty_range(subject: &Subject) -> Option<Finding> {
    if !matches!(subject.refusal?, CL_INVALID_VALUE | CL_INVALID_BUFFER_SIZE) {
        return None;
    }
    let function = subject.call.api().name();
    let message = format!("{function} is given a size of 0, which {} refuses", subject.device.label());
    Some(Finding::new("out-of-range", message).hint("skip the call when there is nothing to do"))
}

fn outside_image(subject: &Subject, id: Id, image: &Image, origin: [u64; 3]) -> Option<Finding> {
    let region = subject.call.get(Param::region).triple();
    let sides = image.desc.region();
    let is_inside = (0..3).all(|axis| origin[axis].saturating_add(region[axis]) <= sides[axis]);
    // With mipmaps, one number of the origin is the level.
    if is_inside || image.desc.mip_levels > 1 {
        return None;
    }
    let message = format!(
        "{} covers {} pixels from {origin:?}, but {} has {}",
        subject.call.api().name(),
        shape(&region),
        subject.state.describe(id),
        shape(&sides),
    );
    let hint = "origin and region count pixels, and unused sides of the region are 1";
    Some(Finding::new("out-of-range", message).hint(hint))
}

fn outside_buffer(subject: &Subject, parameter: Param, buffer_size: u64) -> Option<Finding> {
    let call = subject.call;
    let rect = if call.api() == Api::clCreateSubBuffer {
        let [origin, size, _] = call.get(Param::region).triple();
        Rect::linear(origin, size)
    } else {
        subject.state.extent_of(call, parameter)?
    };
    let end = rect.end();
    if end <= buffer_size {
        return None;
    }
    let function = call.api().name();
    let buffer = subject.sized(call.id(parameter));
    let message = format!("{function} covers bytes {} to {end}, past the end of {buffer}", rect.offset);
    let hint = "offsets and sizes count bytes; make the buffer larger or the range smaller";
    Some(Finding::new("out-of-range", message).hint(hint))
}

pub fn copy_overlap(subject: &Subject) -> Option<Finding> {
    if subject.call.api() != Api::clEnqueueCopyBuffer {
        return None;
    }
    let accesses = subject.state.accesses(subject.call);
    let [.., from, to] = accesses.as_slice() else { return None };
    if !from.overlaps(to) {
        return None;
    }
    let buffer = subject.state.describe(from.root);
    let message = format!("bytes {:?} of {buffer} are copied onto bytes {:?}", from.range, to.range);
    Some(Finding::new("copy-overlap", message).hint("copy through a second buffer"))
}

pub fn host_access(subject: &Subject) -> Option<Finding> {
    let call = subject.call;
    let id = call.id(Param::mem);
    let flags = subject.state.mem(id)?.flags;
    let map_flags = call.int(Param::flags);
    let reads = call.api().is_read() || map_flags & CL_MAP_READ != 0;
    let writes = call.api().is_write() || map_flags & !CL_MAP_READ != 0;
    let flag = if reads && flags & CL_MEM_HOST_WRITE_ONLY != 0 {
        CL_MEM_HOST_WRITE_ONLY
    } else if writes && flags & CL_MEM_HOST_READ_ONLY != 0 {
        CL_MEM_HOST_READ_ONLY
    } else if (reads || writes) && flags & CL_MEM_HOST_NO_ACCESS != 0 {
        CL_MEM_HOST_NO_ACCESS
    } else {
        return None;
    };
    let flag = Names::MemFlags.spell(flag);
    let object = subject.state.describe(id);
    let message = format!("{} is used on {object}, which was created with {flag}", call.api().name());
    Some(Finding::new("access-against-flags", message).hint(format!("create it without {flag}")))
}

pub fn no_such_kernel(subject: &Subject) -> Option<Finding> {
    let refusal = subject.refusal?;
    let id = subject.call.id(Param::program);
    let program = subject.state.describe(id);
    let name = text::line(subject.call.get(Param::name).bytes());
    if refusal == CL_INVALID_PROGRAM_EXECUTABLE && subject.state.program(id)?.build.is_none() {
        let message = format!("{program} has no kernel `{name}`, because it was never built");
        return Some(Finding::new("kernel-not-found", message).hint("call clBuildProgram first, for a binary too"));
    }
    if refusal != CL_INVALID_KERNEL_NAME {
        return None;
    }
    let defined = Unit::all(subject.state, id).into_iter().flat_map(|unit| functions(unit.source));
    let mut kernels: Vec<_> = defined.filter(|function| function.is_kernel).map(|function| function.name).collect();
    let hint = if kernels.contains(&name) {
        "the source has it; look at the `#if` round it and at the -D options".into()
    } else if kernels.is_empty() {
        "declare the function `__kernel`".into()
    } else {
        kernels.truncate(MAX_LISTED_KERNELS);
        format!("the source has: {}", kernels.join(", "))
    };
    Some(Finding::new("kernel-not-found", format!("{program} has no kernel `{name}`")).hint(hint))
}

pub fn not_profiled(subject: &Subject) -> Option<Finding> {
    if subject.refusal != Some(CL_PROFILING_INFO_NOT_AVAILABLE) {
        return None;
    }
    let state = subject.state;
    let event = subject.call.id(Param::event);
    let queue = state.event(event)?.queue;
    let (reason, hint) = if state.queue(queue)?.flags & CL_QUEUE_PROFILING_ENABLE == 0 {
        (format!("{} does not profile", state.describe(queue)), "create the queue with CL_QUEUE_PROFILING_ENABLE")
    } else {
        ("its command is not over".into(), "wait for the event first")
    };
    let message = format!("the times of {} are asked for, but {reason}", state.describe(event));
    Some(Finding::new("profiling-unavailable", message).hint(hint))
}
