//! A fast path for the two most frequent calls: setting an argument, and a launch with no events.
//!
//! It takes only calls for which the player's general path would do nothing but make them, and decodes no `Call`.

use cltrace_driver::address;
use cltrace_proto::file::{Brief, BriefValue, Calls};
use cltrace_proto::state::Argument;
use cltrace_proto::{Api, Id, Kind, Value};

use super::player::Player;

/// A longer value takes the general path.
const MAX_VALUE_BYTES: usize = 128;

/// Aligned for any type of OpenCL C.
#[repr(align(128))]
struct ValueBytes([u8; MAX_VALUE_BYTES]);

impl Player {
    /// Plays the next call if it is such a one, and not past `last`. Returns its number.
    #[inline]
    pub fn play_routine_call(&mut self, calls: &mut Calls, last: u64) -> Option<u64> {
        let outline = calls.peek().filter(|outline| outline.number <= last)?;
        match Api::from_id(outline.function) {
            Api::clSetKernelArg => self.set_argument(&calls.peek_arguments()?, outline.number)?,
            Api::clEnqueueNDRangeKernel => self.launch(&calls.peek_arguments()?, outline.number)?,
            _ => return None,
        }
        calls.pass_over(outline);
        Some(outline.number)
    }

    /// Whether no setting asks for more than the calls themselves.
    pub fn may_take_fast_path(&self) -> bool {
        !self.observes_commands() && !self.probes.are_any_left() && !self.probes.has_ended && self.lacking.is_empty()
    }

    fn live_handle(&self, value: BriefValue, kind: Kind) -> Option<(Id, u64)> {
        let BriefValue::Object(id) = value else { return None };
        if !id.is(kind) {
            return None;
        }
        Some((id, self.live_object(id)?.handle()))
    }

    fn set_argument(&mut self, call: &Brief, number: u64) -> Option<()> {
        let [kernel, BriefValue::Number(index), BriefValue::Number(size), given, BriefValue::Null, ..] = call.arguments
        else {
            return None;
        };
        let (id, kernel) = self.live_handle(kernel, Kind::Kernel)?;
        let mut passed = ValueBytes([0; MAX_VALUE_BYTES]);
        let place = passed.0.get_mut(..usize::try_from(size).ok()?)?;
        let value = match given {
            BriefValue::Bytes(bytes) if bytes.len() == place.len() && self.addresses.to_replay(bytes).is_none() => {
                place.copy_from_slice(bytes);
                Value::of_bytes(bytes)
            }
            BriefValue::Object(_) if place.len() == size_of::<usize>() => {
                let (mem, handle) = self.live_handle(given, Kind::Mem)?;
                place.copy_from_slice(&(handle as usize).to_ne_bytes());
                Value::of_object(mem)
            }
            _ => return None,
        };
        // SAFETY: a live kernel, and a value of the stated size, which is plain bytes or a live memory object.
        if unsafe { self.make(Api::clSetKernelArg, &[kernel, index, size, address(&passed)], call, number) } {
            self.state.set_argument(id, index, Argument { set_by: number, set_with: Api::clSetKernelArg, size, value });
        }
        Some(())
    }

    fn launch(&mut self, call: &Brief, number: u64) -> Option<()> {
        use BriefValue::{Null, Number, Sizes};
        let [queue, kernel, Number(dimensions @ 1..=3), offset, global, local, Number(0), Null, Null] = call.arguments
        else {
            return None;
        };
        let (_, queue) = self.live_handle(queue, Kind::Queue)?;
        let (_, kernel) = self.live_handle(kernel, Kind::Kernel)?;
        let mut words = [queue, kernel, dimensions, 0, 0, 0];
        let mut lists = [[0usize; 3]; 3];
        for (index, value) in [offset, global, local].into_iter().enumerate() {
            match value {
                Null => continue,
                Sizes(sizes) => lists[index] = sizes.map(|size| size as usize),
                _ => return None,
            }
            words[3 + index] = address(&lists[index]);
        }
        // SAFETY: a live queue and kernel, lists of three sizes, and no events.
        unsafe { self.make(Api::clEnqueueNDRangeKernel, &words, call, number) };
        Some(())
    }

    /// Records the call's entry, makes it, and records its status. Returns whether it succeeded.
    ///
    /// # Safety
    /// `words` are arguments that the function may be given.
    #[inline(always)]
    unsafe fn make(&mut self, api: Api, words: &[u64], call: &Brief, origin: u64) -> bool {
        self.encoder.begin_entry(api, call.thread, 0);
        self.encoder.encoded_arguments(call.encoded_arguments);
        self.encoder.origin(origin);
        let number = self.spool.enter(api, call.thread, self.encoder.as_bytes());
        // SAFETY: the caller's promise.
        let status = unsafe { self.device.functions.call(api, words) } as i32;
        self.spool.leave_with_status(number, status);
        status == 0
    }
}
