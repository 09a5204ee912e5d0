//! Rules on the objects that a call names: their contexts, bounds and flags.

use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::rect::Rect;
use cltrace_proto::{Api, Id, Kind, Param, text};

use super::subject::{Subject, shape};
use crate::Finding;
use crate::source::{Unit, functions};

pub fn other_context(s: &Subject) -> Option<Finding> {
    let queue = s.call.id(Param::queue);
    let state = s.state;
    let own = state.queue(queue)?.context;
    let context = |id: Id| match id.kind()? {
        Kind::Mem => Some(state.mem(id)?.context),
        Kind::Kernel => Some(state.program(state.kernel(id)?.program)?.context),
        Kind::Event => Some(state.queue(state.event(id)?.queue)?.context),
        _ => None,
    };
    let arguments = s.kernel.into_iter().flat_map(|kernel| kernel.set_arguments().filter_map(|(_, a)| a.memory()));
    let mut used = s.call.uses().chain(arguments);
    let (id, other) =
        used.find_map(|id| Some((id, context(id).filter(|other| *other != own && other.index() != 0)?)))?;
    let [id, other, queue, own] = [id, other, queue, own].map(|id| state.describe(id));
    let message = format!("{id} belongs to {other}, but is used on {queue} of {own}");
    Some(Finding::new("context-mismatch", message).hint("create objects that work together in one context"))
}

pub fn out_of_range(s: &Subject) -> Option<Finding> {
    let call = s.call;
    let function = s.call.api().name();
    let found = |message, hint| Some(Finding::new("out-of-range", message).hint(hint));
    let is_empty = call.api().position(Param::size).is_some() && call.int(Param::size) == 0;
    if is_empty && matches!(s.refusal, Some(CL_INVALID_VALUE | CL_INVALID_BUFFER_SIZE)) {
        return found(
            format!("{function} is given a size of 0, which {} refuses", s.device.label()),
            "skip the call when there is nothing to do",
        );
    }
    [("mem", ""), ("source", "source_"), ("destination", "destination_")].into_iter().find_map(|(name, side)| {
        let id = call.id(name);
        let region = call.get(Param::region).triple();
        let mem = s.state.mem(id).filter(|_| !is_empty)?;
        if let Some(image) = mem.image {
            let origin = call.get(&format!("{side}origin")).triple();
            let sides = image.desc.region();
            (0..3)
                .find(|&axis| origin[axis].saturating_add(region[axis]) > sides[axis] && image.desc.mip_levels < 2)?;
            let region = shape(&region);
            let image = s.state.describe(id);
            let sides = shape(&sides);
            let message = format!("{function} covers {region} pixels from {origin:?}, but {image} has {sides}");
            return found(message, "origin and region count pixels, and unused sides of the region are 1");
        }
        let rect = match call.api() {
            Api::clCreateSubBuffer => Rect::linear(region[0], region[1]),
            _ => s.state.extent(call, id, side)?,
        };
        let end = Some(rect.end()).filter(|&end| end > mem.size)?;
        let message = format!("{function} covers bytes {} to {end}, past the end of {}", rect.offset, s.sized(id));
        found(message, "offsets and sizes count bytes; make the buffer larger or the range smaller")
    })
}

pub fn copy_overlap(s: &Subject) -> Option<Finding> {
    let accesses = (s.call.api() == Api::clEnqueueCopyBuffer).then(|| s.state.accesses(s.call))?;
    let [.., from, to] = &accesses[..] else { return None };
    let message =
        || format!("bytes {:?} of {} are copied onto bytes {:?}", from.range, s.state.describe(from.root), to.range);
    from.overlaps(to).then(|| Finding::new("copy-overlap", message()).hint("copy through a second buffer"))
}

pub fn host_access(s: &Subject) -> Option<Finding> {
    let id = s.call.id(Param::mem);
    let api = s.call.api();
    let name = api.name();
    let map_flags = s.call.int(Param::flags);
    let flags = s.state.mem(id)?.flags;
    let reads = api.is_read() || map_flags & CL_MAP_READ != 0;
    let writes = api.is_write() || map_flags & !CL_MAP_READ != 0;
    let forbidding =
        [(reads, CL_MEM_HOST_WRITE_ONLY), (writes, CL_MEM_HOST_READ_ONLY), (reads || writes, CL_MEM_HOST_NO_ACCESS)];
    let flag = Names::MemFlags.spell(forbidding.into_iter().find(|&(does, flag)| does && flags & flag != 0)?.1);
    let message = format!("{name} is used on {}, which was created with {flag}", s.state.describe(id));
    Some(Finding::new("access-against-flags", message).hint(format!("create it without {flag}")))
}

pub fn no_such_kernel(s: &Subject) -> Option<Finding> {
    let id = s.call.id(Param::program);
    let name = text::line(s.call.get(Param::name).bytes());
    if s.refusal == Some(CL_INVALID_PROGRAM_EXECUTABLE) && s.state.program(id)?.build.is_none() {
        let message = format!("{} has no kernel `{name}`, because it was never built", s.state.describe(id));
        return Some(Finding::new("kernel-not-found", message).hint("call clBuildProgram first, for a binary too"));
    }
    s.refusal.filter(|&status| status == CL_INVALID_KERNEL_NAME)?;
    let all = Unit::all(s.state, id).into_iter().flat_map(|unit| functions(unit.source));
    let kernels: Vec<_> = all.filter(|function| function.is_kernel).map(|function| function.name).take(12).collect();
    let hint = match kernels.contains(&name) {
        true => "the source has it; look at the `#if` round it and at the -D options".into(),
        false if kernels.is_empty() => "declare the function `__kernel`".into(),
        false => format!("the source has: {}", kernels.join(", ")),
    };
    Some(Finding::new("kernel-not-found", format!("{} has no kernel `{name}`", s.state.describe(id))).hint(hint))
}

pub fn not_profiled(s: &Subject) -> Option<Finding> {
    s.refusal.filter(|&status| status == CL_PROFILING_INFO_NOT_AVAILABLE)?;
    let (event, queue) = (s.state.describe(s.call.id(Param::event)), s.state.event(s.call.id(Param::event))?.queue);
    let (reason, hint) = match s.state.queue(queue)?.flags & CL_QUEUE_PROFILING_ENABLE {
        0 => {
            (format!("{} does not profile", s.state.describe(queue)), "create the queue with CL_QUEUE_PROFILING_ENABLE")
        }
        _ => ("its command is not over".into(), "wait for the event first"),
    };
    Some(Finding::new("profiling-unavailable", format!("the times of {event} are asked for, but {reason}")).hint(hint))
}
