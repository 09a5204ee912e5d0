//! A small OpenCL program that goes through the real loader as any program
//! does. It is a hidden subcommand, so that it runs in a process of its own.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cltrace_driver::{Driver, Functions, trial};
use cltrace_proto::api::status_name;
use cltrace_proto::{Api, Kind};

use super::system;

pub const COMMAND: &str = "__test-program";
/// Prints the loader's path, and loads no driver.
pub const FIND_LOADER: &str = "loader";
/// Runs a kernel on the first device.
pub const RUN_KERNEL: &str = "kernel";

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
    // SAFETY: the addresses are the loader's own exports.
    let platforms = unsafe { functions.list_platforms() };
    let platforms = platforms.map_err(|status| anyhow!("clGetPlatformIDs gave {}", status_name(status)))?;
    // SAFETY: the loader has just listed the platform.
    let devices_of = |&platform: &u64| unsafe { functions.object(Kind::Platform, platform) }.devices();
    let first = platforms.iter().flat_map(devices_of).flatten().next().context("the loader offers no device")?;
    // SAFETY: the loader has just listed the device.
    unsafe { trial::run_kernel(functions, first.handle()) }.map_err(anyhow::Error::msg)
}
