//! Reads all that a memory object or allocation holds.

use cltrace_proto::cl::*;
use cltrace_proto::state::Mem;
use cltrace_proto::{Api, Kind};

use crate::{Object, address, out};

/// A buffer or an allocation is read in pieces of this size, which is a whole number of chunks.
pub const PIECE_BYTES: u64 = 16 << 20;

/// What to read: its description, and its handle or address.
pub struct Target {
    pub mem: Mem,
    pub handle: u64,
}

impl Object<'_> {
    /// The target's packed contents, read through this queue with blocking calls.
    ///
    /// # Safety
    /// The target is alive, belongs to the queue's context, and is as its description says.
    pub unsafe fn snapshot(self, target: &Target) -> Result<Vec<u8>, i32> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(target.mem.size as usize).map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
        // SAFETY: the caller's promise.
        unsafe { self.read_in_pieces(target, |piece| bytes.extend_from_slice(piece)) }?;
        Ok(bytes)
    }

    /// The same contents, a piece at a time. An image is one piece.
    ///
    /// # Safety
    /// As for [`Self::snapshot`].
    pub unsafe fn read_in_pieces(self, target: &Target, mut each: impl FnMut(&[u8])) -> Result<(), i32> {
        let mem = &target.mem;
        if mem.made_with == Api::clCreatePipe {
            return Err(CL_INVALID_MEM_OBJECT);
        }
        if mem.image.is_some() && mem.size == 0 {
            return Err(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
        }
        let piece_bytes = if mem.image.is_some() { mem.size } else { PIECE_BYTES };
        let mut piece = Vec::new();
        piece.try_reserve_exact(piece_bytes.min(mem.size) as usize).map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
        for offset in (0..mem.size).step_by(piece_bytes as usize) {
            piece.resize(piece_bytes.min(mem.size - offset) as usize, 0);
            // SAFETY: the caller's promise, and the piece lies within the target.
            unsafe { self.read_piece(target, offset, &mut piece) }?;
            each(&piece);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::snapshot`]. The piece lies within the target, and is all of an image.
    unsafe fn read_piece(self, Target { mem, handle }: &Target, offset: u64, piece: &mut [u8]) -> Result<(), i32> {
        let queue = self.handle();
        let size = piece.len() as u64;
        let host = out(piece);
        let origin = [0usize; 3];
        let region = mem.image.map(|image| image.desc.region().map(|side| side as usize));
        // SAFETY: each command reads the piece into memory of its size, and is over on return.
        let run = |api, words: &[u64]| unsafe { self.functions.try_call(api, words) };
        let read_buffer = |buffer, offset| run(Api::clEnqueueReadBuffer, &[queue, buffer, 1, offset, size, host]);

        if mem.made_with == Api::clSVMAlloc {
            run(Api::clEnqueueSVMMemcpy, &[queue, 1, host, handle + offset, size])
        } else if mem.noun() == "allocation" {
            run(Api::clEnqueueMemcpyINTEL, &[queue, 1, host, handle + offset, size])
        } else if mem.flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY) != 0 {
            // The host may not read this object, but it may read a copy.
            let context = self.related(CL_QUEUE_CONTEXT).first().ok_or(CL_INVALID_CONTEXT)?.handle();
            // SAFETY: the queue keeps its context alive, and the buffer has no host memory.
            let copy = unsafe { self.functions.call(Api::clCreateBuffer, &[context, CL_MEM_READ_WRITE, size]) };
            if copy == 0 {
                return Err(CL_MEM_OBJECT_ALLOCATION_FAILURE);
            }
            let copied = match &region {
                Some(region) => {
                    run(Api::clEnqueueCopyImageToBuffer, &[queue, *handle, copy, address(&origin), address(region)])
                }
                None => run(Api::clEnqueueCopyBuffer, &[queue, *handle, copy, offset, 0, size]),
            };
            let read = copied.and_then(|()| run(Api::clFinish, &[queue])).and_then(|()| read_buffer(copy, 0));
            // SAFETY: the copy was made above, and is not used again.
            unsafe { self.sibling(Kind::Mem, copy).release() };
            read
        } else if let Some(region) = &region {
            run(Api::clEnqueueReadImage, &[queue, *handle, 1, address(&origin), address(region), 0, 0, host])
        } else {
            read_buffer(*handle, offset)
        }
    }
}
