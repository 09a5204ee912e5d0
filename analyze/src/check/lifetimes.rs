//! Rules on the lives of objects: used or released once they are gone, or never released.

use std::collections::BTreeMap;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param, text};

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

pub fn released(subject: &Subject) -> Option<Finding> {
    let call = subject.call;
    for id in call.uses() {
        let Some(object) = subject.state.object(id) else { continue };
        let Some(release) = object.released_by else { continue };
        if is_exempt(call, id) {
            continue;
        }
        let name = subject.state.describe(id);
        if call.api().reference_change() < 0 {
            // If another object keeps it alive, this takes that one's reference.
            let message = format!("{name} is released again; call {release} gave up its last reference");
            let hint = "release it once for its creation and once for each retain";
            return Some(Finding::new("use-after-release", message).hint(hint));
        }
        let message = format!("{} is given {name}, which call {release} released", call.api().name());
        let finding = Finding::new("use-after-release", message);
        if !object.is_alive() {
            return Some(finding.hint("release it after its last use, or retain it for this one"));
        }
        // Drivers differ on a handle that only other objects keep alive: PoCL takes such a context, and
        // Intel's runtime does not. So it is a fault only where the driver calls the handle invalid.
        if id.kind().is_some_and(|kind| subject.refusal == Some(kind.invalid_status())) {
            let holder = holder_of(subject.state, id);
            let detail = format!("{holder} keeps it alive, but this driver takes no handle after its last release");
            return Some(finding.detail(detail).hint("keep a reference to it until its last use"));
        }
    }
    None
}

/// Whether the call may name the object even after its release.
fn is_exempt(call: &Call, id: Id) -> bool {
    // A driver keeps an object until its callbacks have run.
    let is_for_callback = call.api() == Api::callback || (call.parent != 0 && id.is(Kind::Event));
    // A kernel argument that was only guessed to be a handle may be a number.
    let value = call.get(Param::value);
    let is_guess = value.object() == id && !value.bytes().is_empty() && call.succeeded();
    is_for_callback || is_guess
}

/// The name of the oldest object that keeps this one alive.
fn holder_of(state: &State, id: Id) -> String {
    let holders = state.objects().filter(|(_, object)| object.holds.contains(&id));
    match holders.min_by_key(|(holder, object)| (object.created_by, *holder)) {
        Some((holder, _)) => state.describe(holder),
        None => "another object".into(),
    }
}

/// A loader finds the driver through the handle. Given a destroyed object it crashes, and the call is never recorded.
pub fn crash_after_release(trace: &Trace, state: &State) -> Option<Finding> {
    let ending = trace.ending()?;
    let has_segfaulted = ending.how() == How::Signalled && ending.code == SIGSEGV;
    if !has_segfaulted || trace.is_replay() || !trace.summary().in_flight.is_empty() {
        return None;
    }
    let mut releases = Vec::new();
    for call in trace.calls_from(trace.call_count().saturating_sub(RECENT_CALLS) + 1) {
        let is_handle = |id: &Id| !id.is(Kind::Mapping) && !id.is(Kind::Allocation);
        let destroyed = call.uses().filter(is_handle).find(|&id| release_of(state, id) == Some(call.number));
        if let Some(id) = destroyed {
            releases.push((state.describe(id), call));
        }
    }
    let (object, call) = releases.pop()?;
    let message = format!(
        "the program crashes between calls, after it has destroyed {object}; it may be using or releasing it again"
    );
    let hint =
        "release each object once, and set its handle to NULL; a debugger shows whether the crash is in libOpenCL";
    let mut finding = Finding::new("use-after-release", message)
        .detail("the loader follows each handle, so a call with a destroyed object crashes before it can be recorded")
        .hint(hint);
    if !releases.is_empty() {
        let others: Vec<_> =
            releases.iter().map(|(object, call)| format!("{object} at call {}", call.number)).collect();
        finding.details.push(format!("also destroyed: {}", others.join(", ")));
    }
    finding.confidence = Some("possible");
    Some(finding.at(&call, state))
}

/// What the program still holds at its end.
pub fn leaks(state: &State) -> Option<Finding> {
    let held = || state.objects().filter(|(_, object)| object.references > 0);
    let (call, first) = held().map(|(id, object)| (object.created_by, id)).min()?;
    let mut counts = BTreeMap::<&str, u64>::new();
    let mut bytes = 0u64;
    for (id, _) in held() {
        let mut noun = id.kind()?.name();
        if let Some(mem) = state.mem(id) {
            noun = mem.noun();
            if mem.root == id {
                bytes = bytes.saturating_add(mem.size);
            }
        }
        *counts.entry(noun).or_default() += 1;
    }
    let counts: Vec<_> = counts.into_iter().map(|(noun, count)| text::count(count, noun)).collect();
    let memory = if bytes == 0 { String::new() } else { format!(", with {} of memory", text::size(bytes)) };
    let message = format!("the program ends without releasing {}{memory}", counts.join(", "));
    Some(Finding::new("leak", message).detail(format!("the first is {}, from call {call}", state.describe(first))))
}
