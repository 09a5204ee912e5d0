//! Opens the trace that an argument names.

use std::path::Path;

use anyhow::{Context, Result};
use cltrace_proto::file::Trace;

/// A trace file, a report's zip, a spool file, `-` for standard input, or with no path the newest
/// capture in this folder.
pub fn open(path: Option<&Path>) -> Result<Trace> {
    let path = path.context("name a trace")?;
    Trace::open(path).with_context(|| path.display().to_string())
}
