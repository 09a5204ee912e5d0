//! Writes out the command buffers of a trace as single commands, so that each launch is a call of its own.

use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::edit::Editor;
use super::walk;
use crate::Result;

/// The launches stay in their order, but call numbers change.
pub fn unrolled(trace: &Trace) -> Result<Trace> {
    let mut editor = Editor::new(trace)?;
    walk(trace, u64::MAX, |state, call| {
        if (call.api().records_command() || call.api().updates_command()) && call.succeeded() {
            for retain in retains(state, call) {
                editor.add(retain)?;
            }
        }
        let is_accepted = call.succeeded() || call.in_flight();
        if is_accepted && let Some((commands, marker)) = state.single_commands(call) {
            for command in commands {
                editor.add(command)?;
            }
            editor.keep(marker)?;
        } else if Id(call.result).is(Kind::CommandBuffer) || call.api().updates_command() {
            // The calls that use it go with it.
            editor.skip(call)?;
        } else {
            editor.keep(call.clone())?;
        }
        Ok(())
    })?;
    editor.finish()
}

/// A command buffer keeps alive what its commands use.
fn retains(state: &State, command: &Call) -> Vec<Call> {
    let mut retains = Vec::new();
    for id in state.held_by_command(command) {
        let (api, param) = match id.kind() {
            Some(Kind::Mem) => (Api::clRetainMemObject, Param::mem),
            Some(Kind::Kernel) => (Api::clRetainKernel, Param::kernel),
            Some(Kind::Sampler) => (Api::clRetainSampler, Param::sampler),
            _ => continue,
        };
        retains.push(Call::with(api, [(param, Value::of_object(id))]));
    }
    retains
}
