//! The host's call stack of a call, from a capture with `--stacks`.

use std::collections::BTreeMap;
use std::fmt;

use cltrace_proto::file::Trace;
use cltrace_proto::{Call, text};
use serde::Serialize;

use crate::Findings;

/// A finding shows no more frames than this.
const FRAMES_IN_FINDING: usize = 4;

/// Its texts are safe to print. What the program's symbols do not tell is `None`.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The executable or library, and the offset in it.
    pub module: String,
    pub offset: u64,
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => format!("{}+{:#x}", self.module, self.offset),
        };
        match &self.function {
            Some(function) => write!(out, "{function} at {place}"),
            None => write!(out, "{place}"),
        }
    }
}

impl Frame {
    /// Such as the C++ bindings, which say nothing of the program.
    fn is_in_installed_header(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.starts_with("/usr/include/") || file.contains("/CL/"))
    }
}

/// Innermost first, and up to `main`. Empty where none was recorded.
pub fn stack(trace: &Trace, call: &Call) -> Vec<Frame> {
    let known = |name: &String| if name.is_empty() { None } else { Some(text::line(name.as_bytes())) };
    let mut frames = Vec::new();
    for place in trace.stack(call.stack) {
        let unnamed =
            Frame { function: None, file: None, line: None, module: text::line(&place.module), offset: place.offset };
        for line in &place.lines {
            let number = Some(line.number).filter(|&number| number != 0);
            frames.push(Frame {
                function: known(&line.function),
                file: known(&line.file),
                line: number,
                ..unnamed.clone()
            });
        }
        if place.lines.is_empty() {
            frames.push(unnamed);
        }
        if frames.last().is_some_and(|frame| frame.function.as_deref() == Some("main")) {
            break;
        }
    }
    frames
}

/// The stack from the program's own code on.
pub fn own_stack(trace: &Trace, call: &Call) -> Vec<Frame> {
    let mut frames = stack(trace, call);
    frames.split_off(frames.iter().position(|frame| !frame.is_in_installed_header()).unwrap_or(0))
}

/// Adds to the details of each finding where its call of `trace` was made.
pub fn with_stacks(trace: &Trace, mut findings: Findings) -> Findings {
    if !trace.has_stacks() {
        return findings;
    }
    let mut stacks = BTreeMap::new();
    for finding in findings.findings.iter_mut().chain(&mut findings.notes) {
        let Some(number) = finding.call else { continue };
        let frames = stacks
            .entry(number)
            .or_insert_with(|| trace.calls_from(number).next().map(|call| own_stack(trace, &call)).unwrap_or_default());
        for (depth, frame) in frames.iter().take(FRAMES_IN_FINDING).enumerate() {
            finding.details.push(format!("{} {frame}", if depth == 0 { "called in" } else { "     from" }));
        }
    }
    findings
}
