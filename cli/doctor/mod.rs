//! Finds what is wrong with this machine's OpenCL set-up. Whatever loads a loader or a driver runs in
//! another process, since a broken one may crash or hang.

mod drivers;
mod loader;
mod round_trip;
mod system;
pub mod test_program;
mod variables;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cltrace_analyze::{Finding, Findings};
use cltrace_driver::registry::Source;
use cltrace_proto::text;

#[derive(Default)]
pub struct Report {
    pub findings: Findings,
    /// What was checked and is fine.
    pub fine: Vec<String>,
}

impl Report {
    fn problem(&mut self, finding: Finding) {
        self.findings.findings.push(finding);
    }

    fn note(&mut self, note: Finding) {
        self.findings.notes.push(note);
    }
}

/// `limits` say how long a driver may take to load, and whether it is confined.
pub fn examine(limits: &cltrace_replay::Limits) -> Result<Report> {
    let mut report = Report::default();
    let loader = loader::examine(&mut report)?;
    variables::examine(loader.as_ref(), &mut report);
    let drivers = drivers::examine(limits, &mut report);
    if loader.is_some()
        && let Some(working) = drivers.working
    {
        // Compiling a kernel takes much longer than loading a driver.
        let time_limit = limits.timeout.max(Duration::from_secs(60));
        let only = if drivers.needs_isolation { Some((&working, drivers.variable.as_deref())) } else { None };
        match working.source {
            Source::System => round_trip::examine_without_capture(time_limit, &mut report)?,
            _ => round_trip::examine(only, time_limit, limits.sandbox, &mut report)?,
        }
    }
    Ok(report)
}

/// A path or a variable's value, safe to print.
fn shown(path: impl AsRef<Path>) -> String {
    text::line(path.as_ref().as_os_str().as_encoded_bytes())
}
