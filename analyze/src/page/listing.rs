//! The source that a finding is about, with its line marked.

use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Call, Id, Param, text};
use serde::Serialize;

use crate::Finding;
use crate::source::{self, Unit};

/// How many lines are shown on each side of the marked one, and how much of a line.
const REACH: usize = 200;
const MAX_LINE: usize = 400;

#[derive(Serialize)]
pub struct Listing {
    name: String,
    /// 0 where no line is marked.
    marked: usize,
    lines: Vec<(usize, String)>,
}

/// The call's kernel if it has this name, or else the newest that has.
fn kernel_named<'a>(state: &'a State, call: &Call, name: &str) -> Option<&'a Kernel> {
    if let Some(kernel) = state.kernel_of(call)
        && kernel.name == name
    {
        return Some(kernel);
    }
    let has_name = |&id: &Id| state.kernel(id).is_some_and(|kernel| kernel.name == name);
    let newest = state.objects().map(|(id, _)| id).filter(has_name).max()?;
    state.kernel(newest)
}

/// The finding's own line, or else its kernel's head, or the program that its call builds.
pub fn of_finding(finding: &Finding, call: &Call, state: &State) -> Option<Listing> {
    let head = || {
        let kernel = kernel_named(state, call, finding.kernel.as_ref()?)?;
        source::kernel_lines(state, kernel).into_iter().next()
    };
    let (program, file, marked) = match finding.source.clone().or_else(head) {
        Some(place) => (Id(place.program), place.file, place.line),
        None => (call.id(Param::program).non_null()?, None, 0),
    };
    let units = Unit::all(state, program);
    let bytes = match &file {
        Some(file) => units.iter().find_map(|unit| unit.text(unit.file_named(file)?)),
        None => units.first().map(|unit| unit.source),
    };
    let numbered = (1..).zip(bytes?.trim_ascii_end().split(|&byte| byte == b'\n'));
    let mut lines = Vec::new();
    for (number, line) in numbered.skip(marked.saturating_sub(REACH)).take(2 * REACH) {
        let start = &line[..line.len().min(MAX_LINE)];
        lines.push((number, text::block(start.trim_ascii_end())));
    }
    Some(Listing { name: file.unwrap_or_else(|| state.describe(program)), marked, lines })
}
