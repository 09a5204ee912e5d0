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

use super::pending::Work;
use super::shadow::Shadow;
use super::transfers::Side;
use super::{Memory, Plan};
use crate::layer::objects::Objects;
use crate::layer::record::Passage;
use crate::layer::{Layer, lock};

pub struct Region {
    /// A mapping, an allocation or a memory object.
    id: Id,
    root: Id,
    pub side: Side,
    /// A mapping's flags; the other regions are read and written.
    flags: u64,
    shadow: Shadow,
    busy: u32,
    /// A mapping that is not yet known to be there.
    opening: bool,
    /// Device USM. Only the host's stores into it are followed: its results are those that commands read.
    is_device_memory: bool,
}

fn without(spans: Vec<u64>, hole: &Range<u64>) -> Vec<u64> {
    let sides = |span: Range<u64>| [span.start..span.end.min(hole.start), span.start.max(hole.end)..span.end];
    let kept = cltrace_proto::payload::ranges(&spans).flat_map(sides).filter(|side| !side.is_empty());
    kept.flat_map(|side| [side.start, side.end - side.start]).collect()
}

impl Region {
    pub fn takes_stores(&self) -> bool {
        self.flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0
    }

    fn look(&mut self) {
        if self.takes_stores() && self.side.rows.is_readable() {
            // SAFETY: the range is mapped and readable.
            self.shadow.update(&unsafe { self.side.rows.packed() });
        }
    }

    /// What the host has stored since the last look. At an unmap there is no next look, and
    /// `filled` are the bytes that unfinished reads are to fill, which are not the host's to store.
    fn stores(&mut self, layer: &Layer, zeros_are_stores: bool, filled: Option<&[Range<u64>]>) -> Option<Data> {
        if !self.takes_stores() || !self.side.rows.is_readable() {
            return None;
        }
        // SAFETY: the range is mapped and readable.
        let now = unsafe { self.side.rows.packed() };
        let changes = self.shadow.changes(&now, zeros_are_stores, filled.is_none());
        let spans = filled.unwrap_or_default().iter().fold(changes, without);
        let pieces = cltrace_proto::payload::ranges(&spans).map(|range| &now[range.start as usize..range.end as usize]);
        let data = (!spans.is_empty()).then(|| Data::new(DataKind::Store, self.id, 0, layer.payload(pieces, false)))?;
        Some(if data.payload().size == now.len() as u64 { data } else { Data { spans, ..data } })
    }
}

impl Memory {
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
        self.regions
            .iter()
            .rfind(holds)
            .map(|region| Pointer { object: region.id, offset: rows.base - region.side.rows.base })
    }

    /// The map's command is over. Returns what the program can read there.
    pub(super) fn open_mapping(&mut self, id: Id, succeeded: bool) -> Option<Side> {
        let region = self.region_mut(id).filter(|_| succeeded)?;
        region.opening = false;
        if !matches!(region.shadow, Shadow::Unknown) {
            region.look();
        }
        (region.flags & CL_MAP_READ != 0).then_some(region.side)
    }

    /// A command that may have written the region is over. Returns what the program can read there.
    pub(super) fn leave_region(&mut self, id: Id) -> Option<Side> {
        let region = self.region_mut(id)?;
        region.busy = region.busy.saturating_sub(1);
        (region.busy == 0).then(|| region.look())?;
        (id.is(Kind::Allocation) && !region.is_device_memory).then_some(region.side)
    }
}

impl Passage<'_> {
    pub(super) fn plan_regions(&self, call: &mut Call, plan: &mut Plan) {
        let is_free = self.api.frees_allocations();
        if !self.api.is_command() && !is_free && self.api != Api::clReleaseMemObject {
            return;
        }
        let mut memory = lock(&self.layer.memory);
        let mut objects = lock(&self.layer.objects);
        if is_free || self.api == Api::clReleaseMemObject {
            let is_last =
                |id: &Id| objects.state.mem(*id).and(objects.state.object(*id)).is_some_and(|o| o.references == 1);
            plan.released = call.uses().filter(is_last).collect();
            // The program may free the storage from a destructor callback, inside this very call.
            memory.regions.retain(|region| !plan.released.contains(&region.id));
            plan.released.iter().for_each(|&id| objects.forget(id));
        } else if matches!(self.api, Api::clEnqueueUnmapMemObject | Api::clEnqueueSVMUnmap) {
            self.plan_unmap(call, &mut memory, &mut objects);
        } else {
            self.plan_command(call, plan, &mut memory, &mut objects);
        }
        self.layer.hints.update(&memory);
    }

    fn plan_command(&self, call: &mut Call, plan: &mut Plan, memory: &mut Memory, objects: &mut Objects) {
        let accesses = objects.state.accesses(call);
        for access in accesses.iter().filter(|access| access.writes) {
            let is_copy = !call.get(Param::source).object().is_null()
                || call.get(Param::source).pointer().is_some_and(|p| !p.object.is_null());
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
            // A second map does not make the stores into the first one due.
            if !is_used || is_mapped || (region.id.is(Kind::Mapping) && !call.get(Param::flags).is_null()) {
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
    fn plan_unmap(&self, call: &mut Call, memory: &mut Memory, objects: &mut Objects) {
        let address = self.word(Param::mapping);
        let mem = call.id(Param::mem);
        let is_it = |region: &Region| {
            let of_object =
                if mem.is_null() { region.side.object.is(Kind::Allocation) } else { region.side.object == mem };
            region.id.is(Kind::Mapping) && region.side.rows.base == address && of_object
        };
        let Some(index) = memory.regions.iter().rposition(is_it) else {
            return call.set(
                Param::mapping,
                if address == 0 { Value::NULL } else { Value::of_pointers([Pointer::default()]) },
            );
        };
        // It stays until the driver has accepted the call, but the memory may be gone from then on.
        let region = &mut memory.regions[index];
        call.set(Param::mapping, Value::of_pointers([Pointer { object: region.id, offset: 0 }]));
        let is_gated = region.opening && !objects.unset_user_events.is_empty();
        let own = region.side.rows;
        let reads = memory.pending.iter().flat_map(|pending| &pending.work).filter_map(|work| match work {
            Work::Read { side, .. } if own.rect.is_contiguous() && side.rows.overlaps(&own) => Some(side.rows),
            _ => None,
        });
        let within = |address: u64| address.saturating_sub(own.base);
        let filled: Vec<_> = reads.flat_map(HostRows::ranges).map(|row| within(row.start)..within(row.end)).collect();
        if region.opening {
            region.shadow = Shadow::Unknown;
        }
        if region.busy == 0 && !is_gated {
            let stores = region.stores(self.layer, !objects.host_defined.contains(&region.root), Some(&filled));
            let size = objects.state.mem(region.root).map(|root| root.size);
            if stores.as_ref().is_some_and(|data| Some(data.payload().size) == size) {
                objects.host_defined.insert(region.root);
            }
            call.data.extend(stores);
        }
        (region.opening, region.shadow) = (true, Shadow::Unknown);
        let id = region.id;
        let root = region.root;
        let rows = region.side.rows;
        for pending in &mut memory.pending {
            pending.work.retain(|work| !matches!(work, Work::Map(mapping) if *mapping == id));
        }
        memory.give_way_to(&rows);
        // The stores went through the mapping, so they are no news to the storage behind it.
        memory.regions.iter_mut().filter(|region| region.id == root && root.is(Kind::Mem)).for_each(Region::look);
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
        plan.released.iter().for_each(|&id| objects.forget(id));
        match unmapped {
            Some(id) if call.succeeded() => memory.regions.retain(|region| region.id != id),
            Some(id) => memory.region_mut(id).into_iter().for_each(|region| region.opening = false),
            None => {}
        }
        if id.is(Kind::Allocation) {
            objects.allocations.insert(self.returned, (id, call.int(Param::size)));
        }
        if id.is(Kind::Mem) && call.int(Param::flags) & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0 {
            objects.host_defined.insert(id);
        }
        if let Some(mut region) = self.new_region(call, &objects, rest) {
            if id.is(Kind::Mem) {
                region.look();
            }
            work.extend(region.opening.then_some(Work::Map(id)));
            memory.regions.push(region);
        }
        self.layer.hints.update(&memory);
    }

    fn new_region(&self, call: &Call, objects: &Objects, rest: &mut Call) -> Option<Region> {
        let id = Id(call.result);
        let Some(mapping) = objects.state.mapping(id) else {
            let mem = objects.state.mem(id)?;
            let watches_storage =
                call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0 && !self.layer.settings.trust_host_memory;
            let is_device_memory = is_device_usm_on_cpu(call, objects) && !self.layer.settings.trust_host_memory;
            let (side, shadow) = if mem.is_shared() || is_device_memory {
                (Side { rows: HostRows::linear(self.returned, mem.size), object: id, offset: 0 }, Shadow::Unknown)
            } else {
                (self.initial_contents(call).filter(|_| watches_storage)?, Shadow::wanted())
            };
            let flags = CL_MAP_WRITE;
            return Some(Region { id, root: id, side, flags, shadow, busy: 0, opening: false, is_device_memory });
        };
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

fn is_device_usm_on_cpu(call: &Call, objects: &Objects) -> bool {
    if call.api() != Api::clDeviceMemAllocINTEL {
        return false;
    }
    let device_type = objects.profiles.get(&call.id(Param::device)).and_then(|device| device.limit("CL_DEVICE_TYPE"));
    device_type.is_some_and(|bits| bits & CL_DEVICE_TYPE_CPU != 0)
}
