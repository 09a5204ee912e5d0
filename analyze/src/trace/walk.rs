//! The walk over a trace's calls, each with the state of the objects before it.

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;

use crate::Result;
use crate::source::Signatures;

/// Calls `each` with every call up to `last` and the state before it, with kernels' parameters known.
pub fn walk(trace: &Trace, last: u64, mut each: impl FnMut(&State, &Call) -> Result<()>) -> Result<State> {
    let mut state = State::default();
    let mut signatures = Signatures::default();
    for mut call in trace.calls().take_while(|call| call.number <= last) {
        signatures.complete(&state, &mut call);
        each(&state, &call)?;
        state.apply(&call);
    }
    Ok(state)
}
