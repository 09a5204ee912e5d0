//! The walk over a trace's calls, each with the state of the objects before it.

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;

use crate::source::Signatures;
use crate::{Error, Result};

/// Calls `each` with every call up to `last` and the state before it, with kernels' parameters known.
pub fn walk(trace: &Trace, last: u64, mut each: impl FnMut(&State, &Call) -> Result<()>) -> Result<State> {
    let mut state = State::default();
    let mut signatures = Signatures::default();
    let mut calls = trace.calls();
    let mut call = Call::default();
    while calls.read_into(&mut call) && call.number <= last {
        signatures.complete(&state, &mut call);
        each(&state, &call)?;
        state.apply(&call);
    }
    Ok(state)
}

/// A call that a user has named, and the state before it.
pub fn state_before(trace: &Trace, number: u64) -> Result<(State, Call)> {
    let Some(call) = trace.calls_from(number).next().filter(|call| call.number == number) else {
        return Err(Error::Cannot(format!("the trace has no call {number}: it has {}", trace.call_count())));
    };
    Ok((walk(trace, number - 1, |_, _| Ok(()))?, call))
}
