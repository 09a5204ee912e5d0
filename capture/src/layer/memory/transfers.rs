//! The host memory that a call names: what it held for a write, and what it holds after a read.

use cltrace_driver::host::HostRows;
use cltrace_proto::api::Action;
use cltrace_proto::cl::*;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::State;
use cltrace_proto::transfer::{Direction, Transfer};
use cltrace_proto::{Call, Data, Id, Kind, Param, Pointer, Value};

use super::pending::Work;
use super::{Plan, readable_rows};
use crate::layer::lock;
use crate::layer::record::InterceptedCall;

/// A refused call's input is kept up to this size, so that a driver that accepts it gets the data.
const MAX_REFUSED_BYTES: u64 = 64 << 20;

/// The host's end of a transfer, with the object and offset at its other end.
#[derive(Clone, Copy)]
pub struct Side {
    pub rows: HostRows,
    pub object: Id,
    pub offset: u64,
}

impl Side {
    pub fn data(&self, kind: DataKind, payload: cltrace_proto::schema::Payload) -> Data {
        Data::new(kind, self.object, self.offset, payload)
    }
}

impl InterceptedCall<'_> {
    pub(super) fn plan_transfer(&self, call: &mut Call, plan: &mut Plan) {
        if self.api.action() == Action::Transfer {
            plan.source = self.plan_source(call);
            plan.destination = self.plan_destination(call);
        } else if uses_system_svm(call) && !self.api.is_query() && !self.api.frees_allocations() {
            call.facts_mut().unreplayable = "it uses host memory that OpenCL did not allocate (system SVM)".into();
        }
    }

    /// The call's host pointer in that direction, and its rows. `None` where it has none, the pointer is
    /// null, or the driver is bound to refuse the call.
    fn side(&self, call: &mut Call, direction: Direction) -> Option<(Param, Side)> {
        // Each transfer is asked for both directions, and most have one, so this comes before the lock.
        let base = self.word(self.api.host_pointer(direction)?);
        if base == 0 {
            return None;
        }
        let objects = lock(&self.layer.objects);
        let Transfer { param, rect, .. } = Transfer::of_call(call, direction, &objects.state)?;
        let Some(mem) = objects.state.mem(call.id(Param::mem)) else {
            // An SVM or USM copy has a pointer at its other end too.
            let other_end = match direction {
                Direction::FromHost => self.api.writes()?,
                Direction::ToHost => self.api.reads()?,
            };
            let other = call.get(other_end).pointer()?;
            let offset = if other.object.is_null() { 0 } else { other.offset };
            return Some((param, Side { rows: HostRows { base, rect: rect? }, object: other.object, offset }));
        };
        if mem.image.is_some_and(|image| image.pixel_size == 0) {
            call.facts_mut().unreplayable = "the image's pixel size is unknown".into();
            return None;
        }
        let rect = rect?;
        if rect.packed_size() > mem.size {
            return None;
        }
        Some((
            param,
            Side { rows: HostRows { base, rect }, object: call.id(Param::mem), offset: call.int(Param::offset) },
        ))
    }

    /// The memory whose contents are to be recorded as the input, unless a replay will have them anyway.
    fn plan_source(&self, call: &mut Call) -> Option<Side> {
        let (param, side) = self.side(call, Direction::FromHost)?;
        self.layer.check_pending_writes(call, Some(&side.rows));
        let memory = lock(&self.layer.memory);
        let is_mapped = memory.mapping_at(side.rows.extent().start).is_some();
        // The device has an allocation's bytes already, unless the host has them mapped.
        if call.get(param).pointer().is_some_and(|pointer| !pointer.object.is_null()) && !is_mapped {
            return None;
        }
        // An unfinished read is to fill this memory: the replay must pass the bytes on in the same way.
        let mut reads = memory.pending_fills().filter(|(_, rows)| rows.overlaps(&side.rows));
        let Some((read, rows)) = reads.next_back() else {
            call.set(param, Value::of_pointers([Pointer { object: Id::NULL, offset: side.rows.base % 4096 }]));
            return Some(side);
        };
        let filled = rows.extent();
        let wanted = side.rows.extent();
        if rows.base <= side.rows.base && filled.start <= wanted.start && wanted.end <= filled.end {
            let pointer = Pointer { object: Id::new(Kind::Transfer, read), offset: side.rows.base - rows.base };
            call.set(param, Value::of_pointers([pointer]));
            return None;
        }
        call.facts_mut().unreplayable = "its source is only partly filled by a read that had not finished".into();
        Some(side)
    }

    /// The memory whose contents are to be recorded as the output.
    fn plan_destination(&self, call: &mut Call) -> Option<Side> {
        let (param, side) = self.side(call, Direction::ToHost)?;
        self.layer.check_pending_writes(call, Some(&side.rows));
        let mut memory = lock(&self.layer.memory);
        memory.note_overwrite(&side.rows);
        let allocation = call.get(param).pointer().filter(|pointer| !pointer.object.is_null());
        match memory.linear_region_around(&side.rows) {
            Some(pointer) => call.set(param, Value::of_pointers([pointer])),
            None if allocation.is_some() => return None,
            None => {}
        }
        Some(side)
    }

    /// Records the input, and says what is left to do when the command is over.
    pub(super) fn follow_transfer(&self, call: &Call, plan: &Plan, rest: &mut Call) -> Vec<Work> {
        let mut work = Vec::new();
        if let Some(side) = plan.source.or_else(|| self.initial_contents(call)) {
            let payload = if call.succeeded() {
                // SAFETY: the driver has accepted these rows as the command's source.
                Some(self.layer.payload(unsafe { side.rows.rows() }, false))
            } else {
                let is_small = side.rows.rect.end() <= MAX_REFUSED_BYTES;
                // SAFETY: the program passed these rows to the call that is still running.
                let rows = if is_small { unsafe { readable_rows(side.rows) } } else { None };
                rows.map(|rows| self.layer.payload(rows, false))
            };
            if let Some(payload) = payload {
                if plan.needs_event {
                    work.push(Work::Write { side, hashes: Some(payload.hashes.clone()) });
                }
                rest.data.push(side.data(DataKind::Input, payload));
            }
        }
        if !call.succeeded() {
            return work;
        }
        match plan.destination {
            Some(side) if call.blocks() => {
                // SAFETY: the driver has just filled these rows.
                rest.data.push(side.data(DataKind::Output, self.layer.payload(unsafe { side.rows.rows() }, true)));
            }
            Some(side) => work.push(Work::Read { side, overwritten: false }),
            None => {}
        }
        work
    }

    /// The host memory that a new buffer or image starts as.
    pub(super) fn initial_contents(&self, call: &Call) -> Option<Side> {
        if self.api.action() != Action::Create
            || call.int(Param::flags) & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) == 0
        {
            return None;
        }
        let base = self.word(self.api.host_pointer(Direction::FromHost)?);
        if base == 0 {
            return None;
        }
        let is_allocation = call.get(Param::host).pointer().is_some_and(|pointer| !pointer.object.is_null());
        if is_allocation && call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0 {
            return None;
        }
        // What a creation reads depends on no other object, so it needs neither the state nor its lock.
        let rect = Transfer::of_call(call, Direction::FromHost, &State::default())?.rect?;
        Some(Side { rows: HostRows { base, rect }, object: Id(call.result), offset: 0 })
    }
}

/// Whether a pointer that should lead into an allocation leads into other host memory.
fn uses_system_svm(call: &Call) -> bool {
    for (param, value) in call.api().params().iter().zip(&call.arguments) {
        let may_be_host_memory = matches!(param, Param::host | Param::mapping);
        if !may_be_host_memory && value.pointers().any(|pointer| pointer.object.is_null()) {
            return true;
        }
    }
    false
}
