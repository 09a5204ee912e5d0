//! The `--good` option of `explain`, `reduce`, `export` and `report`.

use std::path::Path;

use anyhow::{Context, Result};
use cltrace_analyze::reduce::good::Good;

use crate::input;
use crate::machine::Machine;

#[derive(clap::Args)]
#[group(id = "good-run")]
pub struct Arguments {
    /// The device or trace that has the right results [default: the recording, or another device
    /// here if it was made on the failing one]
    #[arg(long, value_name = "D|TRACE")]
    pub good: Option<String>,
}

impl Arguments {
    /// What the option names: a trace if there is one, else a device.
    pub fn parse(&self, machine: &Machine) -> Result<Option<Good>> {
        let Some(name) = &self.good else { return Ok(None) };
        if input::is_trace_name(name, || machine.select(name).is_ok()) {
            return Ok(Some(Good::Trace(input::open(Some(Path::new(name)))?)));
        }
        Ok(Some(Good::Device(machine.select(name).context("--good")?)))
    }
}
