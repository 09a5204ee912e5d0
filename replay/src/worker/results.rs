//! What a call gave: its objects, its outputs, and the contents that it brought to the host.

use std::sync::Arc;

use cltrace_driver::host::HostRows;
use cltrace_driver::{Object, PIECE_BYTES, address};
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Contents, Payload};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Value};

use super::block::Block;
use super::memory::HostMemory;
use super::player::{Pending, Player, Step};

const WORD: usize = size_of::<usize>();
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// The destructor callback of a memory object that uses a block as its storage.
///
/// # Safety
/// `block` comes from `Arc::into_raw`, and is passed here once.
unsafe extern "system" fn free_storage(_: usize, block: *const Block) {
    // SAFETY: this is the reference that was given to the driver, which calls back once.
    drop(unsafe { Arc::from_raw(block) });
}

/// A pending command that has been waited for.
struct Finished {
    /// Its number in the recording.
    call: u64,
    pending: Pending,
    succeeded: bool,
}

impl Player {
    /// Takes over the player's reference to `event`, which is the command's.
    ///
    /// # Safety
    /// The driver has just made the step's call, and has returned `returned`.
    pub unsafe fn take_results(&mut self, step: &mut Step, returned: u64, event: Option<Object<'static>>) {
        let api = step.call.api();
        if api == Api::clSetKernelArg {
            self.state.apply(&step.call);
            return;
        }
        let succeeded = step.call.succeeded();
        // SAFETY: the caller vouches for the call and its result.
        unsafe {
            self.take_outputs(step, event);
            self.take_result(step, returned);
        }
        self.watch(step, event);
        self.state.apply(&step.call);
        if api.reference_change() < 0 || api.frees_allocations() {
            for id in step.call.uses() {
                self.forget_if_dead(id);
            }
        }
        if !succeeded {
            step.destination = None;
            return;
        }
        match api {
            Api::clCreateUserEvent => self.unset_user_events.extend(Id(step.call.result).non_null()),
            Api::clSetUserEventStatus => self.user_event_set(step.call.id(Param::event)),
            Api::clSetEventCallback if step.call.int(Param::execution_status) == CL_COMPLETE as u64 => {
                if let Some(event) = self.live_object(step.call.id(Param::event)) {
                    self.await_at_callback(step.call.number, event);
                }
            }
            Api::clEnqueueUnmapMemObject | Api::clEnqueueSVMUnmap => {
                self.regions.remove(&step.call.get(Param::mapping).pointer().unwrap_or_default().object);
            }
            Api::clCreateKernel => {
                let original = self.programs.cloned.take();
                for set_argument in self.state.argument_calls(Id(step.call.result), original.as_ref()) {
                    self.add(set_argument, step.call.number);
                }
            }
            _ => {}
        }
    }

    fn forget_if_dead(&mut self, id: Id) {
        if self.state.object(id).is_some_and(|object| object.references == 0) {
            self.regions.remove(&id);
            self.addresses.remove(id);
        }
        if !self.state.is_alive(id) {
            self.handles.remove(&id);
            self.programs.forget(id);
            self.drop_guard(id);
        }
    }

    /// Binds an object to its recorded id. One that the recording failed to create has none, and is released.
    ///
    /// # Safety
    /// `handle` is 0, or a reference to an object of that kind, which this takes over.
    unsafe fn bind(&mut self, kind: Kind, id: Id, handle: u64) -> Id {
        if handle != 0 && id.is(kind) && id.index() != 0 && !self.state.is_alive(id) {
            self.handles.insert(id, handle);
            return id;
        }
        if handle != 0 {
            // SAFETY: the reference that the call has just returned.
            unsafe { self.object(kind, handle).release() };
        }
        Id::NULL
    }

    /// Puts what the driver wrote in the places of the recorded outputs.
    ///
    /// # Safety
    /// The driver has just made the step's call.
    unsafe fn take_outputs(&mut self, step: &mut Step, event: Option<Object<'static>>) {
        for (index, parameter) in step.call.api().parameters().iter().enumerate() {
            if !parameter.role.is_output() || step.call.arguments[index].is_null() {
                continue;
            }
            if !step.call.succeeded() {
                step.call.arguments[index] = Value::WANTED;
                continue;
            }
            let at = step.words[index];
            let recorded = std::mem::replace(&mut step.call.arguments[index], Value::WANTED);
            let capacity = parameter.length.map_or(1, |length| step.words[length]);
            let listed = capacity.min(self.arena.outputs.count);
            let read = |width, count| self.arena.read(at, width, count);
            let single = |width| read(width, 1).pop().unwrap_or(self.arena.outputs.count);
            step.call.arguments[index] = match parameter.role {
                // The player keeps the reference that the call returned, so the program's is a second one.
                Role::NewEvent => match event {
                    Some(event) if recorded.object().is(Kind::Event) && event.retain().is_ok() => {
                        // SAFETY: that second reference.
                        Value::of_object(unsafe { self.bind(Kind::Event, recorded.object(), event.handle()) })
                    }
                    _ => Value::WANTED,
                },
                // SAFETY: the driver has just created them. They are kernels, since sub-devices are never made.
                Role::NewHandles(_) => unsafe { self.bind_kernels(step, read(WORD, listed)) },
                Role::OutUint if step.call.api().params()[index] == Param::sync_point => {
                    let point = single(4);
                    self.sync_points.insert((step.call.id(Param::commands), recorded.number()), point);
                    recorded
                }
                Role::OutSize if step.call.api().params()[index] == Param::mutable_handle => {
                    let handle = single(8);
                    self.command_buffers
                        .mutable_handles
                        .insert((step.call.id(Param::commands), recorded.number()), handle);
                    recorded
                }
                Role::OutUint => Value::of_number(single(4)),
                Role::OutSize | Role::OutUlong => Value::of_number(single(8)),
                Role::OutSizes => Value::of_numbers(read(WORD, capacity)),
                Role::OutStatuses => Value::of_numbers(read(4, capacity)),
                Role::OutFormats => Value::of_numbers(read(4, 2 * listed)),
                Role::OutInfo if recorded.is_opaque() || listed > MAX_ANSWER_BYTES => Value::OPAQUE,
                Role::OutInfo if recorded.objects().next().is_some() => recorded,
                Role::OutInfo => Value::of_bytes(self.arena.answer(listed)),
                _ => Value::WANTED,
            };
        }
    }

    /// `clCreateKernelsInProgram` has no fixed order, so kernels are matched by name.
    ///
    /// # Safety
    /// `handles` are references to kernels, which this takes over.
    unsafe fn bind_kernels(&mut self, step: &mut Step, handles: Vec<u64>) -> Value {
        let mut bound = Vec::new();
        for handle in handles {
            // SAFETY: the caller vouches for the handle.
            let mut info = unsafe { self.object(Kind::Kernel, handle) }.kernel_info(Id::NULL);
            let recorded = step.call.facts().kernels.iter().find(|recorded| recorded.name == info.name);
            let id = Id(recorded.map_or(0, |recorded| recorded.kernel));
            // SAFETY: as above.
            info.kernel = unsafe { self.bind(Kind::Kernel, id, handle) }.0;
            if info.kernel != 0 {
                bound.push(info);
            }
        }
        bound.sort_by_key(|info| info.kernel);
        let ids = Value::of_objects(bound.iter().map(|info| Id(info.kernel)));
        step.call.facts_mut().kernels.clone_from(&bound);
        step.exit.facts_mut().kernels = bound;
        ids
    }

    /// # Safety
    /// The driver has just returned `returned` for the step's call.
    unsafe fn take_result(&mut self, step: &mut Step, returned: u64) {
        let api = step.call.api();
        let recorded = Id(step.call.result);
        let (kind, handle) = match api.function().returns {
            Role::Handle(kind) => (kind, returned),
            // This map returns no address: the mapping is at the `pointer` that it was given.
            _ if api == Api::clEnqueueSVMMap && step.call.succeeded() => (Kind::Mapping, step.words[3]),
            _ => {
                step.call.result = 0;
                return;
            }
        };
        // SAFETY: the table says that the function returns this kind.
        let id = unsafe { self.bind(kind, recorded, handle) };
        step.call.result = id.0;
        if id.is_null() {
            return;
        }
        // SAFETY: `bind` has kept it.
        let object = unsafe { self.object(kind, handle) };
        let facts = step.call.facts_mut();
        match kind {
            Kind::Context => {
                step.exit.facts_mut().devices = step.call.get(Param::devices).objects().map(|id| id.0).collect();
            }
            Kind::Kernel => {
                facts.kernels = vec![object.kernel_info(id)];
                step.exit.facts_mut().kernels.clone_from(&facts.kernels);
            }
            Kind::Mem => {
                if facts.address != 0
                    && let Some(here) = object.device_address()
                {
                    self.addresses.insert(id, facts.address, here, step.call.int(Param::size));
                }
                if !step.call.get(Param::format).is_null() {
                    step.call.facts_mut().pixel_size = object.number(CL_IMAGE_ELEMENT_SIZE).unwrap_or(0) as u32;
                    step.exit.facts_mut().pixel_size = step.call.facts().pixel_size;
                }
                if let Some(storage) = step.source.take()
                    && step.call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0
                {
                    self.keep_storage(id, object, storage);
                }
            }
            Kind::Allocation => {
                let address = facts.address;
                let size = step.call.int(Param::size);
                self.addresses.insert(id, address, handle, size);
                let is_fine = step.call.int(Param::flags) & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0;
                if is_fine || matches!(api, Api::clHostMemAllocINTEL | Api::clSharedMemAllocINTEL) {
                    self.regions.insert(id, HostMemory::of_region(id, HostRows::linear(handle, size)));
                }
                // SAFETY: the call has just returned it.
                unsafe { self.fill_allocation(&step.call, handle) };
            }
            Kind::Mapping => self.open_mapping(step, id, handle),
            _ => {}
        }
    }

    /// The storage must outlive the object, and only the driver knows when that ends.
    fn keep_storage(&mut self, id: Id, mem: Object<'_>, storage: HostMemory) {
        if let Some(block) = storage.block.clone() {
            let words = [mem.handle(), address(free_storage as *const ()), address(Arc::into_raw(block))];
            // SAFETY: the callback takes the reference back; should it never run, the block stays.
            unsafe { self.device.functions.try_call(Api::clSetMemObjectDestructorCallback, &words) }.ok();
        }
        self.regions.insert(id, storage);
    }

    /// The rows lie as this driver lays them out, whatever the recorded pitches were.
    fn open_mapping(&mut self, step: &mut Step, id: Id, base: u64) {
        let call = &step.call;
        self.handles.remove(&id);
        let rect = self.state.host_rect(call).unwrap_or(Rect::linear(0, 0));
        let memory = HostMemory::of_region(id, HostRows { base, rect });
        self.regions.insert(id, memory.clone());
        step.destination = Some(memory);
    }

    /// Takes over the player's reference to the command's event.
    fn watch(&mut self, step: &mut Step, event: Option<Object<'static>>) {
        let Some(event) = event else { return };
        self.note_command(step, event);
        let outlives_call = step.call.watched || step.source.is_some() || step.destination.is_some();
        if step.call.blocks() || !outlives_call {
            if step.is_split {
                step.kept = step.source.take();
                step.waits.push(event);
            } else {
                // SAFETY: the player's own reference.
                unsafe { event.release() };
            }
            return;
        }
        step.exit.watched = true;
        let pending =
            Pending { number: step.number, event, source: step.source.take(), destination: step.destination.take() };
        // A trace that numbers two commands alike must not free memory that a driver is using.
        std::mem::forget(self.pending.insert(step.call.number, pending));
    }

    /// Records what the host could see when the call returned.
    pub fn record_outputs(&mut self, step: &mut Step) {
        let destination = step.destination.take();
        let own = if step.call.succeeded() { destination } else { None };
        step.kept = None;
        if own.is_none() && step.expected.is_empty() && step.completed.is_empty() {
            return;
        }
        let mut finished = Vec::new();
        for &call in &step.completed {
            let Some(pending) = self.pending.remove(&call) else { continue };
            let succeeded = pending.event.wait().is_ok();
            step.exit.completed.push(pending.number);
            finished.push(Finished { call, pending, succeeded });
        }

        let mut outputs: Vec<Data> = step.expected.extract_if(.., |data| data.kind() == DataKind::Output).collect();
        if own.is_some() && !outputs.iter().any(|data| data.call == 0) {
            outputs.extend(self.unrecorded_output(&step.call));
        }
        for expected in outputs {
            let command = finished.iter().find(|command| command.call == expected.call);
            let (number, destination) = match command {
                _ if expected.call == 0 && step.call.succeeded() => (0, own.as_ref()),
                Some(command) if command.succeeded => (command.pending.number, command.pending.destination.as_ref()),
                _ => continue,
            };
            let Some(memory) = self.memory_with(&expected, destination) else { continue };
            let mut payload = memory.recorded.clone().unwrap_or_default();
            if memory.recorded.is_none() {
                // SAFETY: the memory is still there, and the command that filled it is over.
                for piece in unsafe { memory.rows.packed() }.chunks(PIECE_BYTES as usize) {
                    self.append_result(&mut payload, piece, expected.payload());
                }
            }
            step.exit.data.push(Data { call: number, payload: Some(payload), ..expected });
        }
        for command in &finished {
            // SAFETY: the player's own reference.
            unsafe { command.pending.event.release() };
        }
    }

    /// Where this replay has an output: in its command's destination, or else in a shared allocation.
    fn memory_with<'a>(&'a self, output: &Data, destination: Option<&'a HostMemory>) -> Option<&'a HostMemory> {
        let size = output.payload().size;
        let id = Id(output.object);
        let is_all_of_shared = self.state.mem(id).is_some_and(|mem| mem.is_shared() && mem.size == size);
        let memory = match destination {
            Some(memory) if output.payload.is_none() || memory.rows.rect.packed_size() == size => memory,
            _ if is_all_of_shared => self.regions.get(&id)?,
            _ => return None,
        };
        if self.still_has(memory) { Some(memory) } else { None }
    }

    /// A read that gave the recording nothing, because it failed or never returned there.
    fn unrecorded_output(&self, call: &Call) -> Option<Data> {
        let is_read = call.api().position(Param::flags).is_none() || call.int(Param::flags) & CL_MAP_READ != 0;
        let pointer = call.get(Param::source).pointer().or(call.get(Param::pointer).pointer()).unwrap_or_default();
        let (object, offset) = match call.id(Param::mem).non_null() {
            Some(mem) => (mem, call.int(Param::offset)),
            None => (pointer.object, pointer.offset),
        };
        if !is_read || self.state.mem(object)?.is_shared() {
            return None;
        }
        Some(Data { payload: None, ..Data::new(DataKind::Output, object, offset, Payload::default()) })
    }

    /// Records the next piece of a result.
    pub fn append_result(&self, result: &mut Payload, bytes: &[u8], expected: &Payload) {
        let relocated = self.addresses.to_recording(bytes);
        let first = result.hashes.len();
        let keep = |index: usize, hash: u64| match self.settings.contents() {
            Contents::All => true,
            Contents::Differences => expected.hashes.get(first + index) != Some(&hash),
            Contents::Inputs | Contents::None => false,
        };
        result.append(&self.spool.payload([relocated.as_deref().unwrap_or(bytes)], keep));
    }
}
