//! The source that a launch runs, or that a call builds.

use cltrace_proto::file::Trace;
use cltrace_proto::{Param, text};
use serde::Serialize;

use crate::Result;
use crate::source::{self, Unit};
use crate::trace::state_before;

#[derive(Serialize)]
#[non_exhaustive]
pub struct Listing {
    pub program: u64,
    /// An include file's name.
    pub file: Option<String>,
    pub options: String,
    pub text: String,
    /// The first line of the launched kernel, if it is in this file.
    pub head: Option<usize>,
    /// The lines of that kernel and of the functions that it calls.
    pub live_lines: Vec<usize>,
}

/// Each file. There are none for a program whose source is not known.
pub fn listings(trace: &Trace, number: u64) -> Result<Vec<Listing>> {
    let (state, call) = state_before(trace, number)?;
    let kernel = state.kernel_of(&call);
    let lines = kernel.map(|kernel| source::kernel_lines(&state, kernel)).unwrap_or_default();
    let units = match kernel {
        Some(kernel) => Unit::all(&state, kernel.program),
        None if call.id(Param::program).is_null() => Vec::new(),
        None => Unit::of_build(&state, &call),
    };
    let mut listings = Vec::new();
    for unit in units {
        for (index, bytes) in (0..u16::MAX).map_while(|index| Some((index, unit.text(index)?))) {
            let file = unit.file_name(index);
            let is_here = |line: &&crate::SourceLine| line.program == unit.program.0 && line.file == file;
            listings.push(Listing {
                program: unit.program.0,
                options: text::line(unit.options),
                text: text::block(bytes),
                head: lines.first().filter(is_here).map(|line| line.line),
                live_lines: lines.iter().filter(is_here).map(|line| line.line).collect(),
                file,
            });
        }
    }
    Ok(listings)
}
