//! Memory that the host reads and writes with no call: mappings, fine-grained SVM, host and shared
//! USM, and the storage of `CL_MEM_USE_HOST_PTR`. On a CPU driver device USM is such memory too, and
//! SYCL libraries do store into it.
//!
//! A region's changes are the host's, and are recorded when a command is about to use it. While a
//! command that may write it is unfinished, it is busy, and changes are the device's.

use std::ops::Range;

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

use super::pending::{Pending, Work};
use super::shadow::Shadow;
use super::transfers::Side;
use super::{MemoryTracker, Plan};
use crate::layer::objects::Objects;
use crate::layer::record::InterceptedCall;
use crate::layer::{Layer, lock};

pub struct Region {
    /// A mapping, an allocation or a memory object.
    id: Id,
    root: Id,
    pub side: Side,
    /// A mapping's flags; the other regions are read and written.
    flags: u64,
    shadow: Shadow,
    /// How many unfinished commands may write it.
    busy: u32,
    /// A mapping that is not yet known to be there.
    opening: bool,
    /// Device USM. Only the host's stores into it are followed: its results are those that commands read.
    is_device_memory: bool,
}

/// The spans, each a start and a length, less the bytes of `hole`.
fn without(spans: &[u64], hole: &Range<u64>) -> Vec<u64> {
    let mut kept = Vec::new();
    for span in cltrace_proto::payload::ranges(spans) {
        let before = span.start..span.end.min(hole.start);
        let after = span.start.max(hole.end)..span.end;
        for part in [before, after] {
            if !part.is_empty() {
                kept.extend([part.start, part.end - part.start]);
            }
        }
    }
    kept
}

impl Region {
    pub fn takes_stores(&self) -> bool {
        self.flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0
    }

    fn update_shadow(&mut self) {
        if self.takes_stores() && self.side.rows.is_readable() {
            // SAFETY: the range is mapped and readable.
            self.shadow.update(&unsafe { self.side.rows.packed() });
        }
    }

    /// What the host has stored since the shadow was updated. `filled` is given only at an unmap, after which
    /// the shadow is not needed: it has the bytes that unfinished reads are to fill, which are not the host's stores.
    fn stores(&mut self, layer: &Layer, zeros_are_stores: bool, filled: Option<&[Range<u64>]>) -> Option<Data> {
        if !self.takes_stores() || !self.side.rows.is_readable() {
            return None;
        }
        // SAFETY: the range is mapped and readable.
        let now = unsafe { self.side.rows.packed() };
        let mut spans = self.shadow.changes(&now, zeros_are_stores, filled.is_none());
        for hole in filled.unwrap_or_default() {
            spans = without(&spans, hole);
        }
        if spans.is_empty() {
            return None;
        }
        let pieces = cltrace_proto::payload::ranges(&spans).map(|range| &now[range.start as usize..range.end as usize]);
        let mut data = Data::new(DataKind::Store, self.id, 0, layer.payload(pieces, false));
        let is_whole_region = data.payload().size == now.len() as u64;
        if !is_whole_region {
            data.spans = spans;
        }
        Some(data)
    }
}

impl MemoryTracker {
    pub(super) fn region(&self, id: Id) -> Option<&Region> {
        self.regions.iter().find(|region| region.id == id)
    }

    fn region_mut(&mut self, id: Id) -> Option<&mut Region> {
        self.regions.iter_mut().find(|region| region.id == id)
    }

    pub(super) fn mapping_at(&self, address: u64) -> Option<&Region> {
        self.regions.iter().rfind(|region| region.id.is(Kind::Mapping) && region.side.rows.extent().contains(&address))
    }

    /// The region that holds all of `rows`, unless it is an image's, whose layout varies by driver.
    pub(super) fn linear_region_around(&self, rows: &HostRows) -> Option<Pointer> {
        let holds = |region: &&Region| {
            let own = region.side.rows;
            let extent = region.side.rows.extent();
            let is_linear = own.rect.rows * own.rect.slices == 1;
            is_linear && !region.is_device_memory && extent.start <= rows.base && rows.extent().end <= extent.end
        };
        let region = self.regions.iter().rfind(holds)?;
        Some(Pointer { object: region.id, offset: rows.base - region.side.rows.base })
    }

    /// The map's command is over. Returns what the program can read there.
    pub(super) fn open_mapping(&mut self, id: Id, succeeded: bool) -> Option<Side> {
        if !succeeded {
            return None;
        }
        let region = self.region_mut(id)?;
        region.opening = false;
        if !matches!(region.shadow, Shadow::Unknown) {
            region.update_shadow();
        }
        if region.flags & CL_MAP_READ != 0 { Some(region.side) } else { None }
    }

    /// A command that may have written the region is over. Returns what the program can read there.
    pub(super) fn leave_region(&mut self, id: Id) -> Option<Side> {
        let region = self.region_mut(id)?;
        region.busy = region.busy.saturating_sub(1);
        if region.busy > 0 {
            return None;
        }
        region.update_shadow();
        if id.is(Kind::Allocation) && !region.is_device_memory { Some(region.side) } else { None }
    }
}

impl InterceptedCall<'_> {
    pub(super) fn plan_regions(&self, call: &mut Call, plan: &mut Plan) {
        let is_free = self.api.frees_allocations();
        if !self.api.is_command() && !is_free && self.api != Api::clReleaseMemObject {
            return;
        }
        let mut memory = lock(&self.layer.memory);
        let mut objects = lock(&self.layer.objects);
        if is_free || self.api == Api::clReleaseMemObject {
            for id in call.uses() {
                let is_last_reference = objects.state.object(id).is_some_and(|object| object.references == 1);
                if is_last_reference && objects.state.mem(id).is_some() {
                    plan.released.push(id);
                }
            }
            // The program may free the storage from a destructor callback, inside this very call.
            memory.regions.retain(|region| !plan.released.contains(&region.id));
            for &id in &plan.released {
                objects.forget(id);
            }
        } else if matches!(self.api, Api::clEnqueueUnmapMemObject | Api::clEnqueueSVMUnmap) {
            self.plan_unmap(call, &mut memory, &mut objects);
        } else {
            self.plan_command(call, plan, &mut memory, &mut objects);
        }
        self.layer.memory_flags.update(&memory);
    }

    fn plan_command(&self, call: &mut Call, plan: &mut Plan, memory: &mut MemoryTracker, objects: &mut Objects) {
        let accesses = objects.state.accesses(call);
        let source = call.get(Param::source);
        let is_copy = !source.object().is_null() || source.pointer().is_some_and(|pointer| !pointer.object.is_null());
        for access in accesses.iter().filter(|access| access.writes) {
            if is_copy || !access.exact {
                objects.device_written.insert(access.root);
            } else if objects.state.mem(access.root).is_some_and(|root| access.range == (0..root.size)) {
                objects.host_defined.insert(access.root);
            }
        }
        // A kernel can follow pointers that are stored in an allocation, whether or not it was told of them.
        let follows_pointers = accesses
            .iter()
            .any(|access| !access.exact && access.root.is(Kind::Allocation) && access.argument.is_none());
        let named: Vec<_> = call.uses().filter_map(|id| objects.state.mem(id)).map(|mem| mem.root).collect();
        for region in memory.regions.iter_mut().filter(|region| region.takes_stores() && !region.opening) {
            let root = region.root;
            let touching = accesses.iter().filter(|access| access.root == root);
            let is_used = touching.clone().next().is_some()
                || named.contains(&region.root)
                || (follows_pointers && region.id.is(Kind::Allocation));
            let is_mapped =
                region.id.is(Kind::Mem) && objects.state.mem(region.id).is_some_and(|mem| !mem.mappings.is_empty());
            // A second map does not use the stores into the first one, so they are not recorded yet.
            let is_second_map = region.id.is(Kind::Mapping) && !call.get(Param::flags).is_null();
            if !is_used || is_mapped || is_second_map {
                continue;
            }
            let size = region.side.rows.rect.packed_size();
            let is_overwritten =
                touching.clone().any(|access| access.writes && access.exact && access.range == (0..size));
            if region.busy == 0 && !(region.is_device_memory && is_overwritten) {
                call.data.extend(region.stores(self.layer, false, None));
            }
            if touching.clone().any(|access| access.writes) {
                region.busy += 1;
                plan.busy.push(region.id);
            }
        }
    }

    /// Nested maps return equal pointers: the latest one of this object and pointer ends.
    fn plan_unmap(&self, call: &mut Call, memory: &mut MemoryTracker, objects: &mut Objects) {
        let address = self.word(Param::mapping);
        let mem = call.id(Param::mem);
        let is_unmapped = |region: &Region| {
            let of_object =
                if mem.is_null() { region.side.object.is(Kind::Allocation) } else { region.side.object == mem };
            region.id.is(Kind::Mapping) && region.side.rows.base == address && of_object
        };
        let Some(index) = memory.regions.iter().rposition(is_unmapped) else {
            let unknown = if address == 0 { Value::NULL } else { Value::of_pointers([Pointer::default()]) };
            call.set(Param::mapping, unknown);
            return;
        };
        // It stays until the driver has accepted the call, but the memory may be gone from then on.
        let region = &mut memory.regions[index];
        call.set(Param::mapping, Value::of_pointers([Pointer { object: region.id, offset: 0 }]));
        let may_wait_for_user_event = region.opening && !objects.unset_user_events.is_empty();
        let filled = filled_by_reads(&memory.pending, region.side.rows);
        if region.opening {
            region.shadow = Shadow::Unknown;
        }
        if region.busy == 0 && !may_wait_for_user_event {
            let zeros_are_stores = !objects.host_defined.contains(&region.root);
            let stores = region.stores(self.layer, zeros_are_stores, Some(&filled));
            let size = objects.state.mem(region.root).map(|root| root.size);
            if stores.as_ref().is_some_and(|data| Some(data.payload().size) == size) {
                objects.host_defined.insert(region.root);
            }
            call.data.extend(stores);
        }
        region.opening = true;
        region.shadow = Shadow::Unknown;
        let id = region.id;
        let root = region.root;
        let rows = region.side.rows;
        for pending in &mut memory.pending {
            pending.work.retain(|work| !matches!(work, Work::Map(mapping) if *mapping == id));
        }
        memory.note_overwrite(&rows);
        // The stores were recorded for the mapping, and must not be found again in the storage behind it.
        if root.is(Kind::Mem)
            && let Some(storage) = memory.region_mut(root)
        {
            storage.update_shadow();
        }
    }

    /// Starts and ends regions with the objects that a call has made and unmade.
    pub(super) fn follow_objects(&self, call: &Call, plan: &Plan, rest: &mut Call, work: &mut Vec<Work>) {
        let id = Id(call.result);
        let unmapped = call.get(Param::mapping).pointer().map(|pointer| pointer.object);
        let is_memory = matches!(id.kind(), Some(Kind::Mem | Kind::Allocation | Kind::Mapping));
        if !is_memory && unmapped.is_none() && plan.released.is_empty() {
            return;
        }
        let mut memory = lock(&self.layer.memory);
        let mut objects = lock(&self.layer.objects);
        for &id in &plan.released {
            objects.forget(id);
        }
        if let Some(mapping) = unmapped {
            if call.succeeded() {
                memory.regions.retain(|region| region.id != mapping);
            } else if let Some(region) = memory.region_mut(mapping) {
                region.opening = false;
            }
        }
        if id.is(Kind::Allocation) {
            objects.allocations.insert(self.returned, (id, call.int(Param::size)));
        }
        if id.is(Kind::Mem) && call.int(Param::flags) & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0 {
            objects.host_defined.insert(id);
        }
        if let Some(mut region) = self.new_region(call, &objects, rest) {
            if id.is(Kind::Mem) {
                region.update_shadow();
            }
            if region.opening {
                work.push(Work::Map(id));
            }
            memory.regions.push(region);
        }
        self.layer.memory_flags.update(&memory);
    }

    /// The region of a new allocation or memory object, if the host can store into it with no call.
    fn new_storage_region(&self, call: &Call, objects: &Objects) -> Option<Region> {
        let id = Id(call.result);
        let mem = objects.state.mem(id)?;
        let is_trusted = self.layer.settings.trust_host_memory;
        let is_device_memory = is_device_usm_on_cpu(call, objects) && !is_trusted;
        let (side, shadow) = if mem.is_shared() || is_device_memory {
            (Side { rows: HostRows::linear(self.returned, mem.size), object: id, offset: 0 }, Shadow::Unknown)
        } else if call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0 && !is_trusted {
            (self.initial_contents(call)?, Shadow::wanted())
        } else {
            return None;
        };
        Some(Region { id, root: id, side, flags: CL_MAP_WRITE, shadow, busy: 0, opening: false, is_device_memory })
    }

    fn new_region(&self, call: &Call, objects: &Objects, rest: &mut Call) -> Option<Region> {
        let id = Id(call.result);
        let Some(mapping) = objects.state.mapping(id) else { return self.new_storage_region(call, objects) };
        let mem = objects.state.mem(mapping.mem)?;
        let rect = objects.state.host_rect(call);
        if rect.is_none() {
            rest.facts_mut().unreplayable = "the layout of the mapped image is unknown".into();
        }
        let base = if self.api == Api::clEnqueueSVMMap { self.word(Param::pointer) } else { self.returned };
        let side = Side {
            rows: HostRows { base, rect: rect.unwrap_or(Rect::linear(0, 0)) },
            object: mapping.mem,
            offset: mapping.offset,
        };
        // What a kernel wrote must not be stored back, or the recording's results would hide the
        // replay's. Where no kernel has written, all is stored: a store may equal what was there by chance.
        let keeps_results =
            mapping.flags & CL_MAP_WRITE_INVALIDATE_REGION == 0 && objects.device_written.contains(&mem.root);
        let shadow = if keeps_results { Shadow::wanted() } else { Shadow::Unknown };
        // Shared memory has a region of its own, for which a map is only a wait.
        let flags = if mem.is_shared() { 0 } else { mapping.flags };
        Some(Region { id, root: mem.root, side, flags, shadow, busy: 0, opening: true, is_device_memory: false })
    }
}

/// The offsets within `rows` that unfinished reads are to fill.
fn filled_by_reads(pending: &[Pending], rows: HostRows) -> Vec<Range<u64>> {
    let mut filled = Vec::new();
    if !rows.rect.is_contiguous() {
        return filled;
    }
    for work in pending.iter().flat_map(|pending| &pending.work) {
        if let Work::Read { side, .. } = work
            && side.rows.overlaps(&rows)
        {
            for row in side.rows.ranges() {
                filled.push(row.start.saturating_sub(rows.base)..row.end.saturating_sub(rows.base));
            }
        }
    }
    filled
}

fn is_device_usm_on_cpu(call: &Call, objects: &Objects) -> bool {
    call.api() == Api::clDeviceMemAllocINTEL && objects.is_cpu(call.id(Param::device))
}
