//! The step that cuts the ends off buffers, images and allocations.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Data, Id, Param, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::search::{Effect, Search, doublings};
use super::{images, tail};
use crate::trace::edit::Editor;
use crate::trace::walk;
use crate::{Error, Result};

/// Sizes are multiples of this, which holds whole elements of any type.
const GRANULE: u64 = 256;
const WORTH_SHRINKING: u64 = 1024;
const MAX_BUFFERS: usize = 12;
const MAX_GUARD_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
struct Shrinkable {
    id: Id,
    size: u64,
    /// Its new size is a multiple of this.
    granule: u64,
    has_guard_bands: bool,
}

/// `part` is the part of its buffers that the launch is likely to use. Returns their sizes before.
pub fn shrink(search: &mut Search, part: &Range<f64>) -> Result<FxHashMap<Id, u64>> {
    let all = shrinkable(&search.trace())?;
    let judge = search.judge.clone();
    let sizes = all.iter().map(|memory| (memory.id, memory.size)).collect();
    // Only a run on a good device shows that no access went to the bytes that are gone.
    let Some(witness) = judge.witness else { return Ok(sizes) };
    for Shrinkable { id, size, granule, has_guard_bands } in all.into_iter().take(MAX_BUFFERS) {
        search.guard_bytes = search.guard_bytes.max(size.min(MAX_GUARD_BYTES).next_multiple_of(4096) as u32);
        let attempt = |search: &mut Search, size: u64| {
            search.attempt("shrinking a buffer", Effect::Bounds, |trace| {
                let may_go = has_guard_bands || tail::is_unused(&judge, witness, trace, id, size)?;
                if may_go { resize(trace, id, size) } else { Err(Error::Cannot("a kernel uses its end".into())) }
            })
        };
        let likely = ((size as f64 * part.end).ceil() as u64).max(1).next_multiple_of(granule);
        if likely < size && attempt(search, likely)? {
            continue;
        }
        // A buffer of which half cannot go is the common case, and one run tells.
        if let Some((&half, smaller)) = doublings(granule, size).split_last()
            && attempt(search, half)?
        {
            search.least(smaller, attempt)?;
        }
    }
    Ok(sizes)
}

/// Those that only launches and plain transfers use, the largest first.
fn shrinkable(trace: &Trace) -> Result<Vec<Shrinkable>> {
    let mut used = FxHashMap::default();
    let mut fixed = FxHashSet::default();
    walk(trace, u64::MAX, |state, call| {
        // Sub-buffers, mappings, rectangles and stores without a call all have places of their own.
        let is_rectangle = !call.get(Param::region).is_null() && !images::moves_whole(state, call);
        if call.result != 0 || is_rectangle || call.api().records_command() {
            fixed.extend(call.uses().filter_map(|id| Some(state.mem(id)?.root)));
        }
        fixed.extend(call.data.iter().filter(|data| !data.spans.is_empty()).map(|data| Id(data.object)));
        let memory = |id: Id| {
            let mem = state.mem(id).filter(|mem| mem.noun() != "pipe" && mem.size > WORTH_SHRINKING)?;
            let granule = mem.image.as_ref().map_or(Some(GRANULE), images::granule)?;
            Some((id, Shrinkable { id, size: mem.size, granule, has_guard_bands: mem.noun() == "buffer" }))
        };
        used.extend(state.accesses(call).iter().filter_map(|access| memory(access.root)));
        Ok(())
    })?;
    let mut all: Vec<_> = used.into_values().filter(|memory| !fixed.contains(&memory.id)).collect();
    all.sort_by_key(|memory| (std::cmp::Reverse(memory.size), memory.id));
    Ok(all)
}

/// How many bytes of the call's transfer or creation are left, where that is fewer than before.
fn cut_size(state: &State, call: &Call, id: Id, size: u64) -> Option<u64> {
    let starts = state.accesses(call).into_iter().filter(|access| access.root == id && access.exact);
    let start = match starts.map(|access| access.range.start).max() {
        Some(start) => start,
        None if call.result == id.0 => 0,
        None => return None,
    };
    let left = size.saturating_sub(start);
    if left < call.int(Param::size) { Some(left) } else { None }
}

fn resize(trace: &Trace, id: Id, size: u64) -> Result<Trace> {
    let mut editor = Editor::new(trace)?;
    let mut contents = trace.contents();
    walk(trace, u64::MAX, |state, whole| {
        let mut call = whole.clone();
        images::shorten(state, &mut call, id, size);
        match cut_size(state, whole, id, size) {
            Some(0) => return editor.skip(&call),
            Some(left) => call.set(Param::size, Value::of_number(left)),
            None => {}
        }
        let is_cut = |data: &mut Data| data.object == id.0 && data.offset.saturating_add(data.payload().size) > size;
        let mut own = Vec::new();
        for data in call.data.extract_if(.., is_cut).collect::<Vec<_>>() {
            let size = size.saturating_sub(data.offset);
            let payload = if data.is_result() {
                Payload { size, ..Payload::default() }
            } else {
                editor.make(size, |offset, chunk| {
                    chunk.copy_from_slice(&contents.read_range(data.payload(), offset..offset + chunk.len() as u64)?);
                    Ok(())
                })?
            };
            own.push(Data { payload: Some(payload), ..data });
        }
        editor.keep_with(call, own)?;
        Ok(())
    })?;
    editor.finish()
}
