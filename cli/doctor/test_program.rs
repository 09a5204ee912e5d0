//! A small OpenCL program that goes through the real loader as any program
//! does. It is a hidden subcommand, so that it runs in a process of its own.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cltrace_driver::{Driver, Functions, address, out};
use cltrace_proto::api::status_name;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Kind};

use super::system;

pub const COMMAND: &str = "__test-program";
/// Prints the loader's path, and loads no driver.
pub const FIND_LOADER: &str = "loader";
/// Runs a kernel on the first device.
pub const RUN_KERNEL: &str = "kernel";

const SOURCE: &std::ffi::CStr = c"kernel void square(global uint *v) { uint i = get_global_id(0); v[i] = i * i; }";

/// The words that start the test program. It ends itself when `time_limit` runs out.
pub fn words(task: &str, time_limit: Duration) -> Result<[OsString; 4]> {
    Ok([std::env::current_exe()?.into(), COMMAND.into(), task.into(), time_limit.as_secs().to_string().into()])
}

/// Runs a command, and returns what it printed: its output where it succeeded, else its complaint.
pub fn outcome(command: &mut Command) -> Result<Result<String, String>> {
    let output = command.output().context("cannot start cltrace again")?;
    if output.status.success() {
        return Ok(Ok(String::from_utf8_lossy(&output.stdout).trim().into()));
    }
    let printed = cltrace_proto::text::block(&[output.stdout, output.stderr].concat()).replace("cltrace: ", "");
    Ok(Err(if printed.trim().is_empty() { output.status.to_string() } else { printed.trim().into() }))
}

pub fn serve(words: &[OsString]) -> Result<u8> {
    let seconds = words.get(1).and_then(|word| word.to_str()?.parse().ok()).context("no time limit was given")?;
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(seconds));
        crate::print::remark(&format!("the program hung for {seconds} s"));
        // An orderly exit would wait for the driver.
        std::process::abort();
    });
    // SAFETY: this process exists to run the loader's code.
    let loader = unsafe { Driver::load(system::LOADER.as_ref()) }?;
    if words[0] == FIND_LOADER {
        let found = cltrace_driver::system::locate(loader.export(Api::clGetPlatformIDs.name()));
        let (path, _) = found.with_context(|| format!("{} lacks clGetPlatformIDs", system::LOADER))?;
        println!("{}", path.display());
    } else {
        let functions = Functions::new();
        loader.fill_from_exports(&functions);
        run_kernel(&functions)?;
    }
    Ok(0)
}

fn run_kernel(functions: &Functions) -> Result<()> {
    use Api::*;
    let failed = |api: Api, status| anyhow!("{} gave {}", api.name(), status_name(status));
    // SAFETY: each use below passes the function's own parameters, with handles that were just made
    // and memory that outlives the call.
    let run = |api, words: &[u64]| unsafe { functions.try_call(api, words) }.map_err(|status| failed(api, status));
    let create = |api, words: &[u64]| {
        let mut status = 0;
        // SAFETY: as above; the status is the last parameter of each.
        let handle = unsafe { functions.call(api, &[words, &[out(&mut status)]].concat()) };
        if status == 0 { Ok(handle) } else { Err(failed(api, status)) }
    };
    // SAFETY: the addresses are the loader's own exports.
    let platforms = unsafe { functions.list_platforms() }.map_err(|status| failed(clGetPlatformIDs, status))?;
    // SAFETY: the loader has just listed the platform.
    let devices_of = |&platform: &u64| unsafe { functions.object(Kind::Platform, platform) }.devices();
    let first = platforms.iter().flat_map(devices_of).flatten().next().context("the loader offers no device")?;
    let device = first.handle() as usize;
    let source = SOURCE.as_ptr();
    let mut squares = [0u32; 64];
    let count = squares.len();
    let size = size_of_val(&squares) as u64;

    let context = create(clCreateContext, &[0, 1, address(&device), 0, 0])?;
    let queue = create(clCreateCommandQueue, &[context, device as u64, 0])?;
    let program = create(clCreateProgramWithSource, &[context, 1, address(&source), 0])?;
    run(clBuildProgram, &[program, 1, address(&device), 0, 0, 0])?;
    let kernel = create(clCreateKernel, &[program, address(c"square".as_ptr())])?;
    let buffer = create(clCreateBuffer, &[context, CL_MEM_WRITE_ONLY, size, 0])? as usize;
    run(clSetKernelArg, &[kernel, 0, size_of_val(&buffer) as u64, address(&buffer)])?;
    run(clEnqueueNDRangeKernel, &[queue, kernel, 1, 0, address(&count), 0, 0, 0, 0])?;
    run(clEnqueueReadBuffer, &[queue, buffer as u64, 1, 0, size, out(&mut squares), 0, 0, 0])?;
    ensure!((0..).zip(squares).all(|(i, square)| square == i * i), "a kernel that squares numbers gave wrong results");
    Ok(())
}
