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

fn kernel_named<'a>(state: &'a State, call: &Call, name: &str) -> Option<&'a Kernel> {
    let latest = || {
        let all = state.objects().filter_map(|(id, _)| Some((id, state.kernel(id)?)));
        all.filter(|(_, kernel)| kernel.name == name).max_by_key(|entry| entry.0).map(|entry| entry.1)
    };
    state.kernel_of(call).filter(|kernel| kernel.name == name).or_else(latest)
}

/// The finding's own line, or else its kernel's head, or the program that its call builds.
pub fn of_finding(finding: &Finding, call: &Call, state: &State) -> Option<Listing> {
    let head = || source::kernel_lines(state, kernel_named(state, call, finding.kernel.as_ref()?)?).into_iter().next();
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
    let near = numbered.skip(marked.saturating_sub(REACH)).take(2 * REACH);
    let lines = near.map(|(number, line)| (number, text::block(line[..line.len().min(MAX_LINE)].trim_ascii_end())));
    Some(Listing { name: file.unwrap_or_else(|| state.describe(program)), marked, lines: lines.collect() })
}
