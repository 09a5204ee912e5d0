//! The objects that a call creates.

use std::sync::Arc;

use opencl_sys::*;

use super::{Commands, Detail, Event, Kernel, Mapping, Mem, Program, Queue, State};
use crate::image::Image;
use crate::schema::KernelInfo;
use crate::{Call, Id, Kind, Param, text};

const ACCESS_FLAGS: u64 = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
const HOST_ACCESS_FLAGS: u64 = CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY;

pub fn objects(state: &mut State, call: &Call) {
    for id in call.creates() {
        let parents = |name| call.get(name).objects().collect::<Vec<_>>();
        let (holds, detail) = match id.kind() {
            None | Some(Kind::Platform | Kind::Transfer) => continue,
            Some(Kind::Device) => (parents("device"), Detail::Plain),
            Some(Kind::Sampler) => (parents("context"), Detail::Plain),
            Some(Kind::Context) => {
                (parents("devices"), Detail::Context(call.facts().devices.iter().map(|&id| Id(id)).collect()))
            }
            Some(Kind::Queue) => {
                let flags =
                    call.get(Param::properties).property(CL_QUEUE_PROPERTIES.into()).unwrap_or(call.int(Param::flags));
                (
                    parents("context"),
                    Detail::Queue(Queue { context: call.id(Param::context), device: call.id(Param::device), flags }),
                )
            }
            Some(Kind::Mem | Kind::Allocation) => {
                (call.uses().filter(|id| id.is(Kind::Context) || id.is(Kind::Mem)).collect(), mem(state, call, id))
            }
            Some(Kind::Program) => ([parents("context"), parents("programs")].concat(), program(call)),
            Some(Kind::Kernel) => {
                let kernel = kernel(state, call, id);
                (vec![kernel.program], Detail::Kernel(Box::new(kernel)))
            }
            Some(Kind::Event) => {
                let queue = call.uses().find(|id| id.is(Kind::Queue)).unwrap_or_default();
                (
                    vec![queue.non_null().unwrap_or(call.id(Param::context))],
                    Detail::Event(Event { queue, user_status: None }),
                )
            }
            Some(Kind::Mapping) => {
                let mapping = mapping(state, call);
                if let Some(mem) = state.mem_mut(mapping.mem) {
                    mem.mappings.push(id);
                }
                (parents("mem"), Detail::Mapping(mapping))
            }
            Some(Kind::CommandBuffer) => {
                let queue = call.uses().next().unwrap_or_default();
                (parents("queues"), Detail::Commands(Box::new(Commands { queue, recorded: Vec::new() })))
            }
        };
        state.insert(id, call.number, holds, detail);
    }
}

fn mem(state: &State, call: &Call, id: Id) -> Detail {
    let image = Image::of_call(call);
    let [origin, region_size, _] = call.get(Param::region).triple();
    let pipe_size = call.int(Param::packet_size).saturating_mul(call.int(Param::packets));
    let size = image.map_or(call.int(Param::size).max(region_size).max(pipe_size), |image| image.packed_size());
    let context = call.id(Param::context);
    let made_with = call.api();
    let flags = call.int(Param::flags);
    let mut mem = Mem { context, made_with, flags, size, image, root: id, root_offset: 0, mappings: Vec::new() };
    // The parent of a sub-buffer or image, or the allocation that a buffer uses as its storage.
    let storage = call.get(Param::host).pointer().filter(|_| flags & CL_MEM_USE_HOST_PTR != 0).unwrap_or_default();
    let parent = call.uses().find(|id| id.is(Kind::Mem) && *id != storage.object);
    if let Some(parent) = parent.and_then(|parent| state.mem(parent)) {
        let overridden = [ACCESS_FLAGS, HOST_ACCESS_FLAGS].into_iter().filter(|group| flags & group != 0).sum::<u64>();
        mem.flags |= parent.flags & !overridden;
        (mem.context, mem.root, mem.root_offset) =
            (parent.context, parent.root, parent.root_offset.saturating_add(origin));
    } else if storage.object.is(Kind::Allocation) {
        (mem.root, mem.root_offset) = (storage.object, storage.offset);
    }
    Detail::Mem(Box::new(mem))
}

fn program(call: &Call) -> Detail {
    Detail::Program(Box::new(Program {
        context: call.id(Param::context),
        made_with: call.api(),
        source: call.get(Param::sources).strings().concat().into(),
        recipe: call.facts().recipe.clone().map(Arc::new),
        linked: call.get(Param::programs).objects().collect(),
        build: None,
    }))
}

fn kernel(state: &State, call: &Call, id: Id) -> Kernel {
    if let Some(original) = state.kernel(call.id(Param::kernel)) {
        return original.clone();
    }
    let told = call.facts().kernels.iter().find(|info| info.kernel == id.0).cloned();
    let info =
        told.unwrap_or_else(|| KernelInfo { name: call.get(Param::name).bytes().into(), ..KernelInfo::default() });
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
