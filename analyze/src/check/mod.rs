//! Finds faults in a trace without running anything.

use cltrace_proto::file::Trace;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Device};

use crate::{Finding, Findings, Result};

pub fn check(_: &Trace, _: Option<&Device>) -> Result<Findings> {
    Ok(Findings { incomplete: vec!["the rules are not built yet".into()], ..Findings::default() })
}

pub fn why_refused(_: &State, _: &Call, _status: i32, _: &Device, _build_log: &[u8]) -> Option<Finding> {
    None
}
