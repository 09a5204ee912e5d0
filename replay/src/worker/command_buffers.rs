//! `cl_khr_command_buffer` on a driver that lacks it: the state keeps the commands, and each
//! enqueueing of the buffer enqueues them one by one.

use cltrace_proto::api::status_name;

use super::admit::Skip;
use super::player::{Player, Step};

impl Player {
    pub fn expand_command_buffer(&mut self, step: &mut Step) -> Result<(), Skip> {
        if step.call.api().records_command() && step.call.succeeded() {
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
        step.note("command buffers are replayed as single commands: the driver lacks cl_khr_command_buffer");
        Ok(())
    }
}
