//! The options of every command that runs a trace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use cltrace_replay::{Limits, Workshop};

#[derive(clap::Args, Clone, Default)]
#[group(id = "running")]
pub struct Arguments {
    /// Report a hang when one call takes this long [default: 120]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<f64>,
    /// Show what the driver prints
    #[arg(short, long)]
    pub verbose: bool,
    /// Do not confine the process that runs the trace
    #[arg(long, help_heading = "Sandbox")]
    pub no_sandbox: bool,
    /// Let the driver, and so the trace, read this file or folder
    #[arg(long, value_name = "PATH", value_parser = existing, help_heading = "Sandbox")]
    allow_read: Vec<PathBuf>,
    /// Let them read and write it
    #[arg(long, value_name = "PATH", value_parser = existing, help_heading = "Sandbox")]
    allow_write: Vec<PathBuf>,
    /// Let them see this environment variable
    #[arg(long, value_name = "NAME", value_parser = name_alone, help_heading = "Sandbox")]
    allow_variable: Vec<String>,
}

fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

fn name_alone(name: &str) -> Result<String> {
    ensure!(!name.contains('='), "give only its name; a value goes with the device, as in --device '{name} pocl'");
    Ok(name.into())
}

impl Arguments {
    pub fn limits(&self) -> Result<Limits> {
        let timeout = Duration::try_from_secs_f64(self.timeout.unwrap_or(120.0)).unwrap_or_default();
        ensure!(!timeout.is_zero(), "--timeout must be a number of seconds above 0");
        Ok(Limits { timeout, sandbox: !self.no_sandbox })
    }

    pub fn workshop(&self) -> Result<Workshop> {
        let mut workshop = Workshop::new(self.limits()?)?;
        workshop.verbose = self.verbose;
        workshop.allowed.readable.clone_from(&self.allow_read);
        workshop.allowed.writable.clone_from(&self.allow_write);
        workshop.allowed.variables.clone_from(&self.allow_variable);
        Ok(workshop)
    }
}
