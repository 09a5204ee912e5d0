//! The objects that a call creates.

use std::sync::Arc;

use opencl_sys::*;

use super::{Commands, Detail, Event, Kernel, Mapping, Mem, Program, Queue, State};
use crate::image::Image;
use crate::schema::KernelInfo;
use crate::{Call, Id, Kind, Param, Pointer, text};

const ACCESS_FLAGS: u64 = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
const HOST_ACCESS_FLAGS: u64 = CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY;

pub fn objects(state: &mut State, call: &Call) {
    for id in call.creates() {
        let Some(kind) = id.kind() else { continue };
        let Some(detail) = detail(state, call, id, kind) else { continue };
        if let Detail::Mapping(mapping) = &detail
            && let Some(mem) = state.mem_mut(mapping.mem)
        {
            mem.mappings.push(id);
        }
        let holds = parents(call, kind, &detail);
        state.insert(id, call.number, holds, detail);
    }
}

/// `None` for the kinds that are not tracked.
fn detail(state: &State, call: &Call, id: Id, kind: Kind) -> Option<Detail> {
    let first_queue = || call.uses().find(|used| used.is(Kind::Queue)).unwrap_or_default();
    Some(match kind {
        Kind::Platform | Kind::Transfer => return None,
        Kind::Device | Kind::Sampler => Detail::Plain,
        Kind::Context => Detail::Context(call.facts().devices.iter().map(|&device| Id(device)).collect()),
        Kind::Queue => Detail::Queue(queue(call)),
        Kind::Mem | Kind::Allocation => Detail::Mem(Box::new(mem(state, call, id))),
        Kind::Program => Detail::Program(Box::new(program(call))),
        Kind::Kernel => Detail::Kernel(Box::new(kernel(state, call, id))),
        Kind::Event => Detail::Event(Event { queue: first_queue(), user_status: None }),
        Kind::Mapping => Detail::Mapping(mapping(state, call)),
        Kind::CommandBuffer => Detail::Commands(Box::new(Commands { queue: first_queue(), recorded: Vec::new() })),
    })
}

/// The objects that a new one keeps alive.
fn parents(call: &Call, kind: Kind, detail: &Detail) -> Vec<Id> {
    let given = |param: Param| call.get(param).objects();
    match (kind, detail) {
        (_, Detail::Kernel(kernel)) => vec![kernel.program],
        (_, Detail::Event(event)) if !event.queue.is_null() => vec![event.queue],
        (Kind::Device, _) => given(Param::device).collect(),
        (Kind::Context, _) => given(Param::devices).collect(),
        (Kind::Mem | Kind::Allocation, _) => {
            call.uses().filter(|id| id.is(Kind::Context) || id.is(Kind::Mem)).collect()
        }
        (Kind::Program, _) => given(Param::context).chain(given(Param::programs)).collect(),
        (Kind::Mapping, _) => given(Param::mem).collect(),
        (Kind::CommandBuffer, _) => given(Param::queues).collect(),
        _ => given(Param::context).collect(),
    }
}

fn queue(call: &Call) -> Queue {
    let listed_flags = call.get(Param::properties).property(CL_QUEUE_PROPERTIES.into());
    let flags = listed_flags.unwrap_or(call.int(Param::flags));
    Queue { context: call.id(Param::context), device: call.id(Param::device), flags }
}

fn mem(state: &State, call: &Call, id: Id) -> Mem {
    let image = Image::of_call(call);
    let [origin, region_size, _] = call.get(Param::region).triple();
    let pipe_size = call.int(Param::packet_size).saturating_mul(call.int(Param::packets));
    let size = match image {
        Some(image) => image.packed_size(),
        // A buffer, a sub-buffer and a pipe each give one of these, and the other two read as 0.
        None => call.int(Param::size).max(region_size).max(pipe_size),
    };
    let context = call.id(Param::context);
    let made_with = call.api();
    let flags = call.int(Param::flags);
    let mut mem = Mem { context, made_with, flags, size, image, root: id, root_offset: 0, mappings: Vec::new() };
    let mut storage = Pointer::default();
    if flags & CL_MEM_USE_HOST_PTR != 0 {
        storage = call.get(Param::host).pointer().unwrap_or_default();
    }
    // A sub-buffer has a parent, and so has an image that is made from a buffer or another image.
    let parent = call.uses().find(|id| id.is(Kind::Mem) && *id != storage.object);
    if let Some(parent) = parent.and_then(|parent| state.mem(parent)) {
        mem.flags |= inherited_flags(parent.flags, flags);
        mem.context = parent.context;
        mem.root = parent.root;
        mem.root_offset = parent.root_offset.saturating_add(origin);
    } else if storage.object.is(Kind::Allocation) {
        mem.root = storage.object;
        mem.root_offset = storage.offset;
    }
    mem
}

/// The parent's flags, without each group in which the child has a flag of its own.
fn inherited_flags(parent: u64, own: u64) -> u64 {
    let mut inherited = parent;
    for group in [ACCESS_FLAGS, HOST_ACCESS_FLAGS] {
        if own & group != 0 {
            inherited &= !group;
        }
    }
    inherited
}

fn program(call: &Call) -> Program {
    Program {
        context: call.id(Param::context),
        made_with: call.api(),
        source: call.get(Param::sources).strings().concat().into(),
        recipe: call.facts().recipe.clone().map(Arc::new),
        linked: call.get(Param::programs).objects().collect(),
        build: None,
    }
}

fn kernel(state: &State, call: &Call, id: Id) -> Kernel {
    // `clCloneKernel` copies the arguments too.
    if let Some(original) = state.kernel(call.id(Param::kernel)) {
        return original.clone();
    }
    let recorded = call.facts().kernels.iter().find(|info| info.kernel == id.0).cloned();
    let info =
        recorded.unwrap_or_else(|| KernelInfo { name: call.get(Param::name).bytes().into(), ..KernelInfo::default() });
    let program = call.id(Param::program);
    let name = text::line(&info.name);
    Kernel { program, name, info: Arc::new(info), arguments: Vec::new(), indirect: Vec::new(), reaches_all: false }
}

fn mapping(state: &State, call: &Call) -> Mapping {
    let pointer = call.get(Param::pointer).pointer().unwrap_or_default();
    let mem = call.id(Param::mem).non_null().unwrap_or(pointer.object);
    let size = match state.mem(mem).and_then(|mem| mem.image) {
        Some(image) => image.host_rect(call.get(Param::region).triple(), 0, 0).map_or(0, |rect| rect.packed_size()),
        None => call.int(Param::size),
    };
    Mapping { mem, flags: call.int(Param::flags), offset: call.int(Param::offset).max(pointer.offset), size }
}
