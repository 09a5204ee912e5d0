//! Turns what Oclgrind reports about one launch into a finding.

use cltrace_proto::state::State;
use cltrace_proto::text;

use super::report::Report;
use crate::explain::guards::BOUNDS_HINT;
use crate::explain::outline::Launch;
use crate::explain::private_memory::is_vector_of_three;
use crate::explain::words;
use crate::{Finding, SourceLine, source};

/// In the order in which one may cause the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Divergence,
    Write,
    Read,
    Alignment,
    Race,
    Other,
}

fn classify(report: &Report) -> Option<Fault> {
    let has = |part: &str| report.title.contains(part);
    let does = |operation: &str| report.places.iter().any(|place| place.instruction.contains(operation));
    Some(match () {
        () if has("divergence detected") => Fault::Divergence,
        () if has("Invalid write of size") => Fault::Write,
        () if has("Invalid read of size") => Fault::Read,
        () if has("not aligned") || has("Unaligned") => Fault::Alignment,
        // A compare-and-swap loop starts with a plain load, and tries again if that was stale.
        () if has("Read-write data race") && does("xchg") && does("= load ") => return None,
        () if has("data race") => Fault::Race,
        () if has("exceeds static array size") || has("without waiting for events") || has("Invalid wait event") => {
            Fault::Other
        }
        // The rest is about mappings and flags, which `check` knows better, or about Oclgrind itself.
        () => return None,
    })
}

pub fn line_of(state: &State, launch: &Launch, report: &Report, index: usize) -> Option<SourceLine> {
    let place = report.places.get(index)?;
    source::line(state, launch.kernel.program, place.file, place.line)
}

/// The finding for the most basic fault among the reports. `state` is the one before the launch.
pub fn finding(state: &State, launch: &Launch, reports: &[Report]) -> Option<Finding> {
    let faults = || reports.iter().filter_map(|report| Some((classify(report)?, report)));
    // Threads print in any order; the access nearest to the buffer is the same each time.
    let (fault, report) = faults().min_by_key(|(fault, report)| (*fault, report.offset().map(i64::unsigned_abs)))?;
    let source = line_of(state, launch, report, 0);
    let item = |index: usize| format!("({})", text::line(report.work_items.get(index).unwrap_or(&"?").as_bytes()));
    let finding = match fault {
        Fault::Divergence => {
            let detail = report.remark.map(|remark| text::line(remark.to_lowercase().as_bytes()));
            launch
                .finding("barrier-divergence", "certain", "has a barrier that not all work-items of a group reach")
                .detail(detail.unwrap_or_else(|| "work-items of one group wait at different barriers".into()))
                .hint("every work-item must reach every barrier: put the condition round the work, and do not return early")
        }
        Fault::Write | Fault::Read => out_of_bounds(state, launch, report, fault, source.as_ref(), &item(0)),
        Fault::Alignment => launch
            .finding("misaligned-access", "certain", "goes through a pointer that is not aligned to its type")
            .detail(format!("work-item {} is the first that does", item(0)))
            .hint("a vector pointer must be aligned to the whole vector: use vloadN and vstoreN, or pad the rows"),
        Fault::Race => {
            let other = line_of(state, launch, report, 1).filter(|other| Some(other) != source.as_ref());
            let other =
                other.map(|other| format!(" (at line {}, `{}`)", other.line, other.text.trim())).unwrap_or_default();
            race(launch, report, source.as_ref()).detail(format!(
                "work-item {} uses the same address as work-item {}{other}, and nothing orders them",
                item(0),
                item(1)
            ))
        }
        Fault::Other => launch
            .finding(
                "invalid-operation",
                "certain",
                format!("does what OpenCL C leaves undefined: {}", text::line(report.title.as_bytes())),
            )
            .hint("correct the index, or wait for the copy's event"),
    };
    let count = faults().filter(|(other, _)| *other == fault).count() as u64;
    Some(Finding {
        source,
        ..finding.detail(format!(
            "Oclgrind reports it {}",
            if count == 1 { "once".into() } else { format!("at least {count} times") }
        ))
    })
}

fn race(launch: &Launch, report: &Report, line: Option<&SourceLine>) -> Finding {
    let kind = if report.title.starts_with("Write") { "write-write" } else { "read-write" };
    let space = if report.space() == Some("local") { "local" } else { "global" };
    let finding = launch.finding("data-race", "certain", format!("has a {kind} data race in {space} memory"));
    if space == "local" {
        return finding
            .hint("put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses; work-items need not run in lock-step");
    }
    let buffers: Vec<_> =
        launch.kernel.set_arguments().filter_map(|(index, argument)| Some((index, argument.memory()?))).collect();
    let twice = buffers
        .iter()
        .find_map(|first| Some((first.0, buffers.iter().find(|other| other.1 == first.1 && other.0 > first.0)?.0)));
    let is_named = |index: usize| {
        launch.kernel.parameter(index).zip(line).is_none_or(|(parameter, line)| line.text.contains(&parameter.name))
    };
    match twice.filter(|&(first, second)| is_named(first) || is_named(second)) {
        Some((first, second)) => finding
            .detail(format!("{} and {} are the same buffer", launch.argument(first), launch.argument(second)))
            .hint("give the output a buffer of its own"),
        None => {
            finding.hint("within a group, put barrier(CLK_GLOBAL_MEM_FENCE) between them; across groups, use atomics or a second buffer")
        }
    }
}

fn out_of_bounds(
    state: &State,
    launch: &Launch,
    report: &Report,
    fault: Fault,
    line: Option<&SourceLine>,
    item: &str,
) -> Finding {
    let (kind, verb) =
        if fault == Fault::Write { ("out-of-bounds-write", "writes") } else { ("out-of-bounds-read", "reads") };
    let (offset, size) = (report.offset().unwrap_or(0), report.size().unwrap_or(1));
    let space = text::line(report.space().unwrap_or("global").as_bytes());
    let access = format!("work-item {item} {verb} {} at offset {offset}", text::count(size, "byte"));
    let Some((index, length)) = overrun_argument(state, launch, report, line) else {
        let finding = launch.finding(kind, "certain", format!("{verb} out of bounds in {space} memory"));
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
    let (offset, size, space) = (report.offset()?, report.size()?, report.space()?);
    let lengths = launch.kernel.set_arguments().filter_map(|(index, argument)| match (space, argument.memory()) {
        ("global" | "constant", Some(memory)) => {
            Some((index, state.mem(memory).filter(|mem| mem.image.is_none())?.size))
        }
        ("local", None) if argument.value.is_null() => Some((index, argument.size)),
        _ => None,
    });
    let short: Vec<_> =
        lengths.filter(|(_, length)| offset < 0 || (offset as u64).saturating_add(size) > *length).collect();
    let (line, is_store) = (line.map_or("", |line| &line.text), report.title.contains("write"));
    let (target, value) = line.split_once('=').unwrap_or((line, line));
    let named_in = |text: &str, index: usize| {
        launch.kernel.parameter(index).is_some_and(|p| words::mentions(text, |word| word == p.name))
    };
    let rank = |&(index, length): &(usize, u64)| {
        (named_in(if is_store { target } else { value }, index), named_in(line, index), length)
    };
    let best = short.iter().copied().max_by_key(rank)?;
    (rank(&best).1 || (short.len() == 1 && space != "local")).then_some(best)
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
