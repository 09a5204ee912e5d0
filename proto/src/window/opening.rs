//! The calls with which a window opens: they make the objects that are alive at its checkpoint, with their contents.

use std::collections::BTreeMap;

use opencl_sys::{CL_MEM_COPY_HOST_PTR, CL_MEM_USE_HOST_PTR};

use super::live::Live;
use crate::image::Image;
use crate::schema::Payload;
use crate::schema::data::Kind as DataKind;
use crate::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

pub struct Opening {
    pub calls: Vec<Call>,
    /// The event that stands in for itself and for all older ones.
    pub stand_in: Option<Id>,
}

/// Calls are made stage by stage, and within a stage in the order of the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Allocations come early, since any contents may point into them.
    UpToAllocations,
    OtherObjects,
    Writes,
    Maps,
}

fn stage_of(call: &Call) -> Stage {
    match call.creates().next().and_then(Id::kind) {
        Some(Kind::Device | Kind::Context | Kind::Queue | Kind::Allocation) => Stage::UpToAllocations,
        Some(Kind::Mapping) => Stage::Maps,
        _ => Stage::OtherObjects,
    }
}

pub fn of(live: &mut Live, contents: Vec<Data>) -> Opening {
    live.sweep();
    let mut contents: BTreeMap<Id, Payload> =
        contents.into_iter().map(|data| (Id(data.object), data.payload.unwrap_or_default())).collect();
    // A call that made several objects is in the history of each, and is here once.
    let mut staged = BTreeMap::new();
    for entry in live.histories.values().flatten() {
        let mut call = entry.call.clone();
        if Id(call.result).is(Kind::Mem) {
            give_first_contents(live, &mut call, &mut contents);
        }
        staged.insert((stage_of(&call), entry.order), call);
    }
    for (id, payload) in contents {
        if let Some(write) = write_of(live, id, payload) {
            staged.insert((Stage::Writes, id.0), write);
        }
    }

    let mut calls: Vec<Call> = staged.into_values().collect();
    let mut objects: Vec<Id> = live.histories.keys().copied().filter(|id| !id.is(Kind::Mapping)).collect();
    objects.sort_by_key(|id| (live.histories[id][0].order, *id));
    for &id in objects.iter().filter(|&&id| live.references(id) > 0) {
        let arguments = live.state.argument_calls(id, live.state.kernel(id));
        calls.extend(arguments.into_iter().filter(|call| call.uses().all(|used| live.histories.contains_key(&used))));
    }
    calls.extend(live.events.calls());
    for &id in objects.iter().rev() {
        calls.extend(reference_calls(live, id));
    }
    Opening { calls, stand_in: live.events.stand_in() }
}

/// Gives a buffer or an image its contents as it is made, which no flag of it can forbid.
fn give_first_contents(live: &Live, creation: &mut Call, contents: &mut BTreeMap<Id, Payload>) {
    let id = Id(creation.result);
    let owns_memory = live.state.mem(id).is_none_or(|mem| mem.root == id);
    let has_levels = Image::of_call(creation).is_some_and(|image| image.desc.mip_levels > 1);
    if creation.api().position(Param::host).is_none() || !owns_memory || has_levels {
        return;
    }
    let mut flags = creation.int(Param::flags);
    match contents.remove(&id) {
        Some(payload) => {
            creation.data = vec![Data::new(DataKind::Input, id, 0, payload)];
            if flags & CL_MEM_USE_HOST_PTR == 0 {
                flags |= CL_MEM_COPY_HOST_PTR;
                creation.set(Param::host, Value::of_pointers([Pointer::default()]));
            }
        }
        None => {
            flags &= !(CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR);
            creation.set(Param::host, Value::NULL);
        }
    }
    creation.set(Param::flags, Value::of_number(flags));
}

/// In a context that never had a queue, no command has used the memory, and its first use will bring its contents.
fn write_of(live: &Live, id: Id, payload: Payload) -> Option<Call> {
    let queue = *live.queues.get(&live.state.mem(id)?.context)?;
    live.state.whole_transfer(id, queue, Some(payload))
}

/// The calls that take a new object to as many references as the program holds.
fn reference_calls(live: &Live, id: Id) -> Vec<Call> {
    let references = live.references(id);
    let creation = &live.histories[&id][0].call;
    if id.is(Kind::Allocation) && references == 0 {
        let api = if creation.api() == Api::clSVMAlloc { Api::clSVMFree } else { Api::clMemFreeINTEL };
        let pointer = Value::of_pointers([Pointer { object: id, offset: 0 }]);
        return vec![Call::with(
            api,
            [(Param::context, creation.get(Param::context).clone()), (Param::pointer, pointer)],
        )];
    }
    let change = if references == 0 { -1 } else { 1 };
    let Some(api) = id.kind().and_then(|kind| Api::changing_references(kind, change)) else { return Vec::new() };
    vec![Call::with(api, [(api.params()[0], Value::of_object(id))]); references.abs_diff(1) as usize]
}
