//! The options of `replay` for debugging a driver.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cltrace_replay::Debugging;

use crate::machine;

/// A person at a debugger is not a hang.
const SECONDS_UNDER_WRAPPER: f64 = 1e8;

#[derive(clap::Args)]
#[group(id = "debugging")]
pub struct Arguments {
    /// Run the driver's process under this command, such as 'gdb --args', 'perf record' or valgrind
    #[arg(long, value_name = "COMMAND", requires = "no_sandbox", help_heading = "Debugging")]
    wrapper: Option<String>,
    /// Keep the files that the driver writes, such as its compiler's dumps, in this new folder
    #[arg(long, value_name = "DIR", help_heading = "Debugging")]
    dumps: Option<PathBuf>,
}

impl Arguments {
    /// `None` where neither option is given.
    pub fn prepare(&self, running: &mut machine::Arguments) -> Result<Option<Debugging>> {
        let mut debugging = Debugging::default();
        if let Some(wrapper) = &self.wrapper {
            debugging.wrapper = shlex::split(wrapper).context("--wrapper has a quote that is not closed")?;
            ensure!(!debugging.wrapper.is_empty(), "--wrapper names no command");
            running.verbose = true;
            running.timeout.get_or_insert(SECONDS_UNDER_WRAPPER);
        }
        if let Some(folder) = &self.dumps {
            let cannot_write = || format!("cannot write {}", folder.display());
            std::fs::create_dir_all(folder).with_context(cannot_write)?;
            let is_empty = folder.read_dir().with_context(cannot_write)?.next().is_none();
            ensure!(is_empty, "{} is not empty; --dumps takes a new folder", folder.display());
            debugging.dumps = Some(folder.clone());
        }
        Ok(if self.wrapper.is_some() || self.dumps.is_some() { Some(debugging) } else { None })
    }
}
