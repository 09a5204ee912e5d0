//! Which types the bytes of memory objects have, as far as kernels' declarations and image formats tell.
//!
//! The kernel that last wrote some bytes decides. One that only reads them decides where nothing else
//! has, and a copy takes the types along. Nothing is guessed from the bytes themselves. It is seldom known
//! which bytes a kernel writes, so a type that takes the place of another is in [`Doubt`].

mod map;
mod pointee;

use std::ops::Range;
use std::sync::Arc;

use cltrace_proto::file::Trace;
use cltrace_proto::image::Image;
use cltrace_proto::rect::Rect;
use cltrace_proto::state::{Access, Kernel, State};
use cltrace_proto::{Api, Call, Data, Device, Id, Param, text};
use rustc_hash::FxHashMap;

pub use map::{Doubt, Type, TypeMap, Value};
use pointee::Pointee;

use crate::source::element::{Element, Scalar};
use crate::source::shape::Shape;
use crate::source::{self, KernelShapes, Signatures, Unit};
use crate::trace::walk;

/// How many kernels' and programs' declarations are remembered.
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Types {
    /// The devices that the source is compiled for. It may choose its types by their extensions.
    devices: Vec<Device>,
    /// By the object that owns the memory.
    memory: FxHashMap<Id, TypeMap>,
    /// What each parameter of a kernel points to, by program, build call and name.
    parameters: FxHashMap<(Id, u64, String), Arc<[Pointee]>>,
    signatures: Signatures,
    /// By program and build call.
    programs: FxHashMap<(Id, u64), Arc<KernelShapes>>,
    /// How large `memory` may grow before dead objects are swept out.
    sweep_at: usize,
}

impl Types {
    /// For the first of these traces. A type counts only if it is the same on all their devices.
    pub fn new(traces: &[&Trace]) -> Self {
        let devices = traces.iter().filter_map(|trace| trace.device().cloned()).collect();
        Self { devices, ..Self::default() }
    }

    /// The types when the first of these traces has ended, of released objects too. The host's data
    /// comes before the kernel that tells its type, so this is where to look that up.
    pub fn at_end(traces: &[&Trace]) -> Self {
        let mut types = Self::new(traces);
        let learn = |state: &State, call: &Call| {
            types.learn(state, call, &state.accesses(call));
            Ok(())
        };
        // Learning cannot fail.
        walk(traces[0], u64::MAX, learn).ok();
        types
    }

    /// Follows one call. `state` is that before it, and `accesses` are the call's.
    pub fn learn(&mut self, state: &State, call: &Call, accesses: &[Access]) {
        if accesses.is_empty() {
            return;
        }
        if call.api() == Api::clEnqueueCommandBufferKHR {
            let Some(commands) = state.commands(call.id(Param::commands)) else { return };
            for (command, kernel) in &commands.recorded {
                match kernel {
                    Some(kernel) => self.learn_launch(state, command, kernel, &state.kernel_accesses(kernel)),
                    None => self.learn_copy(state, command),
                }
            }
        } else if let Some(kernel) = state.kernel_of(call) {
            self.learn_launch(state, call, kernel, accesses);
        } else {
            self.learn_copy(state, call);
        }
    }

    /// Keeps the memory that this takes in proportion to the live objects.
    pub fn forget_dead(&mut self, state: &State) {
        if self.memory.len() > self.sweep_at {
            self.memory.retain(|id, _| state.object(*id).is_some());
            self.sweep_at = 2 * self.memory.len() + 8192;
        }
    }

    /// The types of some bytes of a buffer, an image or an allocation.
    pub fn of(&self, state: &State, object: Id, range: Range<u64>) -> TypeMap {
        let (root, start) = match state.mem(object) {
            Some(mem) => match mem.image {
                Some(image) => return pixels(image, range.end - range.start),
                None => (mem.root, mem.root_offset),
            },
            // The call that creates the object is at hand.
            None => (object, 0),
        };
        match self.memory.get(&root) {
            Some(map) => map.part(start.saturating_add(range.start)..start.saturating_add(range.end)),
            None => TypeMap::default(),
        }
    }

    /// The scalar or vector type of some bytes of an object or a mapping, where they hold whole values of it.
    pub fn element_of(&self, state: &State, id: Id, offset: u64, size: u64) -> Option<Element> {
        let (object, start) = match state.mapping(id) {
            Some(mapping) => (mapping.mem, mapping.offset.saturating_add(offset)),
            None => (id, offset),
        };
        let map = self.of(state, object, start..start.saturating_add(size));
        let element = map.only_type(size)?.shape.element()?;
        let phase = map.region_at(0)?.phase_at(0);
        let fits = |element: &Element| [phase, size].iter().all(|bytes| bytes.is_multiple_of(element.size() as u64));
        [element, Element::of(element.scalar)].into_iter().find(fits)
    }

    /// The types of the payload of data that `call` holds.
    pub fn of_data(&self, state: &State, call: &Call, data: &Data) -> TypeMap {
        if let Some(image) = Image::of_call(call) {
            return pixels(image, data.payload().size);
        }
        if data.call == 0
            && let Some(rect) = rectangle(state, call)
            && Id(data.object) == call.id(Param::mem)
        {
            return self.of(state, call.id(Param::mem), 0..rect.end()).rows(rect);
        }
        let (object, start) = match state.mapping(Id(data.object)) {
            Some(mapping) => (mapping.mem, mapping.offset),
            None => (Id(data.object), data.offset),
        };
        let whole = self.of(state, object, start..u64::MAX);
        let mut joined = TypeMap::default();
        let mut size = 0u64;
        for piece in data.pieces() {
            let length = piece.end - piece.start;
            joined.append(&whole, piece, size);
            size = size.saturating_add(length);
        }
        joined
    }

    fn learn_launch(&mut self, state: &State, launch: &Call, kernel: &Kernel, accesses: &[Access]) {
        let declared = self.pointees(state, kernel);
        let mut arguments = Vec::new();
        for access in accesses {
            let Some(index) = access.argument else { continue };
            let argument = kernel.arguments.get(index).and_then(Option::as_ref);
            let pointer = argument.and_then(|argument| argument.value.pointer());
            arguments.push((index, access, pointer.map(|pointer| pointer.offset)));
        }
        // Several arrays may share one allocation. Each then ends where the next is known to start.
        arguments.sort_by_key(|&(_, access, offset)| (std::cmp::Reverse(offset), access.writes));
        for (index, access, pointer_offset) in arguments {
            let map = self.memory.entry(access.root).or_default();
            let mut range = access.range.clone();
            if let Some(offset) = pointer_offset {
                range.start = range.start.saturating_add(offset).min(range.end);
                range.end = range.end.min(map.next_start_after(range.start).unwrap_or(u64::MAX));
            }
            let Some(pointee) = declared.get(index) else { continue };
            let writes = access.writes && pointee.may_write;
            if let Some(image) = state.mem(access.object).and_then(|mem| mem.image) {
                if writes || map.part(range.clone()).is_empty() {
                    map.replace(range.clone(), &pixels(image, range.end - range.start));
                }
            } else if writes {
                learn_write(map, range, pointee, launch);
            } else if let Some(of) = &pointee.of {
                map.underlay(range, of);
            }
        }
    }

    fn learn_copy(&mut self, state: &State, call: &Call) {
        let Some((source, from)) = side_of_copy(state, call, "source") else { return };
        let Some((destination, to)) = side_of_copy(state, call, "destination") else { return };
        let Some(mem) = state.mem(destination) else { return };
        if mem.image.is_some() {
            return;
        }
        let copied = match state.mem(source).and_then(|mem| mem.image) {
            Some(image) => pixels(image, to.packed_size()),
            None => self.of(state, source, 0..from.end()).rows(from),
        };
        if mem.root_offset.checked_add(to.end()).is_none() {
            return;
        }
        let to = Rect { offset: to.offset + mem.root_offset, ..to };
        self.memory.entry(mem.root).or_default().replace_rows(to, &copied);
    }

    /// The type that a parameter points to. Libraries pass bytes and cast them, so there the cast decides.
    pub fn declared(&mut self, state: &State, kernel: &Kernel, index: usize) -> Option<Type> {
        let declared = self.pointees(state, kernel).get(index)?.of.clone();
        let uses = self.signatures.uses(state, kernel);
        let mut casts =
            uses.casts.iter().filter(|(cast, _)| *cast == index).filter_map(|(_, to)| Some(to.as_ref()?.scalar));
        match casts.next() {
            Some(scalar)
                if declared.as_ref().is_none_or(|of| of.shape.size == 1) && casts.all(|other| other == scalar) =>
            {
                Some(Type::of_element(Element::of(scalar)))
            }
            _ => declared,
        }
    }

    fn pointees(&mut self, state: &State, kernel: &Kernel) -> Arc<[Pointee]> {
        let build = state.program(kernel.program).and_then(|program| program.build.as_ref());
        let key = (kernel.program, build.map_or(0, |build| build.call), kernel.name.clone());
        if let Some(known) = self.parameters.get(&key)
            && known.len() >= kernel.arguments.len()
        {
            return Arc::clone(known);
        }
        let found = self.signatures.find(state, kernel.program, &kernel.info);
        let signature = found.map(|(_, signature)| signature).filter(|signature| signature.is_certain);
        let uses = self.signatures.uses(state, kernel);
        let mut pointees = Vec::new();
        for index in 0..kernel.info.parameters.len().max(kernel.arguments.len()) {
            let usage = signature.as_ref().and_then(|signature| Some(&signature.parameters.get(index)?.usage));
            pointees.push(Pointee::new(self.parameter_type(state, kernel, index), index, usage, &uses));
        }
        if self.parameters.len() == MAX_REMEMBERED {
            self.parameters.clear();
        }
        let pointees: Arc<[Pointee]> = pointees.into();
        self.parameters.insert(key, Arc::clone(&pointees));
        pointees
    }

    fn parameter_type(&mut self, state: &State, kernel: &Kernel, index: usize) -> Option<Type> {
        let parameter = kernel.parameter(index)?;
        if !parameter.type_name.ends_with('*') {
            return None;
        }
        // A typedef that depends on support for doubles was resolved as if the device had them.
        let has_doubles = self.devices.iter().all(|device| device.has_extension("cl_khr_fp64"));
        if let Some(element) = Element::of_parameter(parameter)
            && (element.scalar != Scalar::Double || has_doubles)
        {
            return Some(Type::of_element(element));
        }
        self.in_source(state, kernel, index)
    }

    /// The type of a parameter, or of what it points to, as the source has it.
    pub fn in_source(&mut self, state: &State, kernel: &Kernel, index: usize) -> Option<Type> {
        let parameter = kernel.parameter(index)?;
        let shapes = self.shapes_of_program(state, kernel.program);
        let of_kernel = shapes.get(&kernel.name)?;
        if of_kernel.len() != kernel.info.parameters.len() {
            return None;
        }
        let shape = of_kernel[index].clone()?;
        let name = match shape.element() {
            Some(element) => element.name(),
            None => text::line(parameter.type_name.trim_end_matches(['*', ' ']).as_bytes()),
        };
        Some(Type { name: name.into(), shape, doubt: Doubt::None })
    }

    fn shapes_of_program(&mut self, state: &State, program: Id) -> Arc<KernelShapes> {
        let build = state.program(program).and_then(|program| program.build.as_ref());
        let key = (program, build.map_or(0, |build| build.call));
        if self.programs.len() == MAX_REMEMBERED {
            self.programs.clear();
        }
        let parse = || {
            let units = Unit::all(state, program);
            Arc::new(units.iter().flat_map(|unit| source::kernel_shapes(unit, &self.devices)).collect())
        };
        Arc::clone(self.programs.entry(key).or_insert_with(parse))
    }
}

/// Takes note that a launch may write through a pointer to these bytes.
fn learn_write(map: &mut TypeMap, range: Range<u64>, pointee: &Pointee, launch: &Call) {
    let Some(of) = &pointee.of else { return map.replace(range, &TypeMap::default()) };
    let mut written = range.clone();
    if pointee.is_by_work_item
        && let Some(&count) = launch.get(Param::global_size).numbers().first()
    {
        let first = launch.get(Param::global_offset).triple()[0];
        let start_of = |item: u64| range.start.saturating_add(item.saturating_mul(of.shape.size)).min(range.end);
        written = start_of(first)..start_of(first.saturating_add(count));
    }
    if pointee.is_overwritten {
        map.replace(written.clone(), &TypeMap::array(of.clone(), written.end - written.start));
    } else {
        map.overlay(written.clone(), of);
    }
    if written != range {
        map.underlay(range, &Type { doubt: of.doubt.max(Doubt::Bits), ..of.clone() });
    }
}

fn pixels(image: Image, size: u64) -> TypeMap {
    match Element::of_image(image.format) {
        Some(element) => TypeMap::array(Type::of_element(element), size),
        None => TypeMap::default(),
    }
}

/// The rows of its buffer that a rectangular read or write moves.
pub fn rectangle(state: &State, call: &Call) -> Option<Rect> {
    match call.api() {
        Api::clEnqueueReadBufferRect | Api::clEnqueueWriteBufferRect => state.extent(call, call.id(Param::mem), ""),
        _ => None,
    }
}

/// The object and the bytes of a copy's `source` or `destination`.
fn side_of_copy(state: &State, call: &Call, name: &str) -> Option<(Id, Rect)> {
    let (object, rect) = match call.get(name).pointer() {
        Some(pointer) => (pointer.object, Rect::linear(pointer.offset, call.int(Param::size))),
        None => (call.id(name), state.extent(call, call.id(name), &format!("{name}_"))?),
    };
    if rect.end() > state.mem(object)?.size || rect.end() == u64::MAX {
        return None;
    }
    Some((object, rect))
}
