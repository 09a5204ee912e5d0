//! Builds and runs one small kernel, which shows whether a driver works at all.

use std::ffi::CStr;

use cltrace_proto::Api;
use cltrace_proto::api::status_name;
use cltrace_proto::cl::CL_MEM_WRITE_ONLY;

use crate::{Functions, address, out};

const SOURCE: &CStr = c"kernel void square(global uint *v) { uint i = get_global_id(0); v[i] = i * i; }";

/// The error says what went wrong. Nothing is released.
///
/// # Safety
/// `device` is a live device of the driver or loader that `functions` belong to.
pub unsafe fn run_kernel(functions: &Functions, device: u64) -> Result<(), String> {
    use Api::*;
    let failed = |api: Api, status| format!("{} gave {}", api.name(), status_name(status));
    // SAFETY: each use below passes the function's own parameters, with handles that were just made
    // and memory that outlives the call.
    let run = |api, words: &[u64]| unsafe { functions.try_call(api, words) }.map_err(|status| failed(api, status));
    let create = |api, words: &[u64]| {
        let mut status = 0;
        // SAFETY: as above; the status is the last parameter of each.
        let handle = unsafe { functions.call(api, &[words, &[out(&mut status)]].concat()) };
        if status == 0 { Ok(handle) } else { Err(failed(api, status)) }
    };
    let devices = [device as usize];
    let source = SOURCE.as_ptr();
    let mut squares = [0u32; 64];
    let count = squares.len();
    let size = size_of_val(&squares) as u64;

    let context = create(clCreateContext, &[0, 1, address(&devices), 0, 0])?;
    let queue = create(clCreateCommandQueue, &[context, device, 0])?;
    let program = create(clCreateProgramWithSource, &[context, 1, address(&source), 0])?;
    run(clBuildProgram, &[program, 1, address(&devices), 0, 0, 0])?;
    let kernel = create(clCreateKernel, &[program, address(c"square".as_ptr())])?;
    let buffer = create(clCreateBuffer, &[context, CL_MEM_WRITE_ONLY, size, 0])? as usize;
    run(clSetKernelArg, &[kernel, 0, size_of_val(&buffer) as u64, address(&buffer)])?;
    run(clEnqueueNDRangeKernel, &[queue, kernel, 1, 0, address(&count), 0, 0, 0, 0])?;
    run(clEnqueueReadBuffer, &[queue, buffer as u64, 1, 0, size, out(&mut squares), 0, 0, 0])?;
    if (0..).zip(squares).any(|(i, square)| square != i * i) {
        return Err("a kernel that squares numbers gave wrong results".into());
    }
    Ok(())
}
