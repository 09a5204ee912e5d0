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
    /// What the option names: a file if there is one, else a device.
    pub fn parse(&self, machine: &Machine) -> Result<Option<Good>> {
        let Some(name) = &self.good else { return Ok(None) };
        let path = Path::new(name);
        if path.is_file() || name == "-" || name.ends_with(".cltrace") || name.ends_with(".zip") {
            return Ok(Some(Good::Trace(input::open(Some(path))?)));
        }
        Ok(Some(Good::Device(machine.select(name).context("--good")?)))
    }
}
