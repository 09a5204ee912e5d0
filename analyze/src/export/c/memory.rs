//! The host's side of calls that move memory: where their bytes come from and go to, and the stores
//! that the program made with no call.

use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

use super::calls::has_failed;
use super::results::Pending;
use super::{Exporter, cannot, literal};
use crate::Result;

/// The memory that is offered to a call which is to refuse it.
const MAX_REFUSED_BYTES: u64 = 64 << 20;

/// Host memory of the test.
#[derive(Clone)]
pub struct Place {
    /// The expression for the pointer that the driver knows.
    pub base: String,
    pub rect: Rect,
    /// The variables of a mapped image's pitches, which the driver chooses.
    pitches: Option<String>,
}

impl Place {
    pub fn new(base: String, rect: Rect) -> Self {
        Self { base, rect, pitches: None }
    }

    /// The pointer to its first byte, unless it has gaps.
    pub fn contiguous(&self) -> Option<String> {
        (self.pitches.is_none() && self.rect.is_contiguous()).then(|| plus(&self.base, self.rect.offset))
    }

    pub fn rows(&self) -> String {
        let Rect { offset, row_bytes, rows, slices, row_pitch, slice_pitch } = self.rect;
        let numbers = |numbers: &[u64]| literal::list(numbers.iter().map(|&number| literal::number(number)));
        let pitches = self.pitches.clone().unwrap_or_else(|| numbers(&[row_pitch, slice_pitch]));
        format!("ROWS({}, {}, {pitches})", plus(&self.base, offset), numbers(&[row_bytes, rows, slices]))
    }
}

fn plus(base: &str, offset: u64) -> String {
    if offset == 0 { base.into() } else { format!("{base} + {}", literal::number(offset)) }
}

type Given = Vec<(&'static str, String)>;

impl Exporter<'_> {
    pub(super) fn pointer(&self, Pointer { object, offset }: Pointer) -> Result<String> {
        match (self.regions.get(&object), object.kind()) {
            (Some(place), _) => Ok(plus(&place.base, offset)),
            (None, Some(Kind::Allocation)) => Ok(plus(&self.object(object, Kind::Allocation)?, offset)),
            _ => cannot("it uses host memory that the trace does not hold"),
        }
    }

    /// Writes the stores that the host made before the call.
    pub(super) fn store(&mut self, call: &Call) -> Result<()> {
        for data in &call.data {
            let object = match data.kind() {
                DataKind::Store => Id(data.object),
                DataKind::Changed => Id::new(Kind::Transfer, data.call),
                _ => continue,
            };
            if object.is(Kind::Mapping) {
                self.wait_for(self.state.object(object).map_or(0, |mapping| mapping.created_by));
            }
            if object.is(Kind::Allocation) && !self.regions.contains_key(&object) {
                self.store_into_device_memory(call, data)?;
                continue;
            }
            let Some(place) = self.regions.get(&object).cloned() else {
                return cannot(format!("the host stores into {object}, which it cannot reach"));
            };
            self.copy_into(&place, data, if data.kind() == DataKind::Store { data.offset } else { 0 })?;
        }
        Ok(())
    }

    /// Only a CPU driver lets the host reach device memory, so the stores go through a copy of it.
    fn store_into_device_memory(&mut self, call: &Call, data: &Data) -> Result<()> {
        let id = Id(data.object);
        let queue = self.object(call.id(Param::queue), Kind::Queue)?;
        let allocation = self.object(id, Kind::Allocation)?;
        let size = self.state.mem(id).map_or(0, |mem| mem.size);
        let staging = self.code.variable("char *", "staging".into());
        self.code.statement(format!("{staging} = temporary({size});"));
        self.copy_allocation(id, &queue, &staging, &allocation);
        self.copy_into(&Place::new(staging.clone(), Rect::linear(0, size)), data, data.offset)?;
        self.copy_allocation(id, &queue, &allocation, &staging);
        Ok(())
    }

    /// Writes a blocking copy of all of an allocation, to it or from it.
    pub(super) fn copy_allocation(&mut self, id: Id, queue: &str, destination: &str, source: &str) {
        let Some(mem) = self.state.mem(id) else { return };
        let api = if mem.made_with == Api::clSVMAlloc { Api::clEnqueueSVMMemcpy } else { Api::clEnqueueMemcpyINTEL };
        let arguments = [queue, "CL_TRUE", destination, source, &mem.size.to_string(), "0", "NULL", "NULL"];
        let copy = self.invocation(api, arguments.map(String::from).into());
        self.code.statement(format!("CHECK({copy});"));
    }

    fn copy_into(&mut self, place: &Place, data: &Data, offset: u64) -> Result<()> {
        let pieces: Vec<_> =
            data.pieces().map(|p| p.start.saturating_add(offset)..p.end.saturating_add(offset)).collect();
        let stored = pieces.iter().fold(0, |sum: u64, piece| sum.saturating_add(piece.end - piece.start));
        if stored != data.payload().size || pieces.iter().any(|piece| piece.end > place.rect.packed_size()) {
            return cannot("its data does not fit the memory that it is for");
        }
        let bytes = self.input(data)?;
        let statement = match (place.contiguous(), &pieces[..]) {
            (Some(start), [piece]) => format!("memcpy({}, {bytes}, {stored});", plus(&start, piece.start)),
            _ => format!("scatter({}, {bytes}, {});", place.rows(), self.spans(&pieces)?),
        };
        self.code.statement(statement);
        Ok(())
    }

    /// The rows that a call's host pointer leads to.
    fn host_rect(&self, call: &Call) -> Option<Rect> {
        match (Image::of_call(call), self.state.mem(call.id(Param::mem)).and_then(|mem| mem.image)) {
            (Some(image), _) => image.creation_rect(),
            (_, Some(image)) => image.host_rect(
                call.get(Param::region).triple(),
                call.int(Param::row_pitch),
                call.int(Param::slice_pitch),
            ),
            _ if call.get(Param::region).is_null() => Some(Rect::linear(0, call.int(Param::size))),
            _ => Rect::of_side(call, "host"),
        }
    }

    /// Any call that has no rule of its own.
    pub(super) fn command(&mut self, call: &Call) -> Result<()> {
        use Api::*;
        let mut call = call.clone();
        let mut given = Given::new();
        let mut pending = Pending::default();
        if self.must_not_block(&call) {
            call.set(Param::blocking, Value::of_number(0));
            call.watched = true;
        }
        let (source, destination) = match call.api() {
            clEnqueueReadBuffer | clEnqueueReadBufferRect | clEnqueueReadImage => (None, Some("host")),
            clEnqueueSVMMemcpy | clEnqueueMemcpyINTEL => (Some("source"), Some("destination")),
            api => (api.position(Param::host).map(|_| "host"), None),
        };
        if let Some(name) = source.filter(|name| !call.get(name).is_null()) {
            given.push((name, self.source(&call, name)?));
        }
        if let Some(name) = destination.filter(|name| !call.get(name).is_null()) {
            let place = self.destination(&call, name, &mut pending)?;
            given.push((name, place.base.clone()));
            pending.place = Some(place);
        }
        let mapped = Id(call.result).non_null().filter(|id| id.is(Kind::Mapping));
        if let Some(mapping) = mapped {
            pending.place = Some(self.mapping(&call, mapping, &mut given)?);
        }
        let is_awaited =
            pending.place.is_some() || call.input().is_none() || self.survey.shared_transfers.contains(&call.number);
        if call.watched && is_awaited && (mapped.is_some() || !self.survey.finished_by_queue.contains(&call.number)) {
            pending.event = Some(self.code.variable("cl_event", format!("done{}", call.number)));
        }
        let own_event = call.id(Param::event).non_null();
        given.extend(pending.event.iter().filter(|_| own_event.is_none()).map(|done| ("event", format!("&{done}"))));
        self.emit(&call, given)?;
        if let Some((done, event)) = pending.event.as_ref().zip(own_event) {
            self.code.statement(format!("{done} = hold({});", self.survey.name(event)));
        }
        self.track(&call, pending)
    }

    fn track(&mut self, call: &Call, pending: Pending) -> Result<()> {
        let id = Id(call.result);
        let size = call.int(Param::size);
        if has_failed(call) {
            return Ok(());
        }
        if let Some(place) = pending.place.as_ref().filter(|_| self.survey.shared_transfers.contains(&call.number)) {
            self.regions.insert(Id::new(Kind::Transfer, call.number), place.clone());
        }
        if pending.place.is_some() || pending.event.is_some() {
            self.pending.insert(call.number, pending);
        }
        if call.api().is_command() {
            let queue = call.uses().find(|id| id.is(Kind::Queue));
            let queue =
                queue.or_else(|| Some(self.state.commands(call.id(Param::commands))?.queue)).unwrap_or_default();
            let drains = call.blocks() && self.state.queue(queue).is_some_and(|queue| queue.is_in_order());
            _ = if drains { self.busy_queues.remove(&queue) } else { self.busy_queues.insert(queue) };
        }
        match call.api() {
            Api::clFinish => _ = self.busy_queues.remove(&call.id(Param::queue)),
            Api::clCreateUserEvent if !id.is_null() => _ = self.unset_events.insert(id),
            Api::clSetUserEventStatus => _ = self.unset_events.remove(&call.id(Param::event)),
            api if id.is(Kind::Allocation) => {
                let name = self.survey.name(id);
                let is_fine = call.int(Param::flags) & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0;
                if is_fine || matches!(api, Api::clHostMemAllocINTEL | Api::clSharedMemAllocINTEL) {
                    // Capture does not record that the host stored zeros into fresh memory.
                    let size = self.size_of(id, size);
                    self.code.statement(format!("memset({name}, 0, {size});"));
                    self.regions.insert(id, Place::new(name, Rect::linear(0, call.int(Param::size))));
                }
                self.addresses.extend(Some((call.facts().address, id)).filter(|entry| entry.0 != 0));
            }
            _ => {}
        }
        Ok(())
    }

    /// Memory for a call that had no bytes recorded: it was refused, or never returned.
    fn stand_in(&self, call: &Call) -> String {
        let extent = self.host_rect(call).map_or(0, |rect| rect.end());
        format!("temporary({})", literal::number(if call.in_flight() { extent } else { extent.min(MAX_REFUSED_BYTES) }))
    }

    fn source(&mut self, call: &Call, name: &str) -> Result<String> {
        let pointer = call.get(name).pointer().unwrap_or_default();
        let Some((data, rect)) = call.input().zip(self.host_rect(call)) else {
            let is_unread = !call.succeeded() || rect_is_empty(self.host_rect(call));
            return if is_unread && pointer.object.is_null() { Ok(self.stand_in(call)) } else { self.pointer(pointer) };
        };
        let is_storage = call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0;
        let is_shared = self.survey.shared_transfers.contains(&call.number);
        let outlives_call = call.api().is_command() && !call.blocks();
        if rect == Rect::linear(0, data.payload().size) || (rect.offset == 0 && rect.is_contiguous()) {
            if data.payload().size != rect.packed_size() {
                return cannot("its data does not have the size that it names");
            } else if !is_storage && !is_shared {
                let bytes = self.input(data)?;
                let is_temporary = bytes.contains("load(");
                return Ok(if outlives_call && is_temporary {
                    format!("copy_of({bytes}, {})", rect.end())
                } else {
                    bytes
                });
            }
        }
        let owner = Id(call.result).non_null().filter(|_| is_storage);
        let variable = owner.map_or(format!("source{}", call.number), |id| format!("{}_host", self.survey.name(id)));
        let place = Place::new(self.code.variable("char *", variable), rect);
        let size = padded_end(rect);
        self.code.statement(match (is_storage, is_shared || outlives_call) {
            (true, _) => format!("{} = allocate_at({size}, {});", place.base, pointer.offset % 4096),
            (_, true) => format!("{} = allocate({size});", place.base),
            _ => format!("{} = temporary({size});", place.base),
        });
        self.copy_into(&place, data, 0)?;
        let key = owner.or(is_shared.then(|| Id::new(Kind::Transfer, call.number)));
        self.regions.extend(key.map(|key| (key, place.clone())));
        Ok(place.base)
    }

    fn destination(&mut self, call: &Call, name: &str, pending: &mut Pending) -> Result<Place> {
        let pointer = call.get(name).pointer().unwrap_or_default();
        let rect = self.host_rect(call).unwrap_or(Rect::linear(0, 0));
        if !pointer.object.is_null() {
            return Ok(Place::new(self.pointer(pointer)?, rect));
        } else if !call.succeeded() {
            return Ok(Place::new(self.stand_in(call), rect));
        }
        let is_shared = self.survey.shared_transfers.contains(&call.number);
        let (variable, allocator) = match call.blocks() && !is_shared {
            true => ("result".into(), "temporary"),
            false => (format!("result{}", call.number), "allocate"),
        };
        let variable = self.code.variable("char *", variable);
        self.code.statement(format!("{variable} = {allocator}({});", padded_end(rect)));
        pending.frees = !call.blocks() && !is_shared;
        Ok(Place::new(variable, rect))
    }

    fn mapping(&mut self, call: &Call, id: Id, given: &mut Given) -> Result<Place> {
        let mut place = Place::new(self.declare(id)?, Rect::linear(0, call.int(Param::size)));
        if let Some(image) = self.state.mem(call.id(Param::mem)).and_then(|mem| mem.image) {
            let Some(rect) = image.host_rect(call.get(Param::region).triple(), 0, 0) else {
                return cannot("the layout of the mapped image is unknown");
            };
            let pitches =
                ["row_pitch", "slice_pitch"].map(|name| (name, self.code.variable("size_t", format!("{id}_{name}"))));
            (place.rect, place.pitches) = (rect, Some(format!("{}, {}", pitches[0].1, pitches[1].1)));
            given.extend(pitches.map(|(name, variable)| (name, format!("&{variable}"))));
        } else if let Some(pointer) = call.get(Param::pointer).pointer() {
            self.code.statement(format!("{} = {};", place.base, self.pointer(pointer)?));
        }
        self.regions.insert(id, place.clone());
        Ok(place)
    }
}

fn rect_is_empty(rect: Option<Rect>) -> bool {
    rect.is_some_and(|rect| rect.packed_size() == 0)
}

/// Drivers copy an image's last row with its padding.
fn padded_end(rect: Rect) -> String {
    literal::number(if rect.is_contiguous() { rect.end() } else { rect.end().saturating_add(rect.slice_pitch) })
}
