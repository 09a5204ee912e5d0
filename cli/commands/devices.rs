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
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: machine::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let machine = Machine::new(&arguments.running)?;
    let devices = machine.devices();
    let mut out = std::io::stdout().lock();
    let rows = devices.iter().zip(&machine.targets).enumerate();
    if arguments.json {
        let listed = rows.map(|(number, (device, target))| {
            json!({
                "number": number,
                "driver": device.driver,
                "name": device.name(),
                "platform": device.text("CL_PLATFORM_NAME"),
                "version": device.version().to_string(),
                "driver_version": device.text("CL_DRIVER_VERSION"),
                "library": target.driver.library.to_string_lossy(),
                "registered": target.driver.source != Source::Unregistered,
            })
        });
        let problems = machine
            .troubled
            .iter()
            .map(|(driver, trouble)| json!({ "driver": driver.name, "problem": trouble.to_string() }));
        writeln!(
            out,
            "{:#}",
            json!({ "devices": listed.collect::<Vec<_>>(), "problems": problems.collect::<Vec<_>>() })
        )?;
        return Ok(0);
    }
    let lines = rows.map(|(number, (device, target))| {
        let mark = if target.driver.source == Source::Unregistered { "  (not registered)" } else { "" };
        let version = device.version();
        let release = device.text("CL_DRIVER_VERSION");
        let versions = format!("OpenCL {version}  driver {release}{mark}");
        vec![number.to_string(), text::line(device.driver.as_bytes()), device.name(), versions]
    });
    write!(out, "{}", print::table(&lines.collect::<Vec<_>>()))?;
    for (driver, trouble) in machine.troubled.iter().filter(|(_, trouble)| !matches!(trouble, Trouble::NoDevices(_))) {
        remark(&format!("the driver {}: {trouble}", driver.name));
    }
    if devices.is_empty() {
        remark("this machine has no OpenCL device; `cltrace doctor` says why");
    }
    Ok(0)
}
