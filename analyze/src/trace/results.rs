//! Gives a trace the statuses and results of one of its replays, as if it had been recorded there.

use cltrace_proto::api::Role;
use cltrace_proto::file::{Contents, Effort, Trace};
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::{self, Header, Payload};
use cltrace_proto::{Call, Data, Device, Id, Param, Value};
use rustc_hash::FxHashMap;

use super::edit::{self, Editor};
use super::ending::ran_to_end;
use crate::{Error, Result};

/// Far above the index of any recorded object.
const FRESH_INDEX: u64 = 1 << 40;

/// The calls and inputs of `trace`, under the same numbers, with the statuses, results and device of
/// `replay`. It ends where the replay does.
pub fn with_results(trace: &Trace, replay: &Trace) -> Result<Trace> {
    let profile = replay.device().ok_or_else(|| Error::Cannot("the replay names no device".into()))?;
    let used = trace.devices().iter().enumerate().filter(|(index, device)| *index == 0 || device.usage > 0);
    let devices = used.map(|(_, device)| Device { id: device.id, usage: device.usage, ..profile.clone() }).collect();
    let contents = match trace.header().contents() {
        schema::Contents::None => schema::Contents::None,
        _ => schema::Contents::All,
    };
    let header = Header { contents: contents.into(), ..trace.header().clone() };
    let mut editor = Editor::with(trace, header, devices, Effort::Quick)?;
    let mut sources = [replay.contents(), trace.contents()];
    let mut replayed = replay.calls().peekable();
    let mut origins = FxHashMap::default();
    for mut call in trace.calls() {
        if replayed.peek().is_none() && !ran_to_end(replay) {
            break;
        }
        let (recorded, inputs): (Vec<_>, _) = std::mem::take(&mut call.data).into_iter().partition(Data::is_result);
        call.data = inputs;
        let mut results = Vec::new();
        while let Some(twin) = replayed.next_if(|twin| twin.origin <= call.number) {
            if twin.watched {
                origins.insert(twin.number, twin.origin);
            }
            for data in twin.data.iter().filter(|data| data.is_result()) {
                let source = if data.call == 0 { twin.origin } else { origins.get(&data.call).copied().unwrap_or(0) };
                let is_it = |old: &&Data| (old.source(&call), old.object, old.kind) == (source, data.object, data.kind);
                let payload = merge(&mut editor, &mut sources, data.payload(), recorded.iter().find(is_it))?;
                let source = if source == call.number { 0 } else { source };
                results.push(Data { call: source, payload: Some(payload), ..data.clone() });
            }
            for number in &twin.completed {
                origins.remove(number);
            }
            if twin.origin == call.number && !twin.facts().added {
                take_outcome(&mut call, &twin);
            }
        }
        editor.keep_as_is(call, results)?;
    }
    editor.finish()
}

/// A replay's payload, with the chunks that it left to the recording.
fn merge(editor: &mut Editor, sources: &mut [Contents; 2], new: &Payload, old: Option<&Data>) -> Result<Payload> {
    let old = old.map(Data::payload).filter(|old| old.is_kept() && old.size == new.size);
    let old = match old {
        Some(old) if new.is_hashed() && !new.is_kept() => old,
        _ => return editor.copy(&mut sources[0], new),
    };
    let numbers: Vec<_> = new.chunks().zip(old.chunks()).collect();
    editor.make(new.size, |offset, chunk| match numbers[offset as usize / CHUNK_BYTES] {
        (0, number) => Ok(sources[1].read_chunk(number, chunk)?),
        (number, _) => Ok(sources[0].read_chunk(number, chunk)?),
    })
}

fn take_outcome(call: &mut Call, twin: &Call) {
    let facts = twin.facts();
    if facts.missing != 0 || !facts.unreplayable.is_empty() {
        return;
    }
    if call.api().is_build() {
        call.facts_mut().build_log = facts.build_log.clone();
    }
    if !facts.kernels.is_empty() {
        call.facts_mut().kernels = facts.kernels.clone();
    }
    if call.api().is_query() && twin.api() == call.api() {
        for (parameter, value) in twin.parameters().filter(|(parameter, _)| parameter.role.is_output()) {
            if !call.get(parameter.name).is_null() && value.objects().next().is_none() {
                call.set(parameter.name, value.clone());
            }
        }
    }
    if twin.succeeded() && !call.succeeded() {
        call.result = call.result.max(twin.result);
        succeed(call);
    }
    call.status = twin.status;
}

/// Makes a refused or unfinished call one that succeeded.
pub fn succeed(call: &mut Call) {
    call.status = Some(0);
    if let (Role::Handle(kind), 0) = (call.api().function().returns, call.result) {
        call.result = Id::new(kind, FRESH_INDEX + call.number).0;
    }
    if call.api().is_command() && call.id(Param::event).is_null() {
        call.set(Param::event, Value::NULL);
    }
}

/// The calls up to `last`, of which that one and those in flight are taken to have succeeded.
pub(crate) fn succeeding_until(trace: &Trace, last: u64) -> Result<Trace> {
    edit::rewrite(trace, |call| {
        if call.number > last {
            return None;
        }
        let mut call = call.clone();
        if call.number == last || call.in_flight() {
            succeed(&mut call);
        }
        Some(call)
    })
}

/// The trace with nothing to compare its reads with, for when no device can tell what they should give.
pub fn without_results(trace: &Trace) -> Result<Trace> {
    edit::rewrite(trace, |call| {
        Some(Call { data: call.data.iter().filter(|data| !data.is_result()).cloned().collect(), ..call.clone() })
    })
}
