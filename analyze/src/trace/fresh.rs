//! Fresh memory: buffers, images and allocations that are created without contents.

use cltrace_proto::file::Trace;
use cltrace_proto::state::{Access, State};
use cltrace_proto::{Call, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::walk;
use crate::Result;

/// The fresh memory that a call creates.
pub fn created_by(call: &Call) -> Option<Id> {
    let id = Id(call.result);
    let is_memory = id.is(Kind::Mem) || id.is(Kind::Allocation);
    if is_memory && call.get(Param::host).is_null() { Some(id) } else { None }
}

/// Whether the access is sure to write every byte of its memory, which is then fresh no more.
pub fn is_filled_by(state: &State, access: &Access) -> bool {
    access.writes && access.exact && state.mem(access.root).is_some_and(|root| access.range == (0..root.size))
}

pub fn is_in(trace: &Trace) -> bool {
    trace.calls().any(|call| created_by(&call).is_some())
}

/// The fresh memory whose first use does not fill it, with its size.
pub fn used_before_filled(trace: &Trace) -> Result<FxHashMap<Id, u64>> {
    let mut unused = FxHashSet::default();
    let mut used = FxHashMap::default();
    walk(trace, u64::MAX, |state, call| {
        for access in state.accesses(call) {
            if !unused.remove(&access.root) || is_filled_by(state, &access) {
                continue;
            }
            if let Some(mem) = state.mem(access.root)
                && mem.noun() != "pipe"
            {
                used.insert(access.root, mem.size);
            }
        }
        unused.extend(created_by(call));
        Ok(())
    })?;
    Ok(used)
}

/// For each object: whether it is a buffer or image that no command before this call may have written.
pub fn are_unwritten(trace: &Trace, objects: &[Id], number: u64) -> Result<Vec<bool>> {
    let mut unwritten = FxHashSet::default();
    let state = walk(trace, number - 1, |state, call| {
        for access in state.accesses(call).iter().filter(|access| access.writes) {
            unwritten.remove(&access.root);
        }
        unwritten.extend(created_by(call).filter(|id| id.is(Kind::Mem)));
        Ok(())
    })?;
    Ok(objects.iter().map(|&object| state.mem(object).is_some_and(|mem| unwritten.contains(&mem.root))).collect())
}
