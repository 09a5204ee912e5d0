//! The values that a trace itself holds, for when there is no device to recompute them.

use cltrace_proto::Id;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::data::Kind;

use crate::Result;
use crate::source::Signatures;
use crate::trace::walk;

/// All of an object before a call and after it, where the host has written or read it whole with no change between.
pub fn around(trace: &Trace, object: Id, size: u64, number: u64) -> Result<[Option<Payload>; 2]> {
    let mut signatures = Signatures::default();
    // For each side: the first call that sees those contents, and the first that no longer does.
    let mut before = 0..u64::MAX;
    let mut after = 0..u64::MAX;
    // Each with the call after which the object held it. Only the latest up to the call, and the first from there on.
    let mut latest: Option<(u64, Payload)> = None;
    let mut next: Vec<(u64, Payload)> = Vec::new();
    walk(trace, u64::MAX, |state, call| {
        let root = state.mem(object).map(|mem| mem.root);
        let writes = call.number < after.end.saturating_add(1) && {
            let inputs =
                state.kernel_of(call).filter(|_| call.api().is_launch()).map(|kernel| signatures.inputs(state, kernel));
            state.accesses(call).iter().any(|access| {
                let is_input = access.argument.zip(inputs.as_ref()).is_some_and(|(index, all)| all.contains(&index));
                Some(access.root) == root && access.writes && !is_input
            })
        };
        if writes && call.number < number {
            before.start = call.number;
        } else if writes {
            before.end = before.end.min(call.number);
        }
        if writes && call.number <= number {
            after.start = call.number;
        } else if writes {
            after.end = after.end.min(call.number);
        }
        for data in call.data.iter().filter(|data| Id(data.object) == object && data.spans.is_empty()) {
            let is_contents = matches!(data.kind(), Kind::Input | Kind::Output | Kind::Snapshot);
            if !is_contents || data.payload().size != size || !data.payload().is_kept() {
                continue;
            }
            let source = data.source(call);
            if source < number && latest.as_ref().is_none_or(|(known, _)| *known <= source) {
                latest = Some((source, data.payload().clone()));
            } else if source >= number && next.len() < 2 {
                next.push((source, data.payload().clone()));
            }
        }
        Ok(())
    })?;
    Ok([before, after].map(|calls| {
        latest.iter().chain(&next).find(|(source, _)| calls.contains(source)).map(|(_, payload)| payload.clone())
    }))
}
