//! What a replay can do beyond the recorded calls: fill fresh memory, guard buffers, wait after each
//! command, take snapshots, and time the device's work.

use std::collections::VecDeque;

use cltrace_driver::{Object, Target, address, out};
use cltrace_proto::MAX_PRINTED_BYTES;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{DeviceTimes, Payload, Settings, StrayWrite};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::block::Block;
use super::large::LARGE_BYTES;
use super::player::{Player, Step};
use crate::system;

/// Guard bands are a multiple of this, which suits every device's alignment of sub-buffers.
const GUARD_UNIT: u64 = 4096;

#[derive(Default)]
pub struct Experiments {
    /// The larger buffer that each guarded one is the middle of.
    guards: FxHashMap<Id, u64>,
    /// The event of the command that is being played.
    command: Option<Object<'static>>,
    /// The commands whose device times are yet to be read, each with its recorded call.
    timed: VecDeque<(u64, Object<'static>)>,
    /// How much of standard output, and of standard error, has been given to calls.
    printed: [u64; 2],
}

impl Player {
    fn takes_snapshots(&self, launch: &Call) -> bool {
        let chosen = &self.settings.snapshot_calls;
        let is_chosen = chosen.is_empty() || chosen.binary_search(&launch.number).is_ok();
        (self.settings.snapshots && is_chosen) || self.trace.header().snapshots
    }

    pub fn observes_commands(&self) -> bool {
        let Settings { synchronous, profiling, guard_bytes, snapshots, .. } = self.settings;
        synchronous || profiling || guard_bytes > 0 || snapshots || self.trace.header().snapshots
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
        if api == Api::clCreateSubBuffer {
            return self.sub_buffer_of_guarded(call);
        }
        let host = api.position(Param::host)?;
        let image = Image::of_call(call);
        // A guarded buffer is a sub-buffer, which need not have an address.
        let guard = if image.is_none() && !call.asks_for_device_address() { self.guard_bytes() } else { 0 };
        let size = image.map_or(call.int(Param::size), |image| image.packed_size());
        let has_layout = image.is_some_and(|image| {
            !image.desc.memory.is_null()
                || image.desc.row_pitch != 0
                || image.format.pixel_size() != Some(image.pixel_size)
        });
        let is_plain = guard == 0 && (step.source.is_some() || self.settings.fill.is_none());
        let outer_size = size.checked_add(2 * guard)?;
        let is_too_large = outer_size > self.device.profile.limit("CL_DEVICE_MAX_MEM_ALLOC_SIZE")?;
        if is_plain || has_layout || is_too_large || size == 0 || flags & CL_MEM_USE_HOST_PTR != 0 {
            return None;
        }
        if api == Api::clCreateBuffer && guard == 0 && size > LARGE_BYTES {
            // SAFETY: the step is marshalled.
            return Some(unsafe { self.create_filled(step, self.settings.fill? as u8) });
        }
        let mut block = Block::new(outer_size, 0).ok()?;
        block.bytes_mut().fill(self.settings.guard_fill as u8);
        let middle = &mut block.bytes_mut()[guard as usize..][..size as usize];
        match step.source.as_ref().and_then(|source| source.block.as_ref()) {
            Some(given) => middle.copy_from_slice(given.bytes().get(..size as usize)?),
            None => middle.fill(self.settings.fill.unwrap_or(0) as u8),
        }
        let mut words = step.words;
        words[host] = block.rows().base;
        words[api.position(Param::flags)?] = CL_MEM_COPY_HOST_PTR | if guard == 0 { flags } else { CL_MEM_READ_WRITE };
        if guard > 0 {
            words[api.position(Param::size)?] = outer_size;
        }
        // SAFETY: the marshalled call, with a block of the size that it now states.
        let made = unsafe { self.device.functions.call(api, &words) };
        if made == 0 {
            return None;
        }
        if guard == 0 {
            return Some(made);
        }
        self.experiments.guards.insert(id, made);
        let inner = self.part_of_outer(id, flags & !(CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR), 0, size);
        if inner.is_none() {
            self.drop_guard(id);
        }
        inner
    }

    /// A guarded buffer is a sub-buffer itself, and can have none. Its sub-buffers are cut from the outer one.
    fn sub_buffer_of_guarded(&self, call: &Call) -> Option<u64> {
        let parent_id = call.id(Param::mem);
        let parent = self.state.mem(parent_id)?;
        let [origin, size, _] = call.get(Param::region).triple();
        if origin.checked_add(size)? > parent.size {
            return None;
        }
        let flags = match call.int(Param::flags) {
            0 => parent.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY),
            own => own,
        };
        self.part_of_outer(parent_id, flags, origin, size)
    }

    /// A sub-buffer of the buffer around `guarded`. `origin` counts from the end of the first guard band.
    fn part_of_outer(&self, guarded: Id, flags: u64, origin: u64, size: u64) -> Option<u64> {
        let outer = *self.experiments.guards.get(&guarded)?;
        if !self.device.functions.has(Api::clCreateSubBuffer) {
            return None;
        }
        let region = [(self.guard_bytes() + origin) as usize, size as usize];
        let words = [outer, flags, CL_BUFFER_CREATE_TYPE_REGION.into(), address(&region)];
        // SAFETY: a region of a buffer that the player holds.
        let made = unsafe { self.device.functions.call(Api::clCreateSubBuffer, &words) };
        if made == 0 { None } else { Some(made) }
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
            || (step.call.api().is_launch() && (self.settings.guard_bytes > 0 || self.takes_snapshots(&step.call)));
        if is_waited_for && self.unset_user_events.is_empty() && event.retain().is_ok() {
            self.experiments.command = Some(event);
        }
    }

    /// Looks at what the call has done, before its return is recorded.
    pub fn observe(&mut self, step: &mut Step) {
        if let Some(event) = self.experiments.command.take() {
            let status = match event.wait() {
                Ok(()) => CL_SUCCESS,
                Err(_) if event.execution_status() < 0 => event.execution_status(),
                Err(status) => status,
            };
            // SAFETY: the player's own reference.
            unsafe { event.release() };
            if status != CL_SUCCESS {
                step.exit.facts_mut().execution_status = status;
            } else if step.call.api().is_launch() {
                self.inspect_arguments(step);
            }
        }
        if self.settings.synchronous {
            self.record_printed(step);
        }
        if step.call.blocks() {
            self.record_device_times(step);
        }
    }

    fn record_printed(&mut self, step: &mut Step) {
        let [stdout_read, stderr_read] = &mut self.experiments.printed;
        let stdout = system::printed(false, *stdout_read, MAX_PRINTED_BYTES);
        let stderr = system::printed(true, *stderr_read, MAX_PRINTED_BYTES);
        if stdout.is_empty() && stderr.is_empty() {
            return;
        }
        *stdout_read += stdout.len() as u64;
        *stderr_read += stderr.len() as u64;
        let facts = step.exit.facts_mut();
        facts.stdout = stdout;
        facts.stderr = stderr;
    }

    fn record_device_times(&mut self, step: &mut Step) {
        while let Some(&(origin, event)) = self.experiments.timed.front() {
            if event.execution_status() > CL_COMPLETE {
                break;
            }
            let [queued, submitted, started, ended] =
                std::array::from_fn(|i| event.number(CL_PROFILING_COMMAND_QUEUED + i as u32).unwrap_or(0));
            step.exit.facts_mut().times.push(DeviceTimes { origin, queued, submitted, started, ended });
            // SAFETY: the player's own reference.
            unsafe { event.release() };
            self.experiments.timed.pop_front();
        }
    }

    fn inspect_arguments(&mut self, step: &mut Step) {
        let Some(queue) = self.live_object(step.call.id(Param::queue)) else { return };
        let Some(kernel) = self.state.kernel_of(&step.call) else { return };
        for access in self.state.kernel_accesses(kernel) {
            if !self.state.is_alive(access.object) {
                continue;
            }
            let Some(argument) = access.argument.map(|index| index as u32) else { continue };
            let Some(mem) = self.state.mem(access.object) else { continue };
            let expected =
                step.expected.iter().find(|data| data.kind() == DataKind::Snapshot && data.argument == argument);
            if self.takes_snapshots(&step.call) && (access.writes || expected.is_some()) {
                let target = Target { mem: mem.clone(), handle: self.handle(access.object) };
                let expected = expected.map(Data::payload).cloned().unwrap_or_default();
                let mut payload = Payload::default();
                let record = |piece: &[u8]| self.append_result(&mut payload, piece, &expected);
                // SAFETY: the object is alive, and the launch on this queue has just used it.
                if unsafe { queue.read_in_pieces(&target, record) }.is_ok() {
                    step.exit.data.push(Data { argument, ..Data::new(DataKind::Snapshot, access.object, 0, payload) });
                }
            }
            if let Some((first_offset, bytes)) = self.inspect_guards(queue, access.root) {
                step.exit.facts_mut().stray_writes.push(StrayWrite {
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
        let outer = *self.experiments.guards.get(&id)?;
        let size = self.state.mem(id)?.size;
        let guard = self.guard_bytes();
        let fill = self.settings.guard_fill as u8;
        let mut changed = Vec::new();
        for start in [guard + size, 0] {
            let mut band = vec![fill; guard as usize];
            // SAFETY: blocking transfers between a band of the outer buffer and memory of its size.
            let transfer = |api, band: &mut [u8]| unsafe {
                self.device.functions.try_call(api, &[queue.handle(), outer, 1, start, guard, out(band)])
            };
            transfer(Api::clEnqueueReadBuffer, &mut band).ok()?;
            let first_offset = start as i64 - guard as i64;
            for (offset, &byte) in (first_offset..).zip(&band) {
                if byte != fill {
                    changed.push(offset);
                }
            }
            if !changed.is_empty() {
                band.fill(fill);
                transfer(Api::clEnqueueWriteBuffer, &mut band).ok()?;
            }
        }
        Some((*changed.first()?, changed.len() as u64))
    }
}
