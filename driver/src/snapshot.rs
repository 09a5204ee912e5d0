//! Reads all that a memory object or allocation holds.

use cltrace_proto::cl::*;
use cltrace_proto::state::Mem;
use cltrace_proto::{Api, Kind};

use crate::{Object, address, out};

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
        let queue = self.handle();
        let Target { mem, handle } = target;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(mem.size as usize).map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
        bytes.resize(mem.size as usize, 0);
        let host = out(&mut bytes[..]);
        let origin = [0usize; 3];
        let region = mem.image.map(|image| image.desc.region().map(|side| side as usize));
        // SAFETY: each command reads the whole target into memory of its size, and is over on return.
        let run = |api, words: &[u64]| unsafe { self.functions.try_call(api, words) };
        let read_buffer = |buffer| run(Api::clEnqueueReadBuffer, &[queue, buffer, 1, 0, mem.size, host]);
        if mem.made_with == Api::clCreatePipe {
            return Err(CL_INVALID_MEM_OBJECT);
        }
        if region.is_some() && mem.size == 0 {
            return Err(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
        }

        if mem.made_with == Api::clSVMAlloc {
            run(Api::clEnqueueSVMMemcpy, &[queue, 1, host, *handle, mem.size])?;
        } else if mem.noun() == "allocation" {
            run(Api::clEnqueueMemcpyINTEL, &[queue, 1, host, *handle, mem.size])?;
        } else if mem.flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY) != 0 {
            // The host may not read this object, but it may read a copy.
            let context = self.related(CL_QUEUE_CONTEXT).first().ok_or(CL_INVALID_CONTEXT)?.handle();
            // SAFETY: the queue keeps its context alive, and the buffer has no host memory.
            let copy = unsafe { self.functions.call(Api::clCreateBuffer, &[context, CL_MEM_READ_WRITE, mem.size]) };
            if copy == 0 {
                return Err(CL_MEM_OBJECT_ALLOCATION_FAILURE);
            }
            let copied = match &region {
                Some(region) => {
                    run(Api::clEnqueueCopyImageToBuffer, &[queue, *handle, copy, address(&origin), address(region)])
                }
                None => run(Api::clEnqueueCopyBuffer, &[queue, *handle, copy, 0, 0, mem.size]),
            };
            let read = copied.and_then(|()| run(Api::clFinish, &[queue])).and_then(|()| read_buffer(copy));
            // SAFETY: the copy was made above, and is not used again.
            unsafe { self.sibling(Kind::Mem, copy).release() };
            read?;
        } else if let Some(region) = &region {
            run(Api::clEnqueueReadImage, &[queue, *handle, 1, address(&origin), address(region), 0, 0, host])?;
        } else {
            read_buffer(*handle)?;
        }
        Ok(bytes)
    }
}
