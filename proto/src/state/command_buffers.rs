//! What a command buffer does, as the single commands that any driver has.

use super::{Argument, Commands, Kernel, MAX_KERNEL_ARGUMENTS, State};
use crate::{Api, Call, Id, Kind, Param, Value};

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

impl Commands {
    /// The launch that has this `mutable_handle`, with its kernel.
    pub fn mutable(&self, handle: u64) -> Option<&(Call, Option<Kernel>)> {
        self.recorded.get(self.position_of(handle)?)
    }

    fn position_of(&self, handle: u64) -> Option<usize> {
        self.recorded.iter().rposition(|(command, _)| handle != 0 && command.int(Param::mutable_handle) == handle)
    }
}

impl State {
    pub(super) fn update_command(&mut self, update: &Call) {
        let id = update.id(Param::commands);
        let Some(commands) = self.commands_mut(id) else { return };
        let Some(position) = commands.position_of(update.int(Param::mutable_handle)) else { return };
        let (launch, Some(kernel)) = &mut commands.recorded[position] else { return };
        if update.api() == Api::updateRange {
            for param in [Param::global_offset, Param::global_size, Param::local_size] {
                if !update.get(param).is_null() {
                    launch.set(param, update.get(param).clone());
                }
            }
            return;
        }
        let index = update.int(Param::index);
        if index >= MAX_KERNEL_ARGUMENTS {
            return;
        }
        let set_with =
            if update.api() == Api::updatePointer { Api::clSetKernelArgSVMPointer } else { Api::clSetKernelArg };
        let value = update.get(Param::value).clone();
        let argument = Argument { set_by: update.number, set_with, size: update.int(Param::size), value };
        let mut used = Vec::from_iter(argument.memory().filter(|memory| memory.is(Kind::Mem)));
        kernel.arguments.resize(kernel.arguments.len().max(index as usize + 1), None);
        kernel.arguments[index as usize] = Some(argument);
        used.retain(|memory| self.object(id).is_some_and(|object| !object.holds.contains(memory)));
        self.add_holds(id, used);
    }

    /// For a `clEnqueueCommandBufferKHR`: the calls that do its work, and the marker that then takes its place.
    pub fn single_commands(&self, call: &Call) -> Option<(Vec<Call>, Call)> {
        if call.api() != Api::clEnqueueCommandBufferKHR {
            return None;
        }
        let commands = self.commands(call.id(Param::commands))?;
        let queue = call.get(Param::queues).objects().next().unwrap_or(commands.queue);
        let on_queue = |call: &Call, api: Api| {
            let mut enqueue = call.through(api);
            enqueue.set(Param::queue, Value::of_object(queue));
            enqueue
        };
        let barrier = Call::with(Api::clEnqueueBarrierWithWaitList, [(Param::queue, Value::of_object(queue))]);
        let is_in_order = self.queue(queue).is_some_and(|queue| queue.is_in_order());

        let mut first = barrier.clone();
        for param in [Param::wait_count, Param::wait_list] {
            first.set(param, call.get(param).clone());
        }
        let mut calls = vec![first];
        for (command, kernel) in &commands.recorded {
            // A launch has the arguments that its kernel had when it was recorded.
            let id = command.id(Param::kernel);
            calls.extend(self.argument_calls(id, kernel.as_ref()));
            calls.push(on_queue(command, enqueue_function(command.api())));
            calls.extend(self.argument_calls(id, self.kernel_of(command)));
            if !is_in_order {
                calls.push(barrier.clone());
            }
        }
        Some((calls, on_queue(call, Api::clEnqueueMarkerWithWaitList)))
    }

    /// The calls that give kernel `id` the arguments of `like`, except those whose objects are gone.
    pub fn argument_calls(&self, id: Id, like: Option<&Kernel>) -> Vec<Call> {
        let mut calls = Vec::new();
        for (index, argument) in like.into_iter().flat_map(Kernel::set_arguments) {
            if argument.value.objects().all(|object| self.is_alive(object)) {
                calls.push(argument.to_call(id, index));
            }
        }
        calls
    }

    /// The objects that a `clCommand…` call names, and the arguments of its kernel.
    pub fn held_by_command(&self, command: &Call) -> Vec<Id> {
        let mut used: Vec<Id> = command.uses().collect();
        if let Some(kernel) = self.kernel_of(command) {
            used.extend(kernel.set_arguments().map(|(_, argument)| argument.value.object()));
        }
        used
    }
}
