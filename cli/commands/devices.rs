//! `cltrace devices`

use std::io::Write;

use anyhow::Result;
use cltrace_analyze::Runner;
use cltrace_driver::registry::Source;
use cltrace_proto::text;
use cltrace_replay::Trouble;
use serde_json::json;

use crate::machine::{self, Machine};
use crate::print::{self, remark};

/// List every device, also those of drivers that are installed but not registered
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cltrace devices")]
pub struct Arguments {
    /// List this one too: the path of a driver, or a driver with settings
    #[arg(short, long, value_name = "D")]
    device: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: machine::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let machine = Machine::new(&arguments.running, &arguments.device)?;
    for name in &arguments.device {
        machine.list.devices_named(name)?;
    }
    if arguments.json {
        writeln!(std::io::stdout(), "{:#}", to_json(&machine))?;
        return Ok(0);
    }
    write!(std::io::stdout(), "{}", to_table(&machine))?;
    for (driver, trouble) in &machine.list.troubled {
        if !matches!(trouble, Trouble::NoDevices(_)) {
            remark(&format!("the driver {}: {trouble}", driver.name));
        }
    }
    if machine.devices().is_empty() {
        remark("this machine has no OpenCL device; `cltrace doctor` says why");
    }
    Ok(0)
}

fn to_json(machine: &Machine) -> serde_json::Value {
    let mut devices = Vec::new();
    for (number, device) in machine.devices().iter().enumerate() {
        let driver = &machine.list.places[number].target.driver;
        devices.push(json!({
            "number": number,
            "driver": device.driver,
            "name": device.name(),
            "platform": device.text("CL_PLATFORM_NAME"),
            "version": device.version().to_string(),
            "driver_version": device.text("CL_DRIVER_VERSION"),
            "library": driver.library.to_string_lossy(),
            "registered": driver.source != Source::Unregistered,
        }));
    }
    let mut problems = Vec::new();
    for (driver, trouble) in &machine.list.troubled {
        problems.push(json!({ "driver": driver.name, "problem": trouble.to_string() }));
    }
    json!({ "devices": devices, "problems": problems })
}

fn to_table(machine: &Machine) -> String {
    let mut rows = Vec::new();
    for (number, device) in machine.devices().iter().enumerate() {
        let mut versions = format!("OpenCL {}  driver {}", device.version(), device.text("CL_DRIVER_VERSION"));
        if machine.list.places[number].target.driver.source == Source::Unregistered {
            versions += "  (not registered)";
        }
        rows.push(vec![
            number.to_string(),
            text::line(machine.list.short_name(number).as_bytes()),
            device.name(),
            versions,
        ]);
    }
    print::table(&rows)
}
