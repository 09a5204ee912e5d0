//! `cltrace check`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cltrace_analyze::Runner;
use cltrace_analyze::check::{check, profiles};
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
    let findings = check(&trace, device.as_ref())?;
    let label = device.as_ref().or(trace.device()).map(Device::label);
    let on = label.as_ref().map(|label| format!(" on {label}")).unwrap_or_default();
    let all_clear = format!("no fault found in {}{on}", text::count(trace.call_count(), "call"));
    print::findings(&arguments.printing, findings, &all_clear, serde_json::json!({ "device": label }))
}

fn find_device(name: &str) -> Result<Device> {
    let path = Path::new(name);
    let is_profile = profiles::names().any(|profile| profile == name);
    if !is_profile && (path.is_file() || name.ends_with(".cltrace")) {
        return input::open(Some(path))?.device().cloned().with_context(|| format!("{name} has no device"));
    }
    let here = Machine::new(&machine::Arguments::default())
        .and_then(|machine| Ok(machine.devices()[machine.select(name)?].clone()));
    here.or_else(|error| {
        let names = profiles::names().collect::<Vec<_>>().join(", ");
        let device = profiles::find(name).with_context(|| format!("{error:#}; there are profiles of {names}"))?;
        print::remark(&format!("no such device is here; using the shipped profile of {}", device.label()));
        Ok(device)
    })
}
