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
use cltrace_proto::state::Access;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

use super::pending::{Pending, Work};
use super::region::Region;
use super::shadow::Shadow;
use super::transfers::Side;
use super::{MemoryTracker, Plan};
use crate::layer::objects::Objects;
use crate::layer::record::InterceptedCall;
use crate::layer::{Layer, lock};

impl MemoryTracker {
    pub(super) fn mapping_at(&self, address: u64) -> Option<&Region> {
        let is_there = |region: &Region| region.id.is(Kind::Mapping) && region.side.rows.extent().contains(&address);
        self.regions.latest_at(address, is_there)
    }

    /// The region that holds all of `rows`, unless it is an image's, whose layout varies by driver.
    pub(super) fn linear_region_around(&self, rows: &HostRows) -> Option<Pointer> {
        let holds = |region: &Region| {
            let own = region.side.rows;
            let extent = region.side.rows.extent();
            let is_linear = own.rect.rows * own.rect.slices == 1;
            is_linear && !region.is_device_memory && extent.start <= rows.base && rows.extent().end <= extent.end
        };
        let region = self.regions.latest_at(rows.base, holds)?;
        Some(Pointer { object: region.id, offset: rows.base - region.side.rows.base })
    }

    /// The map's command is over. Returns what the program can read there.
    pub(super) fn open_mapping(&mut self, layer: &Layer, id: Id) -> Option<Data> {
        let region = self.regions.get_mut(id)?;
        region.opening = false;
        if !matches!(region.shadow, Shadow::Unknown) {
            region.update_shadow(layer);
        }
        if region.flags & CL_MAP_READ != 0 { region.output(layer) } else { None }
    }

    /// A command that may have written the region is over. Returns what the program can read there.
    pub(super) fn leave_region(&mut self, layer: &Layer, id: Id, succeeded: bool) -> Option<Data> {
        let region = self.regions.get_mut(id)?;
        region.busy = region.busy.saturating_sub(1);
        if region.busy > 0 {
            return None;
        }
        region.update_shadow(layer);
        if succeeded && id.is(Kind::Allocation) && !region.is_device_memory { region.output(layer) } else { None }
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
            for &id in &plan.released {
                memory.regions.remove(id);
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
        let mut accesses = accesses_of(call, objects);
        let source = call.get(Param::source);
        let is_copy = !source.object().is_null() || source.pointer().is_some_and(|pointer| !pointer.object.is_null());
        for access in accesses.iter().filter(|access| access.writes) {
            if is_copy || !access.exact {
                objects.device_written.insert(access.root);
            } else if objects.state.mem(access.root).is_some_and(|root| access.range == (0..root.size)) {
                objects.host_defined.insert(access.root);
            } else {
                objects.host_written.insert(access.root);
            }
        }
        accesses.sort_by_key(|access| access.root);
        for id in used_regions(call, &accesses, memory, objects) {
            let Some(region) = memory.regions.get_mut(id) else { continue };
            if !region.takes_stores() || region.opening {
                continue;
            }
            let root = region.root;
            let first = accesses.partition_point(|access| access.root < root);
            let touching = accesses[first..].iter().take_while(|access| access.root == root);
            let is_mapped =
                region.id.is(Kind::Mem) && objects.state.mem(region.id).is_some_and(|mem| !mem.mappings.is_empty());
            // A second map does not use the stores into the first one, so they are not recorded yet.
            let is_second_map = region.id.is(Kind::Mapping) && !call.get(Param::flags).is_null();
            if is_mapped || is_second_map {
                continue;
            }
            region.was_used = true;
            let size = region.size();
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
        let id = memory.regions.latest_at(address, is_unmapped).map(|region| region.id);
        let Some(region) = id.and_then(|id| memory.regions.get_mut(id)) else {
            let unknown = if address == 0 { Value::NULL } else { Value::of_pointers([Pointer::default()]) };
            call.set(Param::mapping, unknown);
            return;
        };
        // It stays until the driver has accepted the call, but the memory may be gone from then on.
        call.set(Param::mapping, Value::of_pointers([Pointer { object: region.id, offset: 0 }]));
        let may_wait_for_user_event = region.opening && !objects.unset_user_events.is_empty();
        let filled = filled_by_reads(&memory.pending, region.side.rows);
        if region.takes_stores() {
            objects.host_written.insert(region.root);
        }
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
            && let Some(storage) = memory.regions.get_mut(root)
        {
            storage.update_shadow(self.layer);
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
                memory.regions.remove(mapping);
            } else if let Some(region) = memory.regions.get_mut(mapping) {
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
                region.update_shadow(self.layer);
            }
            if region.opening {
                work.push(Work::Map(id));
            }
            memory.regions.insert(region);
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
        let mut region = Region::new(id, id, side, CL_MAP_WRITE, shadow);
        region.is_device_memory = is_device_memory;
        region.watch_if_large(objects.has_only_cpus(mem.context));
        Some(region)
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
        Some(Region::new(id, mem.root, side, flags, shadow))
    }
}

/// The host may store into an allocation while a kernel only reads it, so there it matters which pointers are const.
fn accesses_of(call: &Call, objects: &mut Objects) -> Vec<Access> {
    let mut accesses = objects.state.accesses(call);
    let Some(kernel) = objects.state.kernel_of(call) else { return accesses };
    let is_described_by_driver = !kernel.info.parameters.is_empty();
    let writes_allocation = |access: &Access| access.writes && access.root.is(Kind::Allocation);
    if is_described_by_driver || !accesses.iter().any(writes_allocation) {
        return accesses;
    }
    let is_const = objects.const_parameters.of(&objects.state, kernel);
    for access in &mut accesses {
        if writes_allocation(access) && access.argument.is_some_and(|index| is_const.get(index) == Some(&true)) {
            access.writes = false;
        }
    }
    accesses
}

/// The regions of the memory that a command touches or names.
fn used_regions(call: &Call, accesses: &[Access], memory: &MemoryTracker, objects: &Objects) -> Vec<Id> {
    let named = call.uses().filter_map(|id| objects.state.mem(id)).map(|mem| mem.root);
    let roots = accesses.iter().map(|access| access.root).chain(named);
    let mut used: Vec<Id> = roots.flat_map(|root| memory.regions.of_root(root)).collect();
    // A kernel can follow pointers that are stored in an allocation, whether or not it was told of them.
    let follows_pointers =
        accesses.iter().any(|access| !access.exact && access.root.is(Kind::Allocation) && access.argument.is_none());
    if follows_pointers {
        used.extend(memory.regions.ids().into_iter().filter(|id| id.is(Kind::Allocation)));
    }
    memory.regions.sort(&mut used);
    used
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
