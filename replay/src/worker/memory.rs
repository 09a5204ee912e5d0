//! The host memory that a call reads or fills, and the stores that the program made with no call.

use std::sync::Arc;

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Contents, Payload};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer};

use super::admit::{Skip, refuse};
use super::block::Block;
use super::feed;
use super::player::{Memory, Player, Step};

impl Memory {
    pub fn owned(block: Block, rect: Rect) -> Self {
        Self { rows: HostRows { base: block.rows().base, rect }, block: Some(Arc::new(block)), region: None }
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

impl Player {
    /// Where `size` bytes of an allocation are. Drivers do not check this for themselves.
    pub fn allocation_address(&self, pointer: Pointer, size: u64) -> Result<u64, Skip> {
        match self.state.mem(pointer.object).filter(|_| pointer.object.is(Kind::Allocation)) {
            Some(mem) if pointer.offset.checked_add(size).is_some_and(|end| end <= mem.size) => {
                Ok(self.handle(pointer.object) + pointer.offset)
            }
            Some(_) => refuse("it reaches past the end of an allocation"),
            None => refuse("it uses host memory that OpenCL did not allocate (system SVM)"),
        }
    }

    pub fn marshal_memory(&mut self, step: &mut Step) -> Result<(), Skip> {
        use Api::*;
        let api = step.call.api();
        for (index, parameter) in api.parameters().iter().enumerate() {
            let Some(pointer) =
                step.call.arguments[index].pointer().filter(|_| parameter.role == cltrace_proto::api::Role::Pointer)
            else {
                continue;
            };
            let size = step.call.int(Param::size);
            step.words[index] = match (api, parameter.name) {
                (_, "mapping") => {
                    match self.regions.get(&pointer.object).filter(|_| pointer.object.is(Kind::Mapping)) {
                        Some(mapping) => mapping.rows.base,
                        None => return refuse("it unmaps a pointer that is not mapped"),
                    }
                }
                (clEnqueueWriteBuffer | clEnqueueWriteBufferRect | clEnqueueWriteImage, _)
                | (clEnqueueSVMMemcpy | clEnqueueMemcpyINTEL, "source") => self.host_side(step, pointer, true)?,
                (clEnqueueReadBuffer | clEnqueueReadBufferRect | clEnqueueReadImage, _)
                | (clEnqueueSVMMemcpy | clEnqueueMemcpyINTEL, "destination") => self.host_side(step, pointer, false)?,
                (_, "host") => self.initial_contents(step, pointer)?,
                (clGetMemAllocInfoINTEL, _) if pointer.object.is_null() => return Err(Skip::Done),
                (clSVMFree | clMemFreeINTEL | clMemBlockingFreeINTEL, _) if pointer.offset != 0 => {
                    return refuse("it frees what was not allocated");
                }
                _ => self.allocation_address(pointer, size)?,
            };
        }
        Ok(())
    }

    /// The rows of a transfer's host side, by what this replay knows of the object.
    fn host_rect(&self, call: &Call) -> Result<Rect, Skip> {
        let rect = self.state.host_rect(call);
        let overflows = call.int(Param::offset).checked_add(call.int(Param::size)).is_none();
        rect.filter(|_| !overflows).map_or_else(|| refuse("its sizes and pitches describe no possible memory"), Ok)
    }

    fn host_side(&mut self, step: &mut Step, pointer: Pointer, is_source: bool) -> Result<u64, Skip> {
        let rect = self.host_rect(&step.call)?;
        let memory = match pointer.object.kind() {
            None if is_source => self.input_memory(step, rect).map(|block| Memory::owned(block, rect))?,
            None => Memory::owned(allocate(rect.end(), pointer.offset)?, rect),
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
        *(if is_source { &mut step.source } else { &mut step.destination }) = Some(memory);
        Ok(base)
    }

    pub fn still_has(&self, memory: &Memory) -> bool {
        memory.block.is_some() || memory.region.is_some_and(|region| self.regions.contains_key(&region))
    }

    /// A block with the call's input in the rows of `rect`.
    fn input_memory(&mut self, step: &mut Step, rect: Rect) -> Result<Block, Skip> {
        let misalignment = feed::misalignment(&step.call);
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
        let mut block =
            match read_ahead.map_or_else(|| Block::of_payload(&mut self.contents, payload, misalignment), Ok) {
                Ok(block) => block,
                Err(error) => {
                    self.remark(format!("inputs were replaced by zeros: {error}"));
                    let mut zeros = allocate(payload.size, misalignment)?;
                    zeros.bytes_mut().iter_mut().filter(|byte| **byte != 0).for_each(|byte| *byte = 0);
                    zeros
                }
            };
        let payload = match self.settings.contents() {
            Contents::All | Contents::Inputs if payload.is_kept() => self.spool.payload([block.bytes()], |_, _| true),
            _ => Payload { runs: Vec::new(), ..payload.clone() },
        };
        if let Some(relocated) = self.addresses.to_replay(block.bytes()) {
            block.bytes_mut().copy_from_slice(&relocated);
            entry
                .facts_mut()
                .adaptations
                .push("words in data that equal an SVM address are taken for pointers, and moved with it".into());
        }
        Ok((block, Data { payload: Some(payload), ..data.clone() }))
    }

    fn initial_contents(&mut self, step: &mut Step, pointer: Pointer) -> Result<u64, Skip> {
        // Here only the format can tell the pixel size: the driver has not seen the image yet.
        if let Some(facts) = &mut step.call.facts {
            facts.pixel_size = 0;
        }
        let call = &step.call;
        let flags = step.call.int(Param::flags);
        let rect =
            Image::of_call(call).map_or(Some(Rect::linear(0, call.int(Param::size))), |image| image.creation_rect());
        let Some(rect) = rect else { return refuse("the size of its image's contents is unknown") };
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
        Ok(step.source.insert(Memory::owned(block, rect)).rows.base)
    }

    /// Makes the stores that the program made before this call.
    pub fn apply_stores(&mut self, step: &mut Step) {
        for data in step.call.data.iter().filter(|data| data.kind() != DataKind::Input) {
            let object = Id(data.object);
            if data.kind() == DataKind::Store && object.is(Kind::Allocation) && !self.regions.contains_key(&object) {
                if let Ok((bytes, copy)) = self.load(data, None, 0, &mut step.entry) {
                    step.entry.data.push(copy);
                    self.copy_into_allocation(data, bytes.bytes());
                }
                continue;
            }
            let (number, target) = match (data.kind(), self.pending.get_mut(&data.call)) {
                (DataKind::Store, _) => (0, self.regions.get(&Id(data.object)).cloned()),
                (_, Some(write)) => (write.number, write.source.clone().filter(|source| source.region.is_none())),
                (_, None) => continue,
            };
            if data.kind() == DataKind::ChangedLate {
                step.entry.data.push(Data { call: number, ..data.clone() });
                continue;
            }
            let Some(memory) = target.filter(|memory| data.payload().size <= memory.rows.rect.packed_size()) else {
                continue;
            };
            // A mapping is there only once its map is over.
            if let Some(map) = self
                .state
                .object(Id(data.object))
                .filter(|_| number == 0)
                .and_then(|made| self.pending.get(&made.created_by))
            {
                map.event.wait().ok();
            }
            let Ok((bytes, copy)) = self.load(data, None, 0, &mut step.entry) else { continue };
            step.entry.data.push(Data { call: number, ..copy });
            let mut rest = bytes.bytes();
            for piece in data.pieces() {
                let Some(part) = rest.split_off(..(piece.end - piece.start) as usize) else { break };
                // SAFETY: the rows are a live mapping, a shared allocation or a block; `store` stays within them.
                unsafe { memory.rows.store(piece.start, part) };
            }
            if let Some(block) = memory.block.filter(|_| number != 0) {
                block.forget_chunks();
            }
        }
    }
}
