//! Turns Oclgrind's report of a stray access into a finding that names the argument.

use cltrace_proto::state::State;
use cltrace_proto::text;

use super::report::Report;
use crate::source::words;
use crate::source::words::is_vector_of_three;
use crate::trace::outline::Launch;
use crate::{Finding, SourceLine, source};

pub const BOUNDS_HINT: &str =
    "check the index against the length, and the global size and the element type against the buffer's size";

pub fn finding(state: &State, launch: &Launch, report: &Report, line: Option<&SourceLine>, item: &str) -> Finding {
    let (kind, verb) =
        if report.is_write() { ("out-of-bounds-write", "writes") } else { ("out-of-bounds-read", "reads") };
    let offset = report.offset().unwrap_or(0);
    let size = report.size().unwrap_or(1);
    let space = text::line(report.space().unwrap_or("global").as_bytes());
    let access = format!("work-item {item} {verb} {} at offset {offset}", text::count(size, "byte"));
    let Some((index, length)) = overrun_argument(state, launch, report, line) else {
        let code = spot(state, launch, report).unwrap_or_default();
        let name = code.split('[').next().map(str::trim).filter(|name| words::tokens(name).len() == 1);
        let through = name.map(|name| format!(", through `{}`", text::line(name.as_bytes()))).unwrap_or_default();
        let finding = launch.finding(kind, "certain", format!("{verb} out of bounds in {space} memory{through}"));
        let hint = if space == "global" {
            BOUNDS_HINT
        } else {
            "check the index against the array's length, and that against the work-group size"
        };
        return finding.detail(access).hint(hint);
    };
    let side = if offset < 0 { "before the start" } else { "past the end" };
    let finding =
        launch.finding(kind, "certain", format!("{verb} out of bounds, {side} of {}", launch.argument(index)));
    let finding = Finding {
        argument: Some(index),
        ..finding.detail(format!("{access}, and it holds {}", text::count(length, "byte")))
    };
    let element =
        launch.kernel.parameter(index).map_or("", |parameter| parameter.type_name.trim_end_matches(['*', ' ']));
    let source = state
        .program(launch.kernel.program)
        .map(|program| String::from_utf8_lossy(&program.source))
        .unwrap_or_default();
    match vector_of_three_in(&source, element) {
        Some(vector) => finding.hint(format!(
            "a {vector} takes the room of four elements; check that the host lays the data out so, with cl_{vector}"
        )),
        None => finding.hint(BOUNDS_HINT),
    }
}

/// The argument that the access overran, and its size: of those that are too short for it, one that
/// the line names, and then the longest.
fn overrun_argument(
    state: &State,
    launch: &Launch,
    report: &Report,
    line: Option<&SourceLine>,
) -> Option<(usize, u64)> {
    let offset = report.offset()?;
    let size = report.size()?;
    let space = report.space()?;
    let lengths = launch.kernel.set_arguments().filter_map(|(index, argument)| match (space, argument.memory()) {
        ("global" | "constant", Some(memory)) => Some((index, state.mem(memory)?.size)),
        ("local", None) if argument.value.is_null() => Some((index, argument.size)),
        _ => None,
    });
    let short: Vec<_> =
        lengths.filter(|(_, length)| offset < 0 || (offset as u64).saturating_add(size) > *length).collect();
    let mut expanded = source::kernel_lines(state, &launch.kernel).into_iter();
    let line =
        line.map(|line| expanded.find(|own| (own.line, &own.file) == (line.line, &line.file)).unwrap_or(line.clone()));
    let line = line.as_ref().map_or("", |line| &line.text);
    let spot = spot(state, launch, report).unwrap_or_default();
    let (target, value) = line.split_once('=').unwrap_or((line, line));
    let named_in = |text: &str, index: usize| {
        launch.kernel.parameter(index).is_some_and(|p| words::mentions(text, |word| word == p.name))
    };
    let rank = |&(index, length): &(usize, u64)| {
        let side = if report.is_write() { target } else { value };
        (named_in(&spot, index), named_in(side, index), named_in(line, index), length)
    };
    let best = short.iter().copied().max_by_key(rank)?;
    let is_sure = named_in(line, best.0) || (short.len() == 1 && space != "local");
    if is_sure { Some(best) } else { None }
}

/// The code that makes the access. Clang places a load at the start of its operand, and a store at its `=`.
fn spot(state: &State, launch: &Launch, report: &Report) -> Option<String> {
    let place = report.places.first()?;
    let mut lines = source::file_text(state, launch.kernel.program, place.file)?.split(|&byte| byte == b'\n');
    let (before, after) = lines.nth(place.line.checked_sub(1)?)?.split_at_checked(place.column.checked_sub(1)?)?;
    let code = if report.is_write() || after.get(1) == Some(&b'=') {
        before.rsplit(|byte| b";{".contains(byte)).next()?
    } else {
        after.split(|byte| b"[;".contains(byte)).next()?
    };
    Some(String::from_utf8_lossy(code).into())
}

/// The vector of three that a type is, or that its struct has as a member.
fn vector_of_three_in(source: &str, element: &str) -> Option<String> {
    let name = element.rsplit(' ').next()?;
    let at = words::tokens(source).into_iter().find(|token| token.1 == name)?.0;
    let members = match source[..at].trim_end() {
        _ if is_vector_of_three(name) => name,
        before if before.ends_with('}') => before.rsplit('{').next()?,
        before if before.ends_with("struct") => source[at..].split('}').next()?,
        _ => return None,
    };
    words::matching(members, is_vector_of_three).into_iter().next()
}
