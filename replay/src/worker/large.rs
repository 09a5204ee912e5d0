//! Moves the contents of large buffers in pieces, so that a replay needs little memory beside the driver's own.
//!
//! Such a call is marshalled as any other, but the host memory that it gets is never touched, and so never exists.

use cltrace_driver::{PIECE_BYTES, Words, address, out};
use cltrace_proto::cl::*;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Contents, Payload};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param};

use super::player::{Player, Step};

/// Up to this size, a call is made as it was recorded.
pub const LARGE_BYTES: u64 = 128 << 20;

/// A call whose contents go in pieces.
pub enum Pieces {
    /// With what the recording read.
    Read(Payload),
    Write(Payload),
    Create(Payload),
}

/// The offset and size of each piece.
fn pieces(size: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..size).step_by(PIECE_BYTES as usize).map(move |offset| (offset, PIECE_BYTES.min(size - offset)))
}

impl Player {
    /// Decides whether the step's contents go in pieces.
    pub fn plan_pieces(&mut self, step: &mut Step) {
        if step.call.int(Param::size) > LARGE_BYTES {
            step.pieces = self.pieces_of(step);
        }
        if step.pieces.is_some() {
            step.note("a transfer of more than 128 MiB is made in pieces");
        }
    }

    fn pieces_of(&self, step: &Step) -> Option<Pieces> {
        let call = &step.call;
        let size = call.int(Param::size);
        let is_plain_memory = call.get(Param::host).pointer()?.object.is_null();
        // Each piece blocks, which behind a user event could be for ever.
        if self.settings.strict || !call.succeeded() || !is_plain_memory || !self.unset_user_events.is_empty() {
            return None;
        }
        let input = || call.input().map(Data::payload).filter(|input| input.size == size && input.is_kept()).cloned();
        if call.api() == Api::clCreateBuffer {
            let other_flags =
                call.int(Param::flags) & (CL_MEM_USE_HOST_PTR | CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY);
            let is_copy = call.int(Param::flags) & CL_MEM_COPY_HOST_PTR != 0 && other_flags == 0;
            return input().filter(|_| is_copy && self.settings.guard_bytes == 0).map(Pieces::Create);
        }
        if call.int(Param::offset).checked_add(size)? > self.state.mem(call.id(Param::mem))?.size {
            return None;
        }
        let late = if call.blocks() { Vec::new() } else { self.data_at_completion(call)? };
        match call.api() {
            Api::clEnqueueWriteBuffer if late.is_empty() => input().map(Pieces::Write),
            Api::clEnqueueReadBuffer => {
                let own = step.expected.iter().filter(|data| data.call == 0);
                let output = own.chain(&late).find(|data| data.kind() == DataKind::Output);
                Some(Pieces::Read(output.map(Data::payload).cloned().unwrap_or_default()))
            }
            _ => None,
        }
    }

    /// The data that later calls hold for a transfer that does not block. `None` where one uses its host memory.
    fn data_at_completion(&self, transfer: &Call) -> Option<Vec<Data>> {
        let mut data = Vec::new();
        for later in self.trace.calls_from(transfer.number + 1) {
            if later.uses().any(|id| id == Id::new(Kind::Transfer, transfer.number)) {
                return None;
            }
            data.extend(later.data.into_iter().filter(|data| data.call == transfer.number));
            if later.completed.contains(&transfer.number) {
                break;
            }
        }
        Some(data)
    }

    /// A large input as the replay is to record it.
    pub fn record_large_input(&mut self, input: &Payload) -> Payload {
        if !matches!(self.settings.contents(), Contents::All | Contents::Inputs) {
            return Payload { runs: Vec::new(), ..input.clone() };
        }
        let mut recorded = Payload::default();
        for (offset, size) in pieces(input.size) {
            let piece = self.piece_of(input, offset, size);
            recorded.append(&self.spool.payload([&piece[..]], |_, _| true));
        }
        recorded
    }

    fn piece_of(&mut self, input: &Payload, offset: u64, size: u64) -> Vec<u8> {
        self.contents.read_range(input, offset..offset + size).unwrap_or_else(|error| {
            self.remark(format!("inputs were replaced by zeros: {error}"));
            vec![0; size as usize]
        })
    }

    /// Returns what the call returns.
    ///
    /// # Safety
    /// `marshal` has made the step's words.
    pub unsafe fn issue_in_pieces(&mut self, step: &mut Step) -> u64 {
        // SAFETY: the caller's promise.
        let status = unsafe {
            match step.pieces.take() {
                Some(Pieces::Read(expected)) => self.read_in_pieces(step, &expected),
                Some(Pieces::Write(input)) => self.write_in_pieces(step.words, &input),
                Some(Pieces::Create(input)) => {
                    return self.create_and_then(step, |player, write| player.write_in_pieces(write, &input));
                }
                None => Ok(()),
            }
        };
        status.err().unwrap_or(CL_SUCCESS) as u64
    }

    /// # Safety
    /// `whole` are the arguments of a valid read or write of a buffer, and the piece lies within that.
    unsafe fn transfer_piece(&self, api: Api, whole: Words, offset: u64, piece: &mut [u8]) -> Result<(), i32> {
        let [queue, buffer, _blocking, start, size, _host, wait_count, wait_list, event, ..] = whole;
        let length = piece.len() as u64;
        let event = if offset + length == size { event } else { 0 };
        let words = [queue, buffer, 1, start + offset, length, out(piece), wait_count, wait_list, event];
        // SAFETY: the caller's promise, and the call is over when it returns.
        unsafe { self.device.functions.try_call(api, &words) }
    }

    /// # Safety
    /// `marshal` has made the step's words.
    unsafe fn read_in_pieces(&mut self, step: &mut Step, expected: &Payload) -> Result<(), i32> {
        let mut result = Payload::default();
        let mut piece = Vec::new();
        for (offset, size) in pieces(step.call.int(Param::size)) {
            piece.resize(size as usize, 0);
            // SAFETY: the caller's promise.
            unsafe { self.transfer_piece(Api::clEnqueueReadBuffer, step.words, offset, &mut piece) }?;
            self.append_result(&mut result, &piece, expected);
        }
        if let Some(destination) = &mut step.destination {
            destination.recorded = Some(result);
        }
        Ok(())
    }

    /// # Safety
    /// `whole` are the arguments of a valid write of the input's size, but for its host memory.
    unsafe fn write_in_pieces(&mut self, whole: Words, input: &Payload) -> Result<(), i32> {
        for (offset, size) in pieces(input.size) {
            let recorded = self.piece_of(input, offset, size);
            let mut piece = self.addresses.to_replay(&recorded).unwrap_or(recorded);
            // SAFETY: the caller's promise.
            unsafe { self.transfer_piece(Api::clEnqueueWriteBuffer, whole, offset, &mut piece) }?;
        }
        Ok(())
    }

    /// Creates a large buffer that has no contents, filled with one byte.
    ///
    /// # Safety
    /// `marshal` has made the step's words.
    pub unsafe fn create_filled(&mut self, step: &Step, byte: u8) -> u64 {
        let fill = |player: &mut Self, [queue, buffer, _, _, size, ..]: Words| {
            let functions = player.device.functions;
            // SAFETY: a fill of the whole buffer with a pattern of one byte, and a wait for it.
            unsafe {
                functions.try_call(Api::clEnqueueFillBuffer, &[queue, buffer, address(&byte), 1, 0, size])?;
                functions.try_call(Api::clFinish, &[queue])
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.create_and_then(step, fill) }
    }

    /// Creates the step's buffer without contents. `fill` gets the arguments of a write of all of it.
    ///
    /// # Safety
    /// `marshal` has made the words of a `clCreateBuffer`.
    unsafe fn create_and_then(&mut self, step: &Step, fill: impl FnOnce(&mut Self, Words) -> Result<(), i32>) -> u64 {
        let [context, flags, size, _host, errcode, ..] = step.words;
        // SAFETY: the marshalled call, without its host memory.
        let buffer = unsafe {
            self.device.functions.call(Api::clCreateBuffer, &[context, flags & !CL_MEM_COPY_HOST_PTR, size, 0, errcode])
        };
        if buffer == 0 {
            return 0;
        }
        // SAFETY: the driver has just accepted the context.
        let queue = unsafe { self.object(Kind::Context, context) }.new_queue();
        let mut write = Words::default();
        write[..5].copy_from_slice(&[queue.map_or(0, |queue| queue.handle()), buffer, 1, 0, size]);
        let filled = if queue.is_some() { fill(self, write) } else { Err(CL_OUT_OF_RESOURCES) };
        // SAFETY: both were made above. A buffer that cannot be filled is not used again.
        unsafe {
            if let Some(queue) = queue {
                queue.release();
            }
            let Err(status) = filled else { return buffer };
            self.object(Kind::Mem, buffer).release();
            self.arena.outputs.status = status;
        }
        0
    }
}
