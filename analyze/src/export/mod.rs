//! Traces in forms for people without cltrace.

pub mod c;
mod names;
pub mod npy;
pub mod oclgrind;
pub mod perfetto;
pub mod sources;
mod types;

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;

use crate::Result;
use crate::source::Signatures;

/// Shows each call with the state before it, in which kernels have their parameters.
fn walk(trace: &Trace, mut each: impl FnMut(&State, &Call) -> Result<()>) -> Result<()> {
    let (mut state, mut signatures) = (State::default(), Signatures::default());
    for mut call in trace.calls() {
        signatures.complete(&state, &mut call);
        each(&state, &call)?;
        state.apply(&call);
    }
    Ok(())
}
