//! Rules on the pointers that the host has from a map or an allocation.

use cltrace_proto::cl::*;
use cltrace_proto::state::{Mapping, Mem};
use cltrace_proto::{Api, Param};

use super::access::MAX_MAPPINGS;
use super::subject::Subject;
use crate::Finding;

pub fn mapped_twice(subject: &Subject) -> Option<Finding> {
    let call = subject.call;
    let state = subject.state;
    let is_map = matches!(call.api(), Api::clEnqueueMapBuffer | Api::clEnqueueMapImage);
    if !is_map || call.int(Param::flags) & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) == 0 {
        return None;
    }
    // A map that waits for an event may start after an unmap that is yet to be enqueued.
    if !call.blocks() && call.int(Param::wait_count) != 0 && subject.refusal.is_none() {
        return None;
    }
    let id = call.id(Param::mem);
    let mem = state.mem(id)?;
    let root = state.mem(mem.root)?;
    for &open in mem.mappings.iter().chain(&root.mappings).take(MAX_MAPPINGS) {
        let Some(mapping) = state.mapping(open) else { continue };
        if mapping.is_writable() && overlaps(subject, mem, mapping) {
            let object = state.describe(id);
            let earlier = state.object(open)?.created_by;
            let message =
                format!("{object} is mapped for writing where call {earlier} still has it mapped for writing");
            let hint =
                "unmap it first, or use the first pointer: each mapping may be a copy, and one overwrites the other";
            return Some(Finding::new("mappings-overlap", message).hint(hint));
        }
    }
    None
}

/// Whether the call's new mapping of `mem` surely overlaps an open one.
fn overlaps(subject: &Subject, mem: &Mem, open: &Mapping) -> bool {
    let call = subject.call;
    let Some(mapped) = subject.state.mem(open.mem) else { return false };
    if let Some(image) = &mem.image {
        // Where in an image a mapping lies is not tracked, so one of the two must have all of it.
        let is_whole = open.size == mem.size || call.get(Param::region).triple() == image.desc.region();
        return open.mem == call.id(Param::mem) && is_whole && image.desc.mip_levels <= 1;
    }
    if mapped.image.is_some() || mapped.made_with == Api::clSVMAlloc {
        return false;
    }
    let start = mem.root_offset.saturating_add(call.int(Param::offset));
    let open_start = mapped.root_offset.saturating_add(open.offset);
    start < open_start.saturating_add(open.size) && open_start < start.saturating_add(call.int(Param::size))
}

pub fn not_a_mapping(subject: &Subject) -> Option<Finding> {
    let call = subject.call;
    if call.api() != Api::clEnqueueUnmapMemObject {
        return None;
    }
    let id = call.id(Param::mem);
    subject.state.mem(id)?;
    if call.get(Param::mapping).pointer().is_some_and(|pointer| !pointer.object.is_null()) {
        return None;
    }
    let message = format!("the pointer to unmap is no open mapping of {}", subject.state.describe(id));
    let hint = "unmap once for each map, with the very pointer that it returned and the same object";
    Some(Finding::new("pointer-invalid", message).hint(hint))
}

pub fn not_an_allocation(subject: &Subject) -> Option<Finding> {
    let pointer = subject.call.get(Param::pointer).pointer()?;
    if !pointer.object.is_null() && pointer.offset == 0 {
        return None;
    }
    let message = "the pointer to free is the start of no allocation: it has moved, or was freed before";
    let hint = "free each allocation once, with the very pointer that clSVMAlloc returned";
    Some(Finding::new("pointer-invalid", message).hint(hint))
}
