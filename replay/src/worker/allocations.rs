//! Writes into SVM and USM allocations that the host cannot reach, with commands on a queue of the player's own.

use cltrace_driver::address;
use cltrace_proto::api::status_name;
use cltrace_proto::cl::*;
use cltrace_proto::state::Detail;
use cltrace_proto::{Api, Call, Data, Id, Param};

use super::player::Player;

impl Player {
    /// Fills a new allocation at address `at`, if the settings ask for that.
    ///
    /// # Safety
    /// `call` has just returned `at`.
    pub unsafe fn fill_allocation(&mut self, call: &Call, at: u64) {
        let Some(byte) = self.settings.fill.map(|fill| fill as u8) else { return };
        let fill = if call.api() == Api::clSVMAlloc { Api::clEnqueueSVMMemFill } else { Api::clEnqueueMemFillINTEL };
        let functions = self.device.functions;
        // SAFETY: the command fills the allocation that was just made, to its size.
        let enqueue =
            |queue| unsafe { functions.try_call(fill, &[queue, at, address(&byte), 1, call.int(Param::size)]) };
        self.on_own_queue(call.id(Param::context), enqueue).ok();
    }

    /// Repeats stores that the host made straight into device memory, which only a CPU driver allows.
    pub fn copy_into_allocation(&mut self, data: &Data, bytes: &[u8]) {
        let id = Id(data.object);
        if !self.state.is_alive(id) {
            return;
        }
        let Some(mem) = self.state.mem(id) else { return };
        let copy = if mem.made_with == Api::clSVMAlloc { Api::clEnqueueSVMMemcpy } else { Api::clEnqueueMemcpyINTEL };
        let functions = self.device.functions;
        let base = self.handle(id);
        let enqueue = |queue| {
            let mut rest = bytes;
            for piece in data.pieces() {
                let length = piece.end - piece.start;
                let part = rest.split_off(..length as usize).ok_or(CL_INVALID_VALUE)?;
                if piece.end > mem.size {
                    return Err(CL_INVALID_VALUE);
                }
                let words = [queue, CL_FALSE.into(), base + piece.start, address(part.as_ptr()), length];
                // SAFETY: the piece lies inside the live allocation, and `bytes` outlive the queue.
                unsafe { functions.try_call(copy, &words) }?;
            }
            Ok(())
        };
        if let Err(status) = self.on_own_queue(mem.context, enqueue) {
            self.remark(format!("the host's stores into device memory were not made: {}", status_name(status)));
        }
    }

    /// Gives `enqueue` a new queue, and returns when its commands are over.
    fn on_own_queue(&self, context: Id, enqueue: impl FnOnce(u64) -> Result<(), i32>) -> Result<(), i32> {
        let functions = self.device.functions;
        let device = match self.state.object(context).map(|object| &object.detail) {
            Some(Detail::Context(devices)) => devices.first().and_then(|&first| self.devices.other(first)),
            _ => None,
        };
        let words = [self.handle(context), device.unwrap_or(self.device.object.handle())];
        // SAFETY: the context is alive, since an allocation holds it, and has that device.
        let queue = unsafe { functions.call(Api::clCreateCommandQueue, &words) };
        if queue == 0 {
            return Err(CL_INVALID_COMMAND_QUEUE);
        }
        let enqueued = enqueue(queue);
        // SAFETY: the queue is the player's own.
        let finished = unsafe { functions.try_call(Api::clFinish, &[queue]) };
        // SAFETY: as above.
        unsafe { functions.call(Api::clReleaseCommandQueue, &[queue]) };
        enqueued.and(finished)
    }
}
