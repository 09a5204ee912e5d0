//! The step that cuts the ends off buffers and allocations.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Data, Id, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::edit::Editor;
use super::graph::walk;
use super::search::{Effect, Search, doublings};
use crate::Result;

/// Sizes are multiples of this, which holds whole elements of any type.
const GRANULE: u64 = 256;
const WORTH_SHRINKING: u64 = 1024;
const MAX_BUFFERS: usize = 12;
const MAX_GUARD_BYTES: u64 = 16 << 20;

/// `part` is the part of its buffers that the launch is likely to use. Returns their sizes before.
pub fn shrink(search: &mut Search, part: &Range<f64>) -> Result<FxHashMap<Id, u64>> {
    let buffers = shrinkable(&search.trace())?;
    // Only a run with guard bands shows that no access went to the bytes that are gone.
    for &(id, size) in buffers.iter().take(if search.judge.witness.is_some() { MAX_BUFFERS } else { 0 }) {
        search.guard_bytes = search.guard_bytes.max(size.min(MAX_GUARD_BYTES).next_multiple_of(4096) as u32);
        let attempt = |search: &mut Search, size: u64| {
            search.attempt("shrinking a buffer", Effect::Bounds, |trace| resize(trace, id, size))
        };
        let likely = ((size as f64 * part.end).ceil() as u64).max(1).next_multiple_of(GRANULE);
        if likely < size && attempt(search, likely)? {
            continue;
        }
        // A buffer of which half cannot go is the common case, and one run tells.
        if let Some((&half, smaller)) = doublings(GRANULE, size).split_last()
            && attempt(search, half)?
        {
            search.least(smaller, attempt)?;
        }
    }
    Ok(buffers.into_iter().collect())
}

/// Those that only launches and plain transfers use, the largest first.
fn shrinkable(trace: &Trace) -> Result<Vec<(Id, u64)>> {
    let (mut sizes, mut fixed) = (FxHashMap::default(), FxHashSet::default());
    walk(trace, u64::MAX, |state, call| {
        let roots = || call.uses().filter_map(|id| Some(state.mem(id)?.root));
        // Sub-buffers, mappings, rectangles and stores without a call all have places of their own.
        if call.result != 0 || !call.get("region").is_null() || call.api().name().starts_with("clCommand") {
            fixed.extend(roots());
        }
        fixed.extend(call.data.iter().filter(|data| !data.spans.is_empty()).map(|data| Id(data.object)));
        for access in state.accesses(call) {
            let mem = state.mem(access.root).filter(|mem| mem.image.is_none() && mem.noun() != "pipe");
            sizes.extend(mem.map(|mem| (access.root, mem.size)));
        }
        Ok(())
    })?;
    let mut sizes: Vec<_> =
        sizes.into_iter().filter(|(id, size)| *size > WORTH_SHRINKING && !fixed.contains(id)).collect();
    sizes.sort_by_key(|&(id, size)| (std::cmp::Reverse(size), id));
    Ok(sizes)
}

/// How many bytes of the call's transfer or creation are left, where that is fewer than before.
fn cut_size(state: &State, call: &Call, id: Id, size: u64) -> Option<u64> {
    let starts = state.accesses(call).into_iter().filter(|access| access.root == id && access.exact);
    let start = starts.map(|access| access.range.start).max().or((call.result == id.0).then_some(0))?;
    Some(size.saturating_sub(start)).filter(|&left| left < call.int("size"))
}

fn resize(trace: &Trace, id: Id, size: u64) -> Result<Trace> {
    let (mut editor, mut contents, mut state) = (Editor::new(trace)?, trace.contents(), State::default());
    for mut call in trace.calls() {
        let left = cut_size(&state, &call, id, size);
        state.apply(&call);
        match left {
            Some(0) => {
                editor.skip(&call)?;
                continue;
            }
            Some(left) => call.set("size", Value::of_number(left)),
            None => {}
        }
        let mut own = Vec::new();
        let is_cut = |data: &mut Data| data.object == id.0 && data.offset.saturating_add(data.payload().size) > size;
        for data in call.data.extract_if(.., is_cut).collect::<Vec<_>>() {
            let size = size.saturating_sub(data.offset);
            let payload = match data.is_result() {
                true => Payload { size, ..Payload::default() },
                false => editor.make(size, |offset, chunk| {
                    chunk.copy_from_slice(&contents.read_range(data.payload(), offset..offset + chunk.len() as u64)?);
                    Ok(())
                })?,
            };
            own.push(Data { payload: Some(payload), ..data });
        }
        editor.keep_with(call, own)?;
    }
    editor.finish()
}
