//! Runs with probes, which look inside a replay without an edited copy of its trace.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::data::Kind;
use cltrace_proto::schema::{Contents, Payload, Settings};
use cltrace_proto::{Id, api};

use super::outcome::Outcome;
use crate::show;

/// What one look saw of one object.
pub struct Seen {
    pub call: u64,
    pub is_after: bool,
    pub object: Id,
    pub payload: Payload,
}

/// A run that keeps no data but what its probes see. New memory starts as zeros, so that two runs agree.
pub fn quiet() -> Settings {
    Settings { contents: Contents::None.into(), fill: Some(0), ..Settings::default() }
}

/// The snapshots of a trace that was captured with them are not kept, and so are not among these.
pub fn seen_by(replay: &Trace) -> impl Iterator<Item = Seen> {
    replay.calls().flat_map(|call| {
        let kept = call.data.into_iter().filter(|data| data.kind() == Kind::Snapshot && data.payload().is_kept());
        kept.map(move |data| Seen {
            call: call.origin,
            is_after: data.argument == 1,
            object: Id(data.object),
            payload: data.payload.unwrap_or_default(),
        })
    })
}

/// Why the values of a replay up to a call may not be the program's.
pub fn what_went_wrong(trace: &Trace, replay: &Trace, last_call: u64) -> Option<String> {
    let label = replay.device().map(|device| device.label()).unwrap_or_default();
    let name = |number: u64| trace.calls_from(number).next().map_or("", |call| call.api().name());
    let outcome = Outcome::of(trace, replay);
    match outcome {
        Outcome::Passed => None,
        Outcome::Refused(call) | Outcome::Skipped(call) if call > last_call => None,
        Outcome::Refused(call) => {
            let refused = replay.calls().find(|twin| twin.origin == call && twin.failed());
            let what = match refused {
                Some(added) if added.facts().added => "its kernel does not build or run with cltrace's notes".into(),
                Some(refused) => api::status_name(refused.status.unwrap_or_default()),
                None => "its command fails".into(),
            };
            Some(format!("call {call}, {}, goes wrong on {label}: {what}", name(call)))
        }
        Outcome::Skipped(call) => Some(format!("call {call}, {}, cannot be replayed", name(call))),
        Outcome::Crashed | Outcome::Hung | Outcome::Stopped => {
            let call = replay.calls_from(replay.call_count().max(1)).last().map_or(0, |call| call.origin);
            let ending = replay.ending().map(show::ending).unwrap_or_default();
            if call > last_call { None } else { Some(format!("at call {call}, the replay on {label} {ending}")) }
        }
    }
}
