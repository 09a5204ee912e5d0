//! Tells whether kernels use the end of an image or an allocation, round which no guard band can be put.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Contents;
use cltrace_proto::{Data, Id, Param};

use super::judge::Judge;
use crate::lab::PATTERN;
use crate::lab::outcome::passes;
use crate::trace::edit::{self, Editor};
use crate::trace::results::with_results;
use crate::trace::slice;
use crate::trace::walk;
use crate::{Result, diff};

/// With a pattern from byte `size` on, the witness must leave that alone and give the same results.
pub fn is_unused(judge: &Judge, witness: usize, trace: &Trace, id: Id, size: u64) -> Result<bool> {
    let Some(plain) = reading_all_at_end(trace)? else { return Ok(false) };
    let replay = judge.runner.run(&plain, witness, &judge.settings())?;
    if !passes(&plain, &replay) {
        return Ok(false);
    }
    let mark = |data: &Data, offset: u64, chunk: &mut [u8]| {
        let start = size.saturating_sub(data.offset.saturating_add(offset)).min(chunk.len() as u64);
        chunk[start as usize..].fill(PATTERN);
    };
    let marked = edit::change_data(&with_results(&plain, &replay)?, |_, _, data| data.object == id.0, mark)?;
    let replay = judge.runner.run(&marked, witness, &judge.settings_on(witness, Contents::Differences))?;
    Ok(diff::diff(&marked, &replay, &diff::Options::default())?.differences.is_empty())
}

/// The trace, and then a read of all that its launches may write. `None` where some cannot be read.
fn reading_all_at_end(trace: &Trace) -> Result<Option<Trace>> {
    let mut editor = Editor::new(trace)?;
    let mut written = std::collections::BTreeSet::new();
    walk(trace, u64::MAX, |state, call| {
        let writes = state.accesses(call).into_iter().filter(|access| access.writes && !access.exact);
        written.extend(writes.map(|access| (access.object, call.id(Param::queue))));
        let mut call = call.clone();
        slice::open_to_host(&mut call);
        editor.keep(call).map(drop)
    })?;
    for (object, queue) in written {
        let Some(read) = slice::transfer(editor.state(), object, queue.non_null(), None) else { return Ok(None) };
        editor.add(read)?;
    }
    editor.finish().map(Some)
}
