//! The steps that put zeros in place of data, and of memory that nothing wrote.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::payload::{self, CHUNK_BYTES};
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Data, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::search::{Effect, Search};
use crate::Result;
use crate::lab::cut::start_from_host;
use crate::trace::edit::{self, Editor};
use crate::trace::slice;
use crate::trace::walk;

const MAX_INPUTS: usize = 12;
const MAX_CLEARED_BYTES: u64 = 1 << 30;

/// The least that is kept of an input that cannot go whole.
const WINDOW: u64 = 4096;

/// Starts fresh memory as zeros. Then every byte of a result is defined, and smaller launches leave it so.
pub fn clear_fresh_memory(search: &mut Search, kind: Kind) -> Result<()> {
    let mut fresh = crate::trace::fresh::used_before_filled(&search.trace())?;
    fresh.retain(|id, size| id.is(kind) && *size <= MAX_CLEARED_BYTES);
    if !fresh.is_empty() {
        search.attempt("clearing fresh memory", Effect::Results, |trace| cleared(trace, fresh))?;
    }
    Ok(())
}

fn cleared(trace: &Trace, mut fresh: FxHashMap<Id, u64>) -> Result<Trace> {
    let mut editor = Editor::new(trace)?;
    walk(trace, u64::MAX, |state, call| {
        // An allocation cannot be made with contents, so it is written just before its first use.
        let mut used: Vec<Id> = state.accesses(call).iter().map(|access| access.root).collect();
        if call.api().is_command() {
            used.extend(call.get(Param::pointer).pointer().map(|pointer| pointer.object));
        }
        for id in used.into_iter().filter(|id| id.is(Kind::Allocation)) {
            let Some(size) = fresh.remove(&id) else { continue };
            let zeros = editor.make(size, |_, _| Ok(()))?;
            if let Some(write) = slice::transfer(editor.state(), id, call.id(Param::queue).non_null(), Some(zeros)) {
                editor.add(write)?;
            }
        }
        let id = Id(call.result);
        let mut call = call.clone();
        let mut own = Vec::new();
        if id.is(Kind::Mem)
            && let Some(&size) = fresh.get(&id)
        {
            start_from_host(&mut call);
            own.push(Data::new(DataKind::Input, id, 0, editor.make(size, |_, _| Ok(()))?));
        }
        editor.keep_with(call, own).map(drop)
    })?;
    editor.finish()
}

pub fn is_all_zeros(payload: &Payload) -> bool {
    static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
    let zeros = |length: u64| payload::hash(&ZEROS[..length.min(CHUNK_BYTES as u64) as usize]) as u64;
    let whole = zeros(u64::MAX);
    let last = zeros(payload.size.saturating_sub(1) % CHUNK_BYTES as u64 + 1);
    payload.hashes.split_last().is_none_or(|(&end, rest)| end == last && rest.iter().all(|&hash| hash == whole))
}

/// `part` is the part that the launch is likely to use of buffers that had those `sizes`.
pub fn zero(search: &mut Search, part: &Range<f64>, sizes: &FxHashMap<Id, u64>) -> Result<()> {
    let mut inputs = Vec::new();
    for call in search.trace().calls() {
        let given = call.data.iter().enumerate().filter(|(_, data)| !data.is_result() && !is_all_zeros(data.payload()));
        inputs.extend(given.map(|(index, data)| (data.payload().size, call.number, index, Id(data.object))));
    }
    let all = |trace: &Trace| edit::refill(trace, |_, _, _| true, |_, chunk| chunk.fill(0));
    if inputs.len() > 1 && search.attempt("zeroing all data", Effect::Behaviour, all)? {
        return Ok(());
    }
    inputs.sort_unstable_by(|a, b| b.cmp(a));
    for (size, number, index, object) in inputs.into_iter().take(MAX_INPUTS) {
        let keep = |search: &mut Search, kept: Range<u64>| {
            let outside = |offset: u64, chunk: &mut [u8]| {
                let inside = |place: u64| place.saturating_sub(offset).min(chunk.len() as u64) as usize;
                let start = inside(kept.start);
                let end = inside(kept.end);
                chunk[..start].fill(0);
                chunk[end..].fill(0);
            };
            let step = |trace: &Trace| edit::refill(trace, |call, at, _| (call, at) == (number, index), outside);
            search.attempt("zeroing data", Effect::Behaviour, step)
        };
        if keep(search, 0..0)? || size <= WINDOW || search.is_small() {
            continue;
        }
        let place = |fraction: f64| (fraction * *sizes.get(&object).unwrap_or(&size) as f64) as u64;
        let likely = place(part.start).min(size) / WINDOW * WINDOW..place(part.end).min(size).next_multiple_of(WINDOW);
        let is_likely = likely.end - likely.start < size && keep(search, likely.clone())?;
        search.narrow(if is_likely { likely } else { 0..size }, WINDOW, keep)?;
    }
    Ok(())
}
