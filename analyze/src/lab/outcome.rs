//! Whether a replay did what its trace asks for.

use cltrace_proto::file::Trace;

use crate::trace::ending::{is_refused, ran_to_end};

/// Whether the replay ran to its end, and was refused no call that succeeds in the trace.
pub fn passes(trace: &Trace, replay: &Trace) -> bool {
    let mut calls = trace.calls();
    let mut is_new = |origin: u64| calls.find(|call| call.number >= origin).is_none_or(|call| !is_refused(&call));
    let is_wrong = |twin: &cltrace_proto::Call| is_refused(twin) || twin.facts().execution_status < 0;
    ran_to_end(replay) && !replay.calls().any(|twin| is_wrong(&twin) && is_new(twin.origin))
}
