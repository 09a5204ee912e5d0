//! Command buffers: updates of mutable commands, and all of it on a driver that lacks the extension. There the
//! state keeps the commands, and each enqueueing of the buffer enqueues them one by one.

use cltrace_driver::address;
use cltrace_driver::mutable::{Config, DISPATCH_CONFIG, NewArgument};
use cltrace_proto::api::{Origin, status_name};
use cltrace_proto::cl::{CL_COMMAND_BUFFER_FLAGS_KHR, CL_COMMAND_BUFFER_MUTABLE_KHR, CL_INVALID_VALUE};
use cltrace_proto::{Api, Call, Id, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::admit::Skip;
use super::player::{Player, Step};

#[derive(Default)]
pub struct CommandBuffers {
    /// Those that the driver does not have.
    expanded: FxHashSet<Id>,
    /// This driver's handle for each recorded one of a mutable command.
    pub mutable_handles: FxHashMap<(Id, u64), u64>,
}

impl Player {
    /// Whether the call is about a command buffer that this driver cannot have.
    pub fn must_expand(&self, call: &Call) -> bool {
        let api = call.api();
        let flags = call.get(Param::properties).property(CL_COMMAND_BUFFER_FLAGS_KHR).unwrap_or(0);
        let makes_mutable = api == Api::clCreateCommandBufferKHR && flags & CL_COMMAND_BUFFER_MUTABLE_KHR != 0;
        self.command_buffers.expanded.contains(&call.id(Param::commands))
            || (api.function().origin == Origin::Extension("cl_khr_command_buffer") && !self.has(api))
            || ((makes_mutable || api.updates_command()) && !self.has(Api::clUpdateMutableCommandsKHR))
    }

    /// Makes one change, and returns the driver's status.
    ///
    /// # Safety
    /// `marshal` has made the step's words.
    pub unsafe fn update_command(&mut self, step: &Step) -> u64 {
        let call = &step.call;
        let word = |param: Param| call.api().position(param).map_or(0, |index| step.words[index] as usize);
        let key = (call.id(Param::commands), call.int(Param::mutable_handle));
        let dimensions = self
            .state
            .commands(key.0)
            .and_then(|commands| commands.mutable(key.1))
            .map(|(launch, _)| launch.int(Param::dimensions));
        // The driver reads as many sizes as the launch has dimensions.
        let fits = call.api() != Api::updateRange || dimensions == Some(call.int(Param::dimensions));
        let Some(&command) = self.command_buffers.mutable_handles.get(&key).filter(|_| fits) else {
            return CL_INVALID_VALUE as u64;
        };
        let argument =
            NewArgument { index: word(Param::index) as u32, size: word(Param::size), value: word(Param::value) };
        let list = address(&argument) as usize;
        let unchanged = Config { command: command as usize, ..Config::default() };
        let config = match call.api() {
            Api::updateArgument => Config { argument_count: 1, arguments: list, ..unchanged },
            Api::updatePointer => Config { pointer_count: 1, pointers: list, ..unchanged },
            _ => Config { range: [Param::global_offset, Param::global_size, Param::local_size].map(word), ..unchanged },
        };
        let configs = [address(&config) as usize];
        let words = [word(Param::commands) as u64, 1, address(&DISPATCH_CONFIG), address(&configs)];
        // SAFETY: one config for a command of this live buffer, whose parts `marshal` has made.
        unsafe { self.device.functions.call(Api::clUpdateMutableCommandsKHR, &words) }
    }

    pub fn expand_command_buffer(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();
        self.command_buffers.expanded.extend(Id(step.call.result).non_null());
        if (api.records_command() || api.updates_command()) && step.call.succeeded() {
            // A real command buffer would hold these. The references are never given up.
            for id in self.state.held_by_command(&step.call) {
                if let Some(object) = self.live_object(id) {
                    object.retain().ok();
                }
            }
        }
        if step.was_refused() {
            return Err(Skip::Done);
        }
        let (commands, marker) = self.state.single_commands(&step.call).ok_or(Skip::Done)?;
        for command in commands {
            let is_command = command.api().is_command();
            let status = self.add(command, step.call.number);
            if is_command && status != 0 {
                self.remark(format!("a command of a command buffer failed with {}", status_name(status)));
            }
        }
        step.call = marker;
        let lacked = if self.has(api) { "cl_khr_command_buffer_mutable_dispatch" } else { "cl_khr_command_buffer" };
        step.note(format!("command buffers are replayed as single commands: the driver lacks {lacked}"));
        Ok(())
    }
}
