//! Traces in forms for people without cltrace.

mod array_names;
pub mod c;
mod launch;
mod local_arrays;
mod names;
pub mod npy;
pub mod oclgrind;
pub mod perfetto;
pub mod piglit;
pub mod sources;

use cltrace_proto::Call;
use cltrace_proto::file::Trace;
use cltrace_proto::state::State;

use crate::Result;

/// Shows each call with the state before it, in which kernels have their parameters.
fn walk(trace: &Trace, each: impl FnMut(&State, &Call) -> Result<()>) -> Result<()> {
    crate::trace::walk(trace, u64::MAX, each).map(drop)
}
