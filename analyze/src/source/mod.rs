//! Reads OpenCL C: kernels' signatures, what they do with their pointers, functions and lines.
//!
//! It is no compiler. It never fails and its work is bounded; what it cannot tell, it leaves unknown.

pub(crate) mod added_code;
mod appends;
mod attributes;
mod compiler;
pub(crate) mod constant;
pub(crate) mod element;
mod location;
mod log;
mod macros;
mod outline;
mod packing;
mod parse;
mod pointer;
mod preprocess;
pub(crate) mod shape;
mod signatures;
mod storage;
pub(crate) mod symbol;
#[cfg(test)]
mod tests;
mod token;
pub(crate) mod tree;
mod types;
mod unit;
mod usage;
mod uses;
pub(crate) mod words;

use cltrace_proto::schema::KernelParameter;
use cltrace_proto::state::{Kernel, State};
use cltrace_proto::{Id, text};

pub(crate) use appends::is_appended_to;
pub(crate) use compiler::{CompilerMacros, names_in_conditions, parse_unit};
pub(crate) use location::Location;
pub use log::BuildError;
pub use outline::{Function, functions};
pub(crate) use parse::{KernelShapes, kernel_shapes};
pub use parse::{Parameter, Parsed, Signature, parse};
pub(crate) use preprocess::preprocess_with;
pub use signatures::Signatures;
pub use storage::{Layout, builtin};
pub use token::{Place, tokenize};
pub(crate) use unit::OwnedUnit;
pub use unit::Unit;
pub use usage::{Usage, Use};
pub(crate) use uses::Uses;

use crate::SourceLine;

/// Runs work that recurses through a tree, on a stack that has room for the deepest one.
pub(crate) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    const BYTES_A_LEVEL: usize = 128 << 10;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(tree::MAX_DEPTH * BYTES_A_LEVEL).spawn_scoped(scope, work);
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A kernel's parameters with typedefs resolved: the driver's, or else the source's. Empty if unknown.
/// This may parse the program; [`Signatures`] does so only once.
pub fn parameters(state: &State, kernel: &Kernel) -> Vec<KernelParameter> {
    Signatures::default().parameters(state, kernel.program, &kernel.info)
}

/// A line of a program's source, or of the include file that `file` names. A `file` that is none of
/// those is taken for the compiler's name for the source.
pub fn line(state: &State, program: Id, file: Option<&str>, line: usize) -> Option<SourceLine> {
    let units = Unit::all(state, program);
    let (unit, file) = find_file(&units, file)?;
    unit.line(Place { file, line: line.try_into().ok()? })
}

/// The whole text of the file that [`line`] takes its line from. It is not safe to print.
pub fn file_text<'a>(state: &'a State, program: Id, file: Option<&str>) -> Option<&'a [u8]> {
    let units = Unit::all(state, program);
    let (unit, file) = find_file(&units, file)?;
    unit.text(file)
}

fn find_file<'u, 'a>(units: &'u [Unit<'a>], file: Option<&str>) -> Option<(&'u Unit<'a>, u16)> {
    let included = file.and_then(|path| units.iter().find_map(|unit| Some((unit, unit.file_named(path)?))));
    included.or(units.first().map(|unit| (unit, 0)))
}

/// The lines of a kernel and then of the functions that it calls, as the compiler sees them: with
/// macros expanded and no comments. Empty where the source is unknown.
pub fn kernel_lines(state: &State, kernel: &Kernel) -> Vec<SourceLine> {
    let of_unit = |unit: &Unit| {
        let code = preprocess::preprocess(unit)?.code;
        let reached = outline::reached_from(&code, &kernel.name);
        let lines = reached.into_iter().flat_map(|range| code.slice(range).chunk_by(|a, b| a.place == b.place));
        let line = |tokens: &[token::Token]| {
            let Place { file, line } = tokens[0].place;
            let text = text::line(macros::spelled(tokens).as_bytes());
            SourceLine { program: unit.program.0, file: unit.file_name(file), line: line as usize, text }
        };
        Some(lines.map(line).collect::<Vec<_>>()).filter(|lines| !lines.is_empty())
    };
    Unit::all(state, kernel.program).iter().find_map(of_unit).unwrap_or_default()
}

/// [`kernel_lines`] as one text.
pub fn kernel_text(state: &State, kernel: &Kernel) -> String {
    kernel_lines(state, kernel).iter().flat_map(|line| [&line.text, "\n"]).collect()
}
