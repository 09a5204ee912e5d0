//! `cl_khr_command_buffer` on a driver that lacks it: the state keeps the commands, and each
//! enqueueing of the buffer enqueues them one by one.

use cltrace_proto::api::status_name;
use cltrace_proto::state::Kernel;
use cltrace_proto::{Api, Call, Id, Param, Value};

use super::admit::Skip;
use super::player::{Player, Step};

/// The function that enqueues the command which `api` records.
fn enqueue_function(api: Api) -> Api {
    use Api::*;
    match api {
        clCommandNDRangeKernelKHR => clEnqueueNDRangeKernel,
        clCommandCopyBufferKHR => clEnqueueCopyBuffer,
        clCommandCopyBufferRectKHR => clEnqueueCopyBufferRect,
        clCommandCopyBufferToImageKHR => clEnqueueCopyBufferToImage,
        clCommandCopyImageKHR => clEnqueueCopyImage,
        clCommandCopyImageToBufferKHR => clEnqueueCopyImageToBuffer,
        clCommandFillBufferKHR => clEnqueueFillBuffer,
        clCommandFillImageKHR => clEnqueueFillImage,
        clCommandSVMMemcpyKHR => clEnqueueSVMMemcpy,
        clCommandSVMMemFillKHR => clEnqueueSVMMemFill,
        _ => clEnqueueBarrierWithWaitList,
    }
}

impl Player {
    pub fn expand_command_buffer(&mut self, step: &mut Step) -> Result<(), Skip> {
        let call = &step.call;
        let origin = step.call.number;
        if call.api().records_command() && call.succeeded() {
            self.keep_alive(call);
        }
        if call.api() != Api::clEnqueueCommandBufferKHR || step.was_refused() {
            return Err(Skip::Done);
        }
        let commands = self.state.commands(call.id(Param::commands)).ok_or(Skip::Done)?.clone();
        let queue = Value::of_object(call.get(Param::queues).objects().next().unwrap_or(commands.queue));
        let on_queue = |call: &Call, api: Api| {
            let mut enqueue = call.through(api);
            enqueue.set(Param::queue, queue.clone());
            enqueue
        };
        let barrier = Call::with(Api::clEnqueueBarrierWithWaitList, [(Param::queue, queue.clone())]);
        let is_in_order = self.state.queue(queue.object()).is_some_and(|queue| queue.is_in_order());
        let mut first = barrier.clone();
        for param in [Param::wait_count, Param::wait_list] {
            first.set(param, call.get(param).clone());
        }
        self.add(first, origin);
        for (command, kernel) in &commands.recorded {
            // A launch has the arguments that its kernel had when it was recorded.
            let id = command.id(Param::kernel);
            let now = self.state.kernel_of(command).cloned();
            self.set_arguments(id, kernel.as_ref(), origin);
            let status = self.add(on_queue(command, enqueue_function(command.api())), origin);
            if status != 0 {
                self.remark(format!("a command of a command buffer failed with {}", status_name(status)));
            }
            self.set_arguments(id, now.as_ref(), origin);
            if !is_in_order {
                self.add(barrier.clone(), origin);
            }
        }
        step.call = on_queue(&step.call, Api::clEnqueueMarkerWithWaitList);
        step.note("command buffers are replayed as single commands: the driver lacks cl_khr_command_buffer");
        Ok(())
    }

    /// A real command buffer would hold what its command uses; these references are never given up.
    fn keep_alive(&self, call: &Call) {
        let mut used: Vec<Id> = call.uses().collect();
        if let Some(kernel) = self.state.kernel_of(call) {
            used.extend(kernel.set_arguments().map(|(_, argument)| argument.value.object()));
        }
        for id in used {
            if let Some(object) = self.live_object(id) {
                object.retain().ok();
            }
        }
    }

    /// Gives kernel `id` the arguments of `like`, except those whose objects are gone.
    pub fn set_arguments(&mut self, id: Id, like: Option<&Kernel>, origin: u64) {
        let Some(like) = like else { return };
        for (index, argument) in like.set_arguments() {
            if argument.value.objects().all(|object| self.state.is_alive(object)) {
                self.add(argument.to_call(id, index), origin);
            }
        }
    }
}
