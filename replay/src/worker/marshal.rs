//! Turns a call's values into arguments, each as its role says.
//!
//! Every array is made as long as the count that the driver is given, whatever the trace holds, so
//! no count can lead a driver past its end.

use cltrace_driver::{address, out};
use cltrace_proto::api::{Parameter, Role};
use cltrace_proto::cl::*;
use cltrace_proto::extension::CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT;
use cltrace_proto::image::ImageDesc;
use cltrace_proto::{Api, Call, Id, Kind, MAX_RECORD_BYTES, Param, Value};

use super::admit::{Skip, refuse};
use super::player::{Player, Step};

const WORD: usize = size_of::<usize>();

/// The room for an answer, where the recorded call had enough: this driver's may be longer.
const ANSWER_BYTES: u64 = 1 << 20;

/// The memory behind one call's arguments. It is kept for the next call.
#[derive(Default)]
pub struct Arena {
    buffers: Vec<Vec<u64>>,
    used: usize,
    answer: Vec<u64>,
    /// Boxed, since the driver is given their addresses.
    pub outputs: Box<Outputs>,
}

/// The outputs that the player reads itself, whether or not the program asked for them.
#[derive(Default)]
pub struct Outputs {
    /// `errcode_ret`.
    pub status: i32,
    pub event: u64,
    /// The size of an answer, or the number of items in it.
    pub count: u64,
}

impl Arena {
    /// `bytes`, followed by zeros up to `length` and one word more.
    pub fn bytes(&mut self, bytes: &[u8], length: u64) -> Result<u64, Skip> {
        if length > MAX_RECORD_BYTES as u64 {
            return refuse("a count or size in it is over the limit");
        }
        self.buffers.resize_with(self.buffers.len().max(self.used + 1), Vec::new);
        let buffer = &mut self.buffers[self.used];
        self.used += 1;
        buffer.clear();
        buffer.resize(bytes.len().max(length as usize) / 8 + 2, 0);
        // SAFETY: the buffer has more than that many bytes.
        unsafe { buffer.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(out(&mut buffer[..]))
    }

    /// At least `count` items of `width` bytes each.
    pub fn array(&mut self, items: impl IntoIterator<Item = u64>, width: usize, count: u64) -> Result<u64, Skip> {
        let mut items = items.into_iter();
        let mut short = [0; 64];
        let mut length = 0;
        // Nearly all arrays are short, and those allocate nothing.
        for (place, item) in short.chunks_exact_mut(width).zip(&mut items) {
            place.copy_from_slice(&item.to_le_bytes()[..width]);
            length += width;
        }
        let more: Vec<u8> = items.flat_map(|item| item.to_le_bytes().into_iter().take(width)).collect();
        let room = count.saturating_mul(width as u64);
        if more.is_empty() {
            self.bytes(&short[..length], room)
        } else {
            self.bytes(&[&short, &more[..]].concat(), room)
        }
    }

    /// What the driver wrote at an address that [`Self::bytes`] or [`Self::array`] gave.
    pub fn read(&self, at: u64, width: usize, count: u64) -> Vec<u64> {
        let buffer = self.buffers.iter().find(|buffer| address(buffer.as_ptr()) == at).map_or(&[][..], Vec::as_slice);
        let bytes: Vec<u8> = buffer.iter().flat_map(|word| word.to_le_bytes()).collect();
        let item = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        bytes.chunks_exact(width).take(count as usize).map(item).collect()
    }

    pub fn answer(&self, length: u64) -> Vec<u8> {
        self.answer.iter().flat_map(|word| word.to_le_bytes()).take(length as usize).collect()
    }
}

/// Stands for every callback: what the program did in it is in the trace as calls.
extern "system" fn ignore(_: usize, _: usize) {}

impl Player {
    pub fn handle(&self, id: Id) -> u64 {
        match id.kind() {
            Some(Kind::Platform) => self.device.platform,
            Some(Kind::Device) => self.devices.other(id).unwrap_or(self.device.object.handle()),
            _ => self.handles.get(&id).copied().unwrap_or(0),
        }
    }

    pub fn marshal(&mut self, step: &mut Step) -> Result<(), Skip> {
        self.arena.used = 0;
        *self.arena.outputs = Outputs::default();
        let api = step.call.api();
        let call = &mut step.call;
        if api.is_query() && call.succeeded() && !call.get(Param::value).is_null() {
            call.set(Param::capacity, Value::of_number(ANSWER_BYTES));
        }
        let mut moves_memory = false;
        for (index, (parameter, &param)) in api.parameters().iter().zip(api.params()).enumerate() {
            moves_memory |= matches!(parameter.role, Role::Pointer);
            step.words[index] = self.word(&step.call, parameter, param, index)?;
        }
        step.pieces = None;
        if moves_memory {
            self.plan_pieces(step);
            self.marshal_memory(step)?;
        }
        if api.is_command() {
            if step.is_split {
                step.words[api.position(Param::blocking).unwrap_or(0)] = 0;
            }
            // The player needs the command's event for these, even where the program took none.
            let outlives_call = !step.call.blocks() && api.position(Param::blocking).is_some();
            let is_awaited = step.call.leaves_freeing_to_callback();
            if outlives_call || is_awaited || step.is_split || step.call.watched || self.observes_commands() {
                step.words[api.position(Param::event).unwrap_or(0)] = out(&mut self.arena.outputs.event);
            }
        }
        Ok(())
    }

    fn word(&mut self, call: &Call, parameter: &Parameter, param: Param, index: usize) -> Result<u64, Skip> {
        let value = &call.arguments[index];
        let count = parameter.length.map_or(3, |at| call.arguments[at].number());
        let numbers = || value.numbers().iter().copied();
        match parameter.role {
            Role::Number | Role::Signed | Role::Flags(_) => Ok(value.number()),
            Role::Enum(_) if value.number() > u32::MAX.into() => refuse("a constant in it has more than 32 bits"),
            Role::Enum(_) => Ok(value.number()),
            Role::OutStatus => Ok(out(&mut self.arena.outputs.status)),
            Role::Lengths => self.lengths(call, count),
            Role::OutSize if param == Param::size_ret && !call.get(Param::value).is_null() => {
                Ok(out(&mut self.arena.outputs.count))
            }
            Role::OutUint if param == Param::count_ret && !call.arguments[index - 1].is_null() => {
                Ok(out(&mut self.arena.outputs.count))
            }
            _ if value.is_null() => Ok(0),
            Role::Handle(_) => Ok(self.handle(value.object())),
            // `marshal_memory` fills these in.
            Role::Pointer => Ok(0),
            Role::Callback(_) => Ok(address(ignore as *const ())),
            Role::Opaque => self.arena.bytes(&[], 0),
            _ if value.is_opaque() && !parameter.role.is_output() => refuse("an argument of it could not be recorded"),
            Role::Handles(_) => {
                let handles: Vec<_> = value.objects().map(|id| self.handle(id)).collect();
                if (handles.len() as u64) < count {
                    refuse("a list in it is shorter than its count")
                } else {
                    self.arena.array(handles, WORD, count)
                }
            }
            Role::Sizes => self.arena.array(numbers(), WORD, count),
            Role::Uints => {
                let commands = call.id(Param::commands);
                let points: Vec<_> =
                    numbers().map(|point| self.sync_points.get(&(commands, point)).copied().unwrap_or(point)).collect();
                self.arena.array(points, 4, count)
            }
            Role::KernelArgument if !value.object().is_null() => {
                self.arena.array([self.handle(value.object())], WORD, count.div_ceil(WORD as u64))
            }
            Role::KernelArgument => match self.addresses.to_replay(value.bytes()) {
                Some(relocated) => self.arena.bytes(&relocated, count),
                None => self.arena.bytes(value.bytes(), count),
            },
            // The driver only passes these on to the callback, and they may be any memory of the program's.
            Role::Pointers if call.leaves_freeing_to_callback() => {
                let placeholder = self.arena.bytes(&[], 0)?;
                let addresses: Vec<_> = value
                    .pointers()
                    .map(|pointer| self.allocation_address(pointer, 0).unwrap_or(placeholder))
                    .collect();
                self.arena.array(addresses, WORD, count)
            }
            Role::ExecInfo if call.int(Param::name) == u64::from(CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT) => {
                let addresses: Result<Vec<_>, _> =
                    value.pointers().map(|pointer| self.device_address(pointer)).collect();
                self.arena.array(addresses?, 8, count.div_ceil(8))
            }
            Role::Pointers | Role::ExecInfo if value.pointer().is_some() => {
                let addresses: Result<Vec<_>, _> =
                    value.pointers().map(|pointer| self.allocation_address(pointer, 0)).collect();
                let count = if parameter.role == Role::ExecInfo { count.div_ceil(WORD as u64) } else { count };
                self.arena.array(addresses?, WORD, count)
            }
            Role::Bytes | Role::ExecInfo => self.arena.bytes(value.bytes(), count),
            Role::Pointers => self.arena.array([], WORD, count),
            Role::Text => self.arena.bytes(value.bytes(), 0),
            Role::FillColor => self.arena.bytes(value.bytes(), 16),
            Role::Texts if (value.strings().len() as u64) < count => refuse("a list in it is shorter than its count"),
            Role::Texts => {
                let texts: Result<Vec<_>, _> = value.strings().iter().map(|text| self.arena.bytes(text, 0)).collect();
                self.arena.array(texts?, WORD, count)
            }
            Role::Properties => self.arena.array(numbers(), 8, value.numbers().len() as u64 + 2),
            Role::PartitionProperties => self.arena.array(numbers(), WORD, value.numbers().len() as u64 + 2),
            Role::ContextProperties => {
                let mut items = Vec::new();
                for pair in value.numbers().chunks_exact(2) {
                    let is_platform = pair[0] == CL_CONTEXT_PLATFORM as u64;
                    items.extend([pair[0], if is_platform { self.device.platform } else { pair[1] }]);
                }
                self.arena.array(items, WORD, value.numbers().len() as u64 + 2)
            }
            Role::ImageFormat => self.arena.array(numbers(), 4, 2),
            Role::BufferRegion => self.arena.array(numbers(), WORD, 2),
            Role::ImageDesc => self.image_desc(ImageDesc::from_numbers(value.numbers())),
            Role::NewEvent => Ok(out(&mut self.arena.outputs.event)),
            Role::OutInfo => self.answer_room(call, count),
            Role::NewHandles(_) | Role::OutHandles(_) | Role::OutSizes | Role::OutStatuses | Role::OutFormats => {
                self.arena.array([], 8, count)
            }
            Role::OutUint | Role::OutSize | Role::OutUlong => self.arena.array([], 8, 1),
            Role::Status | Role::Void | Role::Address => Ok(0),
        }
    }

    /// The true lengths of the sources or binaries, not those that the trace claims.
    fn lengths(&mut self, call: &Call, count: u64) -> Result<u64, Skip> {
        if call.api() == Api::clCreateProgramWithBinary && call.get(Param::lengths).is_null() {
            return Ok(0);
        }
        let texts = call.get(Param::sources).strings().iter().chain(call.get(Param::binaries).strings());
        self.arena.array(texts.map(|text| text.len() as u64), WORD, count)
    }

    fn image_desc(&mut self, desc: ImageDesc) -> Result<u64, Skip> {
        if !desc.memory.is_null() && !desc.memory.is(Kind::Mem) {
            return refuse("it was given something that is not an object of the right kind");
        }
        let word = |number: u64| (number as usize).to_ne_bytes();
        let sizes = [
            desc.image_type.into(),
            desc.width,
            desc.height,
            desc.depth,
            desc.array_size,
            desc.row_pitch,
            desc.slice_pitch,
        ];
        let levels = [desc.mip_levels, desc.samples].map(u32::to_ne_bytes);
        let mut bytes = sizes.map(word).concat();
        bytes.extend(levels.as_flattened());
        bytes.extend(word(self.handle(desc.memory)));
        self.arena.bytes(&bytes, 0)
    }

    fn answer_room(&mut self, call: &Call, capacity: u64) -> Result<u64, Skip> {
        if capacity > ANSWER_BYTES {
            return Err(Skip::Done);
        }
        self.arena.answer.resize(ANSWER_BYTES as usize / 8, 0);
        if call.api() == Api::clGetProgramInfo && call.int(Param::name) as u32 == CL_PROGRAM_BINARIES {
            // The recorded build succeeded where this one may not have, and rusticl then aborts.
            let build = self.state.program(call.id(Param::program)).and_then(|program| program.build.as_ref());
            if build.is_some_and(|build| !build.succeeded) {
                return Err(Skip::Done);
            }
            // This answer is an array of places for the driver to fill.
            let program = self.live_object(call.id(Param::program)).ok_or(Skip::Done)?;
            let sizes = program.sizes(CL_PROGRAM_BINARY_SIZES);
            let places: Result<Vec<_>, _> = sizes.iter().map(|&size| self.arena.bytes(&[], size)).collect();
            return self.arena.array(places.map_err(|_| Skip::Done)?, WORD, capacity / WORD as u64);
        }
        Ok(out(&mut self.arena.answer[..]))
    }
}
