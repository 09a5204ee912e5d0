//! The host memory that a call reads or fills, and the stores that the program made with no call.

use std::sync::Arc;

use cltrace_driver::host::HostRows;
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Contents, Payload};
use cltrace_proto::transfer::{Direction, Transfer};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer};

use super::admit::{Skip, refuse};
use super::block::Block;
use super::player::{Player, Step};
use super::read_ahead;

/// Host memory, with the block that owns it unless a driver does.
#[derive(Clone)]
pub struct HostMemory {
    pub rows: HostRows,
    pub block: Option<Arc<Block>>,
    /// The region that it lies in, and must not outlive.
    pub region: Option<Id>,
    /// What a read gave that went in pieces, and so left this memory alone.
    pub recorded: Option<Payload>,
}

impl HostMemory {
    /// A mapping or a shared allocation, which the driver owns.
    pub fn of_region(id: Id, rows: HostRows) -> Self {
        Self { rows, block: None, region: Some(id), recorded: None }
    }

    pub fn owned(block: Block, rect: Rect) -> Self {
        Self {
            rows: HostRows { base: block.rows().base, rect },
            block: Some(Arc::new(block)),
            region: None,
            recorded: None,
        }
    }

    /// The rows of `rect`, counted from `offset` into this memory, if it has them all.
    fn part(&self, offset: u64, rect: Rect) -> Result<Self, Skip> {
        match offset.checked_add(rect.end()) {
            Some(end) if end <= self.rows.rect.end() => {
                Ok(Self { rows: HostRows { base: self.rows.base + offset, rect }, ..self.clone() })
            }
            _ => refuse("it reaches past the end of the memory that it names"),
        }
    }
}

pub fn allocate(length: u64, misalignment: u64) -> Result<Block, Skip> {
    Block::new(length, misalignment)
        .or_else(|error| refuse(&format!("its {length} bytes of host memory cannot be had: {error}")))
}

fn zeros(length: u64, misalignment: u64) -> Result<Block, Skip> {
    let mut block = allocate(length, misalignment)?;
    for byte in block.bytes_mut() {
        // A fresh page is zero, and takes no memory until it is written.
        if *byte != 0 {
            *byte = 0;
        }
    }
    Ok(block)
}

impl Player {
    /// Where `size` bytes of an allocation are. Drivers do not check this for themselves.
    pub fn allocation_address(&self, pointer: Pointer, size: u64) -> Result<u64, Skip> {
        let Some(mem) = self.state.mem(pointer.object).filter(|_| pointer.object.is(Kind::Allocation)) else {
            return refuse("it uses host memory that OpenCL did not allocate (system SVM)");
        };
        if pointer.offset.checked_add(size).is_none_or(|end| end > mem.size) {
            return refuse("it reaches past the end of an allocation");
        }
        Ok(self.handle(pointer.object) + pointer.offset)
    }

    /// A place in a buffer with a fixed address, as the device has it.
    pub fn device_address(&self, pointer: Pointer) -> Result<u64, Skip> {
        let is_inside = self.state.mem(pointer.object).is_some_and(|mem| pointer.offset <= mem.size);
        match self.addresses.replayed(pointer.object) {
            Some(start) if is_inside => Ok(start + pointer.offset),
            _ => refuse("it uses an address on the device that belongs to no known buffer"),
        }
    }

    /// Makes the arguments that point to memory.
    pub fn marshal_memory(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();
        // Only the format can tell the size of a new image's contents: this driver has not seen the image yet.
        if !step.call.get(Param::host).is_null()
            && api.creates_image()
            && let Some(facts) = &mut step.call.facts
        {
            facts.pixel_size = 0;
        }
        let transfers = [Direction::FromHost, Direction::ToHost]
            .map(|direction| Transfer::of_call(&step.call, direction, &self.state));
        for (index, &param) in api.params().iter().enumerate() {
            if api.parameters()[index].role != Role::Pointer {
                continue;
            }
            let Some(pointer) = step.call.arguments[index].pointer() else { continue };
            step.words[index] = match transfers.iter().flatten().find(|transfer| transfer.param == param) {
                Some(transfer) if api.is_command() => self.host_side(step, pointer, transfer)?,
                Some(transfer) => self.initial_contents(step, pointer, transfer)?,
                None => self.driver_address(&step.call, param, pointer)?,
            };
        }
        Ok(())
    }

    /// The address in this replay of a place in a mapping or an allocation.
    fn driver_address(&self, call: &Call, param: Param, pointer: Pointer) -> Result<u64, Skip> {
        if param == Param::mapping {
            return match self.regions.get(&pointer.object) {
                Some(mapping) if pointer.object.is(Kind::Mapping) => Ok(mapping.rows.base),
                _ => refuse("it unmaps a pointer that is not mapped"),
            };
        }
        if call.api() == Api::clSetKernelArgDevicePointerEXT {
            return self.device_address(pointer);
        }
        if call.api() == Api::clGetMemAllocInfoINTEL && pointer.object.is_null() {
            return Err(Skip::Done);
        }
        if call.api().frees_allocations() && pointer.offset != 0 {
            return refuse("it frees what was not allocated");
        }
        self.allocation_address(pointer, call.int(Param::size))
    }

    fn host_side(&mut self, step: &mut Step, pointer: Pointer, transfer: &Transfer) -> Result<u64, Skip> {
        let overflows = step.call.int(Param::offset).checked_add(step.call.int(Param::size)).is_none();
        let rect = match transfer.rect {
            Some(rect) if !overflows => rect,
            _ => return refuse("its sizes and pitches describe no possible memory"),
        };
        let is_source = transfer.direction == Direction::FromHost;
        let memory = match pointer.object.kind() {
            None if is_source => HostMemory::owned(self.input_memory(step, rect)?, rect),
            None => HostMemory::owned(allocate(rect.end(), pointer.offset)?, rect),
            Some(Kind::Transfer) => {
                match self.pending.get(&pointer.object.index()).and_then(|read| read.destination.as_ref()) {
                    Some(filled) if self.still_has(filled) => filled.part(pointer.offset, rect)?,
                    _ => return Err(Skip::Missing(pointer.object)),
                }
            }
            _ => match self.regions.get(&pointer.object) {
                Some(region) => region.part(pointer.offset, rect)?,
                None => return self.allocation_address(pointer, rect.end()),
            },
        };
        let base = memory.rows.base;
        if is_source {
            step.source = Some(memory);
        } else {
            step.destination = Some(memory);
        }
        Ok(base)
    }

    pub fn still_has(&self, memory: &HostMemory) -> bool {
        memory.block.is_some() || memory.region.is_some_and(|region| self.regions.contains_key(&region))
    }

    /// A block with the call's input in the rows of `rect`.
    fn input_memory(&mut self, step: &mut Step, rect: Rect) -> Result<Block, Skip> {
        let misalignment = read_ahead::misalignment(&step.call);
        let Some(data) = step.call.input() else {
            // What a refused or unfinished call would have read was not there to record.
            return if step.call.succeeded() && rect.packed_size() > 0 {
                refuse("the trace lacks its input")
            } else {
                allocate(rect.end(), misalignment)
            };
        };
        if data.payload().size != rect.packed_size() {
            return refuse("its input has another size than its arguments say");
        }
        if step.pieces.is_some() {
            let payload = self.record_large_input(data.payload());
            step.entry.data.push(Data { payload: Some(payload), ..data.clone() });
            return allocate(rect.end(), misalignment);
        }
        let read_ahead = step.input.take();
        let (packed, copy) = self.load(data, read_ahead, misalignment, &mut step.entry)?;
        step.entry.data.push(copy);
        if rect.offset == 0 && rect.is_contiguous() {
            return Ok(packed);
        }
        let mut spread = allocate(rect.end(), misalignment)?;
        // SAFETY: the block reaches to the end of the last row.
        unsafe { HostRows { base: cltrace_driver::out(spread.bytes_mut()), rect }.store(0, packed.bytes()) };
        Ok(spread)
    }

    /// The data's bytes as this process needs them, and the data as the replay is to record it.
    fn load(
        &mut self,
        data: &Data,
        read_ahead: Option<Block>,
        misalignment: u64,
        entry: &mut Call,
    ) -> Result<(Block, Data), Skip> {
        let payload = data.payload();
        let loaded = match read_ahead {
            Some(block) => Ok(block),
            None => Block::of_payload(&mut self.contents, payload, misalignment),
        };
        let mut block = match loaded {
            Ok(block) => block,
            Err(error) => {
                self.remark(format!("inputs were replaced by zeros: {error}"));
                zeros(payload.size, misalignment)?
            }
        };
        let payload = match self.settings.contents() {
            Contents::All | Contents::Inputs if payload.is_kept() => self.spool.payload([block.bytes()], |_, _| true),
            _ => Payload { runs: Vec::new(), ..payload.clone() },
        };
        if let Some(relocated) = self.addresses.to_replay(block.bytes()) {
            block.bytes_mut().copy_from_slice(&relocated);
            let note = "words in data that equal an SVM address are taken for pointers, and moved with it";
            entry.facts_mut().adaptations.push(note.into());
        }
        Ok((block, Data { payload: Some(payload), ..data.clone() }))
    }

    fn initial_contents(&mut self, step: &mut Step, pointer: Pointer, transfer: &Transfer) -> Result<u64, Skip> {
        let flags = step.call.int(Param::flags);
        let Some(rect) = transfer.rect else { return refuse("the size of its image's contents is unknown") };
        if pointer.object.is(Kind::Allocation) && flags & CL_MEM_USE_HOST_PTR != 0 {
            return self.allocation_address(pointer, rect.end());
        }
        // Drivers read whole pitches, also after the last row.
        let padded = rect.slices.checked_mul(rect.slice_pitch).map_or(rect.end(), |whole| whole.max(rect.end()));
        let mut block = match flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) {
            0 => allocate(padded, 0)?,
            _ => self.input_memory(step, rect)?,
        };
        if padded > rect.end() && block.bytes().len() as u64 == rect.end() {
            let mut whole = allocate(padded, pointer.offset)?;
            whole.bytes_mut()[..block.bytes().len()].copy_from_slice(block.bytes());
            block = whole;
        }
        if flags & CL_MEM_USE_HOST_PTR != 0 {
            block.forget_chunks();
        }
        Ok(step.source.insert(HostMemory::owned(block, rect)).rows.base)
    }

    /// Makes the stores that the program made before this call.
    pub fn apply_stores(&mut self, step: &mut Step) {
        for data in &step.call.data {
            match data.kind() {
                DataKind::Store => self.apply_store(data, &mut step.entry),
                DataKind::Changed | DataKind::ChangedLate => self.change_source(data, &mut step.entry),
                DataKind::Input | DataKind::Output | DataKind::Snapshot => {}
            }
        }
    }

    /// A store into a mapping, an allocation or the storage of a buffer.
    fn apply_store(&mut self, data: &Data, entry: &mut Call) {
        let object = Id(data.object);
        let Some(region) = self.regions.get(&object).cloned() else {
            if object.is(Kind::Allocation)
                && let Ok((bytes, copy)) = self.load(data, None, 0, entry)
            {
                entry.data.push(copy);
                self.copy_into_allocation(data, bytes.bytes());
            }
            return;
        };
        // A mapping is there only once its map is over.
        if let Some(made) = self.state.object(object)
            && let Some(map) = self.pending.get(&made.created_by)
        {
            map.event.wait().ok();
        }
        // SAFETY: a region is removed when its memory goes away.
        unsafe { self.store_into(&region, data, 0, entry) };
    }

    /// A store into the source of a write that had not finished.
    fn change_source(&mut self, data: &Data, entry: &mut Call) {
        let Some(write) = self.pending.get(&data.call) else { return };
        let number = write.number;
        if data.kind() == DataKind::ChangedLate {
            entry.data.push(Data { call: number, ..data.clone() });
            return;
        }
        let Some(source) = write.source.clone() else { return };
        if source.region.is_some() {
            return;
        }
        // SAFETY: memory that lies in no region is kept by its block.
        unsafe { self.store_into(&source, data, number, entry) };
        if let Some(block) = source.block {
            block.forget_chunks();
        }
    }

    /// Copies the data's pieces into `memory` if they fit, and records them as belonging to call `owner`.
    ///
    /// # Safety
    /// The memory is still there.
    unsafe fn store_into(&mut self, memory: &HostMemory, data: &Data, owner: u64, entry: &mut Call) {
        if data.payload().size > memory.rows.rect.packed_size() {
            return;
        }
        let Ok((bytes, copy)) = self.load(data, None, 0, entry) else { return };
        entry.data.push(Data { call: owner, ..copy });
        let mut rest = bytes.bytes();
        for piece in data.pieces() {
            let Some(part) = rest.split_off(..(piece.end - piece.start) as usize) else { break };
            // SAFETY: the caller vouches for the rows, and `store` stays within them.
            unsafe { memory.rows.store(piece.start, part) };
        }
    }
}
