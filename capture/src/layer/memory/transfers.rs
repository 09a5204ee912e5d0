//! The host memory that a call names: what it held for a write, and what it holds after a read.

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

use super::pending::Work;
use super::{Plan, rows_if_there};
use crate::layer::lock;
use crate::layer::record::Passage;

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

impl Passage<'_> {
    pub(super) fn plan_transfer(&self, call: &mut Call, plan: &mut Plan) {
        use Api::*;
        let (source, destination) = match self.api {
            clEnqueueWriteBuffer | clEnqueueWriteBufferRect | clEnqueueWriteImage => (Some(Param::host), None),
            clEnqueueReadBuffer | clEnqueueReadBufferRect | clEnqueueReadImage => (None, Some(Param::host)),
            clEnqueueSVMMemcpy | clEnqueueMemcpyINTEL => (Some(Param::source), Some(Param::destination)),
            _ => {
                let pointers = call.parameters().filter(|(parameter, _)| !matches!(parameter.name, "host" | "mapping"));
                let is_foreign =
                    pointers.flat_map(|(_, value)| value.pointers()).any(|pointer| pointer.object.is_null());
                if is_foreign && !self.api.is_query() && !self.api.frees_allocations() {
                    call.facts_mut().unreplayable =
                        "it uses host memory that OpenCL did not allocate (system SVM)".into();
                }
                return;
            }
        };
        plan.source = source.and_then(|param| self.plan_source(call, param));
        plan.destination = destination.and_then(|param| self.plan_destination(call, param));
    }

    /// `None` where the pointer is null, or the driver is bound to refuse the call.
    fn side(&self, call: &mut Call, param: Param) -> Option<Side> {
        let base = Some(self.word(param)).filter(|&base| base != 0)?;
        let objects = lock(&self.layer.objects);
        let Some(mem) = objects.state.mem(call.id(Param::mem)) else {
            let other = call.get(if param == Param::source { Param::destination } else { Param::source }).pointer()?;
            let offset = if other.object.is_null() { 0 } else { other.offset };
            return Some(Side { rows: HostRows::linear(base, call.int(Param::size)), object: other.object, offset });
        };
        if mem.image.is_some_and(|image| image.pixel_size == 0) {
            call.facts_mut().unreplayable = "the image's pixel size is unknown".into();
            return None;
        }
        let rect = objects.state.host_rect(call).filter(|rect| rect.packed_size() <= mem.size)?;
        Some(Side { rows: HostRows { base, rect }, object: call.id(Param::mem), offset: call.int(Param::offset) })
    }

    fn plan_source(&self, call: &mut Call, param: Param) -> Option<Side> {
        let side = self.side(call, param)?;
        self.layer.check_pending_writes(call, Some(&side.rows));
        let memory = lock(&self.layer.memory);
        let is_mapped = memory.mapping_at(side.rows.extent().start).is_some();
        // The device has an allocation's bytes already, unless the host has them mapped.
        if call.get(param).pointer().is_some_and(|pointer| !pointer.object.is_null()) && !is_mapped {
            return None;
        }
        // An unfinished read is to fill this memory: the replay must pass the bytes on in the same way.
        let mut feeders = memory.pending_fills().filter(|(_, rows)| rows.overlaps(&side.rows));
        let Some((feeder, rows)) = feeders.next_back() else {
            call.set(param, Value::of_pointers([Pointer { object: Id::NULL, offset: side.rows.base % 4096 }]));
            return Some(side);
        };
        let has = rows.extent();
        let wanted = side.rows.extent();
        if rows.base <= side.rows.base && has.start <= wanted.start && wanted.end <= has.end {
            let pointer = Pointer { object: Id::new(Kind::Transfer, feeder), offset: side.rows.base - rows.base };
            call.set(param, Value::of_pointers([pointer]));
            return None;
        }
        call.facts_mut().unreplayable = "its source is only partly filled by a read that had not finished".into();
        Some(side)
    }

    fn plan_destination(&self, call: &mut Call, param: Param) -> Option<Side> {
        let side = self.side(call, param)?;
        self.layer.check_pending_writes(call, Some(&side.rows));
        let mut memory = lock(&self.layer.memory);
        memory.give_way_to(&side.rows);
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
                let rows = (side.rows.rect.end() <= MAX_REFUSED_BYTES).then(|| rows_if_there(side.rows)).flatten();
                rows.map(|rows| self.layer.payload(rows, false))
            };
            if let Some(payload) = payload {
                work.extend(plan.needs_event.then(|| Work::Write { side, hashes: Some(payload.hashes.clone()) }));
                rest.data.push(side.data(DataKind::Input, payload));
            }
        }
        match plan.destination.filter(|_| call.succeeded()) {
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
        let takes_contents =
            call.int(Param::flags) & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0 && !self.api.is_command();
        let base = Some(self.word(Param::host)).filter(|&base| base != 0 && takes_contents)?;
        let is_allocation = call.get(Param::host).pointer().is_some_and(|pointer| !pointer.object.is_null());
        if is_allocation && call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0 {
            return None;
        }
        let rect =
            Image::of_call(call).map_or(Some(Rect::linear(0, call.int(Param::size))), |image| image.creation_rect())?;
        Some(Side { rows: HostRows { base, rect }, object: Id(call.result), offset: 0 })
    }
}
