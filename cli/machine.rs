//! This machine's devices, as the commands and the analyses use them.

use std::ffi::OsString;

use anyhow::Result;
use cltrace_analyze::Runner;
use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;

/// The layer's library.
pub static LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/layer"));

/// The options of every command that runs a trace.
#[derive(clap::Args, Default)]
#[group(id = "running")]
pub struct Arguments {
    /// Take a driver to hang when one call takes this long [default: 120]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<f64>,
    /// Do not confine the process that runs the trace
    #[arg(long)]
    pub no_sandbox: bool,
}

pub struct Machine {}

impl Machine {
    /// Lists the devices. From now on Ctrl-C sets [`Runner::is_interrupted`].
    pub fn new(_: &Arguments) -> Result<Self> {
        anyhow::bail!("not built yet")
    }

    /// The index of the device that a `D` names.
    pub fn select(&self, _name: &str) -> Result<usize> {
        anyhow::bail!("not built yet")
    }

    /// The devices that the names stand for: `all` is every one, and no name the recorded one.
    pub fn select_many(&self, _names: &[String], _trace: &Trace) -> Result<Vec<usize>> {
        anyhow::bail!("not built yet")
    }

    pub fn library_of(&self, _name: &str) -> Result<OsString> {
        anyhow::bail!("not built yet")
    }

    /// Takes the progress line off the terminal, before results are printed.
    pub fn clear_progress(&self) {}
}

impl Runner for Machine {
    fn devices(&self) -> &[Device] {
        &[]
    }

    fn run(&self, _: &Trace, _: usize, _: &Settings) -> cltrace_analyze::Result<Trace> {
        Err(cltrace_analyze::Error::Interrupted)
    }
}
