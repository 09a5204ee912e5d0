//! The host's side of calls that move memory: where their bytes come from and go to, and the stores
//! that the program made with no call.

use cltrace_proto::cl::*;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::transfer::{Direction, Transfer};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

use super::arguments::Given;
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
        if self.pitches.is_some() || !self.rect.is_contiguous() {
            return None;
        }
        Some(plus(&self.base, self.rect.offset))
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

    /// Any call that has no rule of its own.
    pub(super) fn command(&mut self, call: &Call) -> Result<()> {
        let mut call = call.clone();
        let mut given = Given::new();
        let mut pending = Pending::default();
        if self.must_not_block(&call) {
            call.set(Param::blocking, Value::of_number(0));
            call.watched = true;
        }
        if let Some(transfer) = Transfer::of_call(&call, Direction::FromHost, &self.state) {
            given.push((transfer.param, self.source(&call, &transfer)?));
        }
        if let Some(transfer) = Transfer::of_call(&call, Direction::ToHost, &self.state) {
            let place = self.destination(&call, &transfer, &mut pending)?;
            given.push((transfer.param, place.base.clone()));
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
        if let Some(done) = &pending.event
            && own_event.is_none()
        {
            given.push((Param::event, format!("&{done}")));
        }
        self.emit(&call, given)?;
        if let Some(done) = &pending.event
            && let Some(event) = own_event
        {
            self.code.statement(format!("{done} = hold({});", self.survey.name(event)));
        }
        self.track(&call, pending);
        Ok(())
    }

    /// Notes what the call leaves behind: host memory, work on a queue, or a user event.
    fn track(&mut self, call: &Call, pending: Pending) {
        if call.failed() {
            return;
        }
        if let Some(place) = &pending.place
            && self.survey.shared_transfers.contains(&call.number)
        {
            self.regions.insert(Id::new(Kind::Transfer, call.number), place.clone());
        }
        if pending.place.is_some() || pending.event.is_some() {
            self.pending.insert(call.number, pending);
        }
        if call.api().is_command() {
            self.track_queue(call);
        }
        let id = Id(call.result);
        match call.api() {
            Api::clFinish => {
                self.busy_queues.remove(&call.id(Param::queue));
            }
            Api::clCreateUserEvent if !id.is_null() => {
                self.unset_events.insert(id);
            }
            Api::clSetUserEventStatus => {
                self.unset_events.remove(&call.id(Param::event));
            }
            _ if id.is(Kind::Allocation) => self.track_allocation(call, id),
            _ => {}
        }
    }

    fn track_queue(&mut self, call: &Call) {
        let named = call.uses().find(|id| id.is(Kind::Queue));
        let of_command_buffer = self.state.commands(call.id(Param::commands)).map(|commands| commands.queue);
        let queue = named.or(of_command_buffer).unwrap_or_default();
        let empties_queue = call.blocks() && self.state.queue(queue).is_some_and(|queue| queue.is_in_order());
        if empties_queue {
            self.busy_queues.remove(&queue);
        } else {
            self.busy_queues.insert(queue);
        }
    }

    fn track_allocation(&mut self, call: &Call, id: Id) {
        let is_fine = call.int(Param::flags) & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0;
        if is_fine || matches!(call.api(), Api::clHostMemAllocINTEL | Api::clSharedMemAllocINTEL) {
            let name = self.survey.name(id);
            let size = call.int(Param::size);
            let constant = self.size_of(id, size);
            // Capture does not record that the host stored zeros into fresh memory.
            self.code.statement(format!("memset({name}, 0, {constant});"));
            self.regions.insert(id, Place::new(name, Rect::linear(0, size)));
        }
        if call.facts().address != 0 {
            self.addresses.insert(call.facts().address, id);
        }
    }

    /// The expression for the memory that the call reads, filled with its input.
    fn source(&mut self, call: &Call, transfer: &Transfer) -> Result<String> {
        let pointer = call.get(transfer.param).pointer().unwrap_or_default();
        let (Some(data), Some(rect)) = (call.input(), transfer.rect) else {
            let is_unread = !call.succeeded() || transfer.rect.is_some_and(|rect| rect.packed_size() == 0);
            if is_unread && pointer.object.is_null() {
                return Ok(placeholder(call, transfer));
            }
            return self.pointer(pointer);
        };
        let is_storage = call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0;
        let is_shared = self.survey.shared_transfers.contains(&call.number);
        let outlives_call = call.api().is_command() && !call.blocks();
        let is_packed = rect.offset == 0 && rect.is_contiguous();
        if is_packed && data.payload().size != rect.packed_size() {
            return cannot("its data does not have the size that it names");
        }
        if is_packed && !is_storage && !is_shared {
            let bytes = self.input(data)?;
            let is_temporary = bytes.contains("load(");
            if outlives_call && is_temporary {
                return Ok(format!("copy_of({bytes}, {})", rect.end()));
            }
            return Ok(bytes);
        }

        let owner = if is_storage { Id(call.result).non_null() } else { None };
        let variable = match owner {
            Some(id) => format!("{}_host", self.survey.name(id)),
            None => format!("source{}", call.number),
        };
        let place = Place::new(self.code.variable("char *", variable), rect);
        let size = padded_end(rect);
        let allocation = if is_storage {
            format!("allocate_at({size}, {})", pointer.offset % 4096)
        } else if is_shared || outlives_call {
            format!("allocate({size})")
        } else {
            format!("temporary({size})")
        };
        self.code.statement(format!("{} = {allocation};", place.base));
        self.copy_into(&place, data, 0)?;
        if let Some(owner) = owner {
            self.regions.insert(owner, place.clone());
        } else if is_shared {
            self.regions.insert(Id::new(Kind::Transfer, call.number), place.clone());
        }
        Ok(place.base)
    }

    /// The memory that the call fills.
    fn destination(&mut self, call: &Call, transfer: &Transfer, pending: &mut Pending) -> Result<Place> {
        let pointer = call.get(transfer.param).pointer().unwrap_or_default();
        let rect = transfer.rect.unwrap_or(Rect::linear(0, 0));
        if !pointer.object.is_null() {
            return Ok(Place::new(self.pointer(pointer)?, rect));
        }
        if !call.succeeded() {
            return Ok(Place::new(placeholder(call, transfer), rect));
        }
        let is_shared = self.survey.shared_transfers.contains(&call.number);
        let (variable, allocator) = if call.blocks() && !is_shared {
            ("result".into(), "temporary")
        } else {
            (format!("result{}", call.number), "allocate")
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
            let row_pitch = self.code.variable("size_t", format!("{id}_row_pitch"));
            let slice_pitch = self.code.variable("size_t", format!("{id}_slice_pitch"));
            place.rect = rect;
            place.pitches = Some(format!("{row_pitch}, {slice_pitch}"));
            given.push((Param::row_pitch, format!("&{row_pitch}")));
            given.push((Param::slice_pitch, format!("&{slice_pitch}")));
        } else if let Some(pointer) = call.get(Param::pointer).pointer() {
            self.code.statement(format!("{} = {};", place.base, self.pointer(pointer)?));
        }
        self.regions.insert(id, place.clone());
        Ok(place)
    }
}

/// Memory for a call that had no bytes recorded: it was refused, or never returned.
fn placeholder(call: &Call, transfer: &Transfer) -> String {
    let extent = transfer.rect.map_or(0, |rect| rect.end());
    let size = if call.in_flight() { extent } else { extent.min(MAX_REFUSED_BYTES) };
    format!("temporary({})", literal::number(size))
}

/// Drivers copy an image's last row with its padding.
fn padded_end(rect: Rect) -> String {
    literal::number(if rect.is_contiguous() { rect.end() } else { rect.end().saturating_add(rect.slice_pitch) })
}
