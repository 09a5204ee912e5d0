//! Turns what Oclgrind reports about one launch into a finding.

use cltrace_proto::state::State;
use cltrace_proto::text;

use super::bounds;
use super::report::Report;
use crate::trace::outline::Launch;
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
    // A compare-and-swap loop starts with a plain load, and tries again if that was stale.
    let is_retried = has("Read-write data race") && does("xchg") && does("= load ");
    if has("divergence detected") {
        Some(Fault::Divergence)
    } else if has("Invalid write of size") {
        Some(Fault::Write)
    } else if has("Invalid read of size") {
        Some(Fault::Read)
    } else if has("not aligned") || has("Unaligned") {
        Some(Fault::Alignment)
    } else if has("data race") && !is_retried {
        Some(Fault::Race)
    } else if has("exceeds static array size") || has("without waiting for events") || has("Invalid wait event") {
        Some(Fault::Other)
    } else {
        // The rest is about mappings and flags, which `check` knows better, or about Oclgrind itself.
        None
    }
}

pub fn line_of(state: &State, launch: &Launch, report: &Report, index: usize) -> Option<SourceLine> {
    let place = report.places.get(index)?;
    source::line(state, launch.kernel.program, place.file, place.line)
}

/// One finding for each kind of fault among the reports, the most basic first. `state` is the one before the launch.
pub fn findings(state: &State, launch: &Launch, reports: &[Report]) -> Vec<Finding> {
    let mut faults = Vec::new();
    // A flood of reports is cut off, and its rest comes with the next launch.
    for report in reports.iter().filter(|report| report.kernel == Some(&launch.kernel.name)) {
        if let Some(fault) = classify(report) {
            faults.push((fault, report));
        }
    }
    // Threads print in any order; the access nearest to the buffer is the same each time.
    faults.sort_by_key(|(fault, report)| (*fault, report.places.is_empty(), report.offset().map(i64::unsigned_abs)));
    let mut findings = Vec::new();
    for alike in faults.chunk_by(|a, b| a.0 == b.0) {
        let (fault, report) = alike[0];
        let times = if alike.len() == 1 { "once".into() } else { format!("at least {} times", alike.len()) };
        findings.push(finding(state, launch, fault, report).detail(format!("Oclgrind reports it {times}")));
    }
    findings
}

fn finding(state: &State, launch: &Launch, fault: Fault, report: &Report) -> Finding {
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
        Fault::Write | Fault::Read => bounds::finding(state, launch, report, source.as_ref(), &item(0)),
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
            .hint(if report.title.to_lowercase().contains("index") {
                "correct the index"
            } else {
                "wait for each asynchronous copy, in all work-items alike"
            }),
    };
    Finding { source, ..finding }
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
