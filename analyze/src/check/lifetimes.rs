//! Rules on the lives of objects: used or released once they are gone, or never released.

use std::collections::BTreeMap;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Kind, Param, text};

use super::subject::Subject;
use crate::Finding;

/// The same number on every system that has signals.
const SIGSEGV: i64 = 11;
/// A crash is put down to a release among this many last calls.
const RECENT_CALLS: u64 = 8;

/// The call that gave up the last reference to an object that is gone.
pub fn release_of(state: &State, id: Id) -> Option<u64> {
    state.object(id).filter(|object| !object.is_alive())?.released_by
}

pub fn released(s: &Subject) -> Option<Finding> {
    // A driver keeps an object until its callbacks have run, and a guessed handle may be a number.
    let is_guess =
        |id| s.call.id(Param::value) == id && !s.call.get(Param::value).bytes().is_empty() && s.call.succeeded();
    let counts =
        |id: &Id| !(s.call.parent != 0 && id.is(Kind::Event) || s.call.api() == Api::callback || is_guess(*id));
    // What another object keeps alive may still be used, but a release would take that one's reference.
    let release = |id| match s.call.api().reference_change() {
        -1 => s.state.object(id)?.released_by,
        _ => release_of(s.state, id),
    };
    let (id, release) = s.call.uses().filter(counts).find_map(|id| Some((id, release(id)?)))?;
    let object = s.state.describe(id);
    let function = s.call.api().name();
    let (message, hint) = match s.call.api().reference_change() {
        -1 => (
            format!("{object} is released again; call {release} gave up its last reference"),
            "release it once for its creation and once for each retain",
        ),
        _ => (
            format!("{function} is given {object}, which call {release} released"),
            "release it after its last use, or retain it for this one",
        ),
    };
    Some(Finding::new("use-after-release", message).hint(hint))
}

/// A loader finds the driver through the handle. Given a destroyed object it crashes, and the call is never recorded.
pub fn crash_after_release(trace: &Trace, state: &State) -> Option<Finding> {
    trace.ending().filter(|ending| ending.how() == How::Signalled && ending.code == SIGSEGV && !trace.is_replay())?;
    if !trace.summary().in_flight.is_empty() {
        return None;
    }
    let recent = trace.calls_from(trace.call_count().saturating_sub(RECENT_CALLS) + 1);
    let mut releases: Vec<_> = recent
        .filter_map(|call| {
            let id = call.uses().find(|&id| release_of(state, id) == Some(call.number))?;
            Some((state.describe(id), call))
        })
        .collect();
    let (object, call) = releases.pop()?;
    let message = format!(
        "the program crashes between calls, after it has destroyed {object}; it may be using or releasing it again"
    );
    let found = Finding::new("use-after-release", message)
        .detail("the loader follows each handle, so a call with a destroyed object crashes before it can be recorded")
        .hint(
            "release each object once, and set its handle to NULL; a debugger shows whether the crash is in libOpenCL",
        );
    let others: Vec<_> = releases.iter().map(|(object, call)| format!("{object} at call {}", call.number)).collect();
    let found = if others.is_empty() { found } else { found.detail(format!("also destroyed: {}", others.join(", "))) };
    Some(Finding { confidence: Some("possible"), ..found.at(&call, state) })
}

/// What the program still holds at its end.
pub fn leaks(state: &State) -> Option<Finding> {
    let mut counts = BTreeMap::<&str, u64>::new();
    let mut bytes = 0u64;
    let mut first = None::<(u64, Id)>;
    for (id, object) in state.objects().filter(|(_, object)| object.references > 0) {
        let mem = state.mem(id);
        *counts.entry(mem.map_or(id.kind()?.name(), |mem| mem.noun())).or_default() += 1;
        bytes = bytes.saturating_add(mem.filter(|mem| mem.root == id).map_or(0, |mem| mem.size));
        first = first.into_iter().chain([(object.created_by, id)]).min();
    }
    let (call, id) = first?;
    let counts = counts.into_iter().map(|(noun, n)| text::count(n, noun)).collect::<Vec<_>>();
    let memory = if bytes == 0 { String::new() } else { format!(", with {} of memory", text::size(bytes)) };
    let message = format!("the program ends without releasing {}{memory}", counts.join(", "));
    Some(Finding::new("leak", message).detail(format!("the first is {}, from call {call}", state.describe(id))))
}
