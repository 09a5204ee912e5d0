//! `cltrace check`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use cltrace_analyze::Runner;
use cltrace_analyze::check::{check, profiles};
use cltrace_analyze::show::with_stacks;
use cltrace_proto::{Device, text};

use crate::machine::{self, Machine};
use crate::{input, print};

/// Find exceeded limits and misuse of the API, without running anything
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace check app.cltrace
  cltrace check app.cltrace --device nvidia
  cltrace check app.cltrace --device from-the-user.cltrace")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// A device here, a shipped profile, or a trace that stands for its device [default: the recorded one]
    #[arg(long, short, value_name = "D")]
    device: Option<String>,
    #[command(flatten)]
    printing: print::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let trace = input::open(arguments.trace.as_deref())?;
    let device = arguments.device.as_deref().map(find_device).transpose()?;
    let findings = with_stacks(&trace, check(&trace, device.as_ref())?);
    let label = device.as_ref().or(trace.device()).map(Device::label);
    let on = label.as_ref().map(|label| format!(" on {label}")).unwrap_or_default();
    let all_clear = format!("no fault found in {}{on}", text::count(trace.call_count(), "call"));
    print::findings(&arguments.printing, findings, &all_clear, serde_json::json!({ "device": label }))
}

fn find_device(name: &str) -> Result<Device> {
    if let Some(profile) = profiles::find(name) {
        if let Some(device) = installed_driver(name) {
            return Ok(device);
        }
        print::remark(&format!("no such device is here; using the shipped profile of {}", profile.label()));
        return Ok(profile);
    }
    if input::is_trace_name(name, || device_here(name).is_ok()) {
        let trace = input::open(Some(Path::new(name)))?;
        return trace.device().cloned().with_context(|| format!("{name} has no device"));
    }
    let profile_names = profiles::names().collect::<Vec<_>>().join(", ");
    device_here(name).map_err(|error| anyhow!("{error:#}; there are profiles of {profile_names}"))
}

fn device_here(name: &str) -> Result<Device> {
    let machine = Machine::new(&machine::Arguments::default(), [&name.to_owned()])?;
    Ok(machine.devices()[machine.select(name)?].clone())
}

/// Only the driver of that very name stands in for a profile. PoCL calls its device "Intel(R) Xeon", and is not `intel`.
fn installed_driver(name: &str) -> Option<Device> {
    let device = device_here(name).ok()?;
    if device.driver.eq_ignore_ascii_case(name) { Some(device) } else { None }
}
