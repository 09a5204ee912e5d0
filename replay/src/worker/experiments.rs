//! What a replay can do beyond the recorded calls: fill fresh memory, guard buffers, wait after each
//! command, take snapshots, and time the device's work.

use std::collections::VecDeque;

use cltrace_driver::{Object, Target, address, out};
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{DeviceTimes, Payload, StrayWrite};
use cltrace_proto::{Api, Data, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::block::Block;
use super::player::{Player, Step};
use crate::system;

/// Guard bands are a multiple of this, which suits every device's alignment of sub-buffers.
const GUARD_UNIT: u64 = 4096;
const MAX_PRINTED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Experiments {
    /// The larger buffer that each guarded one is the middle of.
    guards: FxHashMap<Id, u64>,
    /// The event of the command that is being played.
    command: Option<Object<'static>>,
    timed: VecDeque<(u64, Object<'static>)>,
    printed: [u64; 2],
}

impl Player {
    fn takes_snapshots(&self) -> bool {
        self.settings.snapshots || self.trace.header().snapshots
    }

    pub fn observes_commands(&self) -> bool {
        self.settings.synchronous || self.settings.profiling || self.settings.guard_bytes > 0 || self.takes_snapshots()
    }

    fn guard_bytes(&self) -> u64 {
        u64::from(self.settings.guard_bytes).next_multiple_of(GUARD_UNIT)
    }

    /// Creates a buffer or image in the way that the settings ask. `None` leaves it to the plain call.
    pub fn create_for_experiment(&mut self, step: &mut Step) -> Option<u64> {
        let call = &step.call;
        let id = Id(step.call.result);
        if !id.is(Kind::Mem) || (self.settings.fill.is_none() && self.settings.guard_bytes == 0) {
            return None;
        }
        let api = call.api();
        let flags = call.int(Param::flags);
        let mut words = step.words;
        if api == Api::clCreateSubBuffer {
            let [origin, size, _] = call.get(Param::region).triple();
            let fits = origin.checked_add(size)? <= self.state.mem(call.id(Param::mem))?.size;
            let inherited = self.state.mem(call.id(Param::mem))?.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
            let outer = *self.experiments.guards.get(&call.id(Param::mem)).filter(|_| fits)?;
            return self.sub_buffer(
                outer,
                if flags == 0 { inherited } else { flags },
                self.guard_bytes() + origin,
                size,
            );
        }
        let host = api.position(Param::host)?;
        let image = Image::of_call(call);
        let guard = if image.is_none() { self.guard_bytes() } else { 0 };
        let size = image.map_or(call.int(Param::size), |image| image.packed_size());
        let has_layout = image.is_some_and(|image| {
            !image.desc.memory.is_null()
                || image.desc.row_pitch != 0
                || image.format.pixel_size() != Some(image.pixel_size)
        });
        let is_plain = guard == 0 && (step.source.is_some() || self.settings.fill.is_none());
        let is_too_large =
            Some(size.checked_add(2 * guard)?) > self.stage.profile.limit("CL_DEVICE_MAX_MEM_ALLOC_SIZE");
        if is_plain || has_layout || is_too_large || size == 0 || flags & CL_MEM_USE_HOST_PTR != 0 {
            return None;
        }
        let mut block = Block::new(size + 2 * guard, 0).ok()?;
        block.bytes_mut().fill(self.settings.guard_fill as u8);
        let middle = &mut block.bytes_mut()[guard as usize..][..size as usize];
        match step.source.as_ref().and_then(|source| source.block.as_ref()) {
            Some(given) => middle.copy_from_slice(given.bytes().get(..size as usize)?),
            None => middle.fill(self.settings.fill.unwrap_or(0) as u8),
        }
        words[host] = block.rows().base;
        words[api.position(Param::flags)?] = CL_MEM_COPY_HOST_PTR | if guard == 0 { flags } else { CL_MEM_READ_WRITE };
        if guard > 0 {
            words[api.position(Param::size)?] = size + 2 * guard;
        }
        // SAFETY: the marshalled call, with a block of the size that it now states.
        let made = Some(unsafe { self.stage.functions.call(api, &words) }).filter(|&made| made != 0)?;
        if guard == 0 {
            return Some(made);
        }
        self.experiments.guards.insert(id, made);
        let inner = self.sub_buffer(made, flags & !(CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR), guard, size);
        if inner.is_none() {
            self.drop_guard(id);
        }
        inner
    }

    fn sub_buffer(&self, outer: u64, flags: u64, origin: u64, size: u64) -> Option<u64> {
        let region = [origin as usize, size as usize];
        let words = [outer, flags, CL_BUFFER_CREATE_TYPE_REGION.into(), address(&region)];
        // SAFETY: a region of a buffer that the player holds.
        let create = || unsafe { self.stage.functions.call(Api::clCreateSubBuffer, &words) };
        self.stage.functions.has(Api::clCreateSubBuffer).then(create).filter(|&made| made != 0)
    }

    pub fn drop_guard(&mut self, id: Id) {
        if let Some(outer) = self.experiments.guards.remove(&id) {
            // SAFETY: the player's own reference.
            unsafe { self.object(Kind::Mem, outer).release() };
        }
    }

    pub fn note_command(&mut self, step: &Step, event: Object<'static>) {
        if self.settings.profiling && event.retain().is_ok() {
            self.experiments.timed.push_back((step.call.number, event));
        }
        // Behind a user event, waiting could be for ever.
        let is_waited_for = self.settings.synchronous
            || (step.call.api().is_launch() && (self.settings.guard_bytes > 0 || self.takes_snapshots()));
        if is_waited_for && self.unset_user_events.is_empty() && event.retain().is_ok() {
            self.experiments.command = Some(event);
        }
    }

    /// Looks at what the call has done, before its return is recorded.
    pub fn observe(&mut self, step: &mut Step) {
        if let Some(event) = self.experiments.command.take() {
            let status = event.wait().err().map_or(CL_SUCCESS, |failed| {
                if event.execution_status() < 0 { event.execution_status() } else { failed }
            });
            // SAFETY: the player's own reference.
            unsafe { event.release() };
            if status != CL_SUCCESS {
                step.rest.facts_mut().execution_status = status;
            } else if step.call.api().is_launch() {
                self.inspect_arguments(step);
            }
        }
        if self.settings.synchronous {
            let printed = [false, true]
                .map(|error| system::printed(error, self.experiments.printed[usize::from(error)], MAX_PRINTED_BYTES));
            if printed.iter().any(|text| !text.is_empty()) {
                self.experiments.printed.iter_mut().zip(&printed).for_each(|(read, text)| *read += text.len() as u64);
                let facts = step.rest.facts_mut();
                [facts.stdout, facts.stderr] = printed;
            }
        }
        while let Some(&(origin, event)) = self.experiments.timed.front().filter(|_| step.call.blocks()) {
            if event.execution_status() > CL_COMPLETE {
                break;
            }
            let [queued, submitted, started, ended] =
                std::array::from_fn(|i| event.number(CL_PROFILING_COMMAND_QUEUED + i as u32).unwrap_or(0));
            step.rest.facts_mut().times.push(DeviceTimes { origin, queued, submitted, started, ended });
            // SAFETY: the player's own reference.
            unsafe { event.release() };
            self.experiments.timed.pop_front();
        }
    }

    fn inspect_arguments(&mut self, step: &mut Step) {
        let queue = self.object(Kind::Queue, step.words[0]);
        let accesses =
            self.state.kernel_of(&step.call).map(|kernel| self.state.kernel_accesses(kernel)).unwrap_or_default();
        for access in accesses.iter().filter(|access| self.state.is_alive(access.object)) {
            let Some((argument, mem)) = access.argument.map(|index| index as u32).zip(self.state.mem(access.object))
            else {
                continue;
            };
            let expected =
                step.expected.iter().find(|data| data.kind() == DataKind::Snapshot && data.argument == argument);
            if self.takes_snapshots() && (access.writes || expected.is_some()) {
                let target = Target { mem: mem.clone(), handle: self.handle(access.object) };
                // SAFETY: the object is alive, and the launch on this queue has just used it.
                if let Ok(bytes) = unsafe { queue.snapshot(&target) } {
                    let payload = self.result_payload(&bytes, expected.map_or(&Payload::default(), Data::payload));
                    step.rest.data.push(Data { argument, ..Data::new(DataKind::Snapshot, access.object, 0, payload) });
                }
            }
            if let Some((first_offset, bytes)) = self.inspect_guards(queue, access.root) {
                step.rest.facts_mut().stray_writes.push(StrayWrite {
                    object: access.root.0,
                    argument,
                    first_offset,
                    bytes,
                });
            }
        }
    }

    /// The first changed offset and how many bytes changed. The bands are then made whole again.
    fn inspect_guards(&self, queue: Object<'_>, id: Id) -> Option<(i64, u64)> {
        let (&outer, size) = self.experiments.guards.get(&id).zip(self.state.mem(id).map(|mem| mem.size))?;
        let guard = self.guard_bytes();
        let fill = self.settings.guard_fill as u8;
        let mut changed = Vec::new();
        for start in [guard + size, 0] {
            let mut band = vec![fill; guard as usize];
            // SAFETY: blocking transfers between a band of the outer buffer and memory of its size.
            let transfer = |api, band: &mut [u8]| unsafe {
                self.stage.functions.try_call(api, &[queue.handle(), outer, 1, start, guard, out(band)])
            };
            transfer(Api::clEnqueueReadBuffer, &mut band).ok()?;
            changed.extend(
                (start as i64 - guard as i64..).zip(&band).filter(|(_, byte)| **byte != fill).map(|(offset, _)| offset),
            );
            if !changed.is_empty() {
                band.fill(fill);
                transfer(Api::clEnqueueWriteBuffer, &mut band).ok()?;
            }
        }
        Some((*changed.first()?, changed.len() as u64))
    }
}
