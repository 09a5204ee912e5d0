//! What `inspect` finds, as text.

mod command;

use cltrace_analyze::inspect::{History, Node, Overview, Statistics, StepKind, WorkItem};
use cltrace_proto::file::Trace;
use cltrace_proto::text::{self, count, size};

use crate::print::{BOLD, DIM, ERROR, heading, table};
pub use command::{DEFAULT_SLICE, Inspected};

/// The JSON has them all.
const MAX_ROWS: usize = 60;
const MAX_OUTLINE_LINES: usize = 200;
const MAX_NAME: usize = 80;

/// `640×480`.
fn sides(sizes: &[u64]) -> String {
    sizes.iter().map(u64::to_string).collect::<Vec<_>>().join("×")
}

/// Names of C++ kernels can fill pages.
pub fn short(name: &str) -> String {
    if name.chars().count() <= MAX_NAME {
        name.into()
    } else {
        name.chars().take(MAX_NAME - 1).chain(['…']).collect()
    }
}

fn access(reads: bool, writes: bool) -> &'static str {
    match (reads, writes) {
        (true, true) => "reads, writes",
        (true, false) => "reads",
        (false, true) => "writes",
        (false, false) => "",
    }
}

/// `0.0 to 9.5, mean 4.2, 3 NaN`.
fn summary(statistics: &Statistics) -> String {
    let mut parts = Vec::new();
    match (&statistics.range, statistics.mean) {
        (Some([least, most]), _) if least == most && statistics.nan + statistics.infinite == 0 => {
            parts.push(if statistics.count == 1 { least.clone() } else { format!("all {least}") });
        }
        (Some([least, most]), Some(mean)) if mean == 0.0 || (mean as f32).is_normal() => {
            parts.push(format!("{least} to {most}, mean {:?}", mean as f32));
        }
        (Some([least, most]), Some(mean)) => parts.push(format!("{least} to {most}, mean {mean:.6e}")),
        _ => {}
    }
    for (count, name, first) in
        [(statistics.nan, "NaN", statistics.first_nan), (statistics.infinite, "infinite", statistics.first_infinite)]
    {
        parts.extend(first.map(|first| format!("{ERROR}{count} {name}{ERROR:#} from [{first}] on")));
    }
    let member = if statistics.member.is_empty() { String::new() } else { format!("{}: ", statistics.member) };
    member + &parts.join(", ")
}

fn and_more(hidden: u64, noun: &str) -> String {
    if hidden == 0 { String::new() } else { format!("{DIM}and {}{DIM:#}\n", count(hidden, &format!("more {noun}"))) }
}

pub fn overview(trace: &Trace, overview: &Overview) -> String {
    let device = trace.device().map(|device| format!(" on {}", device.label())).unwrap_or_default();
    let command = text::line(&trace.header().command);
    let mut text = format!(
        "{BOLD}{command}{BOLD:#}{device}: {}, {}\n",
        count(overview.calls, "call"),
        launches(overview.launches)
    );

    let mut rows = vec![heading(&["kernel", "launches", "first call", "global size"])];
    for row in overview.kernels.iter().take(MAX_ROWS) {
        let sizes: Vec<_> = row.global_sizes.iter().map(|size| sides(size)).collect();
        let sizes = sizes.join(", ") + if row.has_more_sizes { ", …" } else { "" };
        rows.push(vec![short(&row.kernel), row.launches.to_string(), row.first_call.to_string(), sizes]);
    }
    if rows.len() > 1 {
        text += &format!(
            "\n{}{}",
            table(&rows),
            and_more(overview.kernels.len().saturating_sub(MAX_ROWS) as u64, "kernel")
        );
    }

    let mut rows = vec![heading(&["memory", "size", "what", "type", "passed as", "reads", "writes"])];
    for row in overview.objects.iter().take(MAX_ROWS) {
        let alike = if row.count > 1 { format!(" and {} like it", row.count - 1) } else { String::new() };
        let names = [
            row.object.clone() + &alike,
            size(row.bytes),
            row.description.clone(),
            row.r#type.clone(),
            row.name.clone(),
        ];
        rows.push(names.into_iter().chain([row.reads, row.writes].map(|number| number.to_string())).collect());
    }
    let hidden: u64 = overview.objects.iter().skip(MAX_ROWS).map(|row| row.count).sum();
    if rows.len() > 1 {
        text += &format!("\n{}{}", table(&rows), and_more(hidden + overview.more_objects, "object"));
    }

    let mut rows = vec![heading(&["calls", "commands"])];
    add_nodes(overview, &overview.outline, 0, &mut rows);
    let hidden = rows.len().saturating_sub(MAX_OUTLINE_LINES) as u64 + overview.more_commands;
    rows.truncate(MAX_OUTLINE_LINES);
    if rows.len() > 1 {
        text += &format!("\n{}{}", table(&rows), and_more(hidden, "line"));
    }
    text
}

pub fn launches(count: u64) -> String {
    format!("{count} launch{}", if count == 1 { "" } else { "es" })
}

fn add_nodes(overview: &Overview, nodes: &[Node], depth: usize, rows: &mut Vec<Vec<String>>) {
    let name = |step: usize| {
        let step = &overview.steps[step];
        if step.kind == StepKind::Launch { short(&step.name) } else { format!("{DIM}{}{DIM:#}", step.name) }
    };
    let indent = "  ".repeat(depth);
    for node in nodes {
        let calls = format!("{}..{}", node.first_call, node.last_call);
        match (node.step, &node.body[..]) {
            (Some(step), _) => rows.push(vec![node.first_call.to_string(), indent.clone() + &name(step)]),
            (_, [Node { step: Some(step), .. }]) => {
                rows.push(vec![calls, format!("{indent}{} × {}", name(*step), node.rounds)]);
            }
            _ => {
                rows.push(vec![calls, format!("{indent}{BOLD}{} times:{BOLD:#}", node.rounds)]);
                add_nodes(overview, &node.body, depth + 1, rows);
            }
        }
    }
}

pub fn history(history: &History) -> String {
    let memory = &history.memory;
    let mut text = format!(
        "{BOLD}{}{BOLD:#}: {}, {} of {}",
        memory.object,
        memory.description,
        size(memory.bytes),
        memory.layout.name
    );
    text += &format!(", in {}", count(history.commands, "call"));
    if history.commands > history.moments.len() as u64 {
        text += &format!(", of which these are {} at even distances", history.moments.len());
    }
    let mut rows = vec![heading(&["call", "command", "access", "values after it"])];
    for moment in &history.moments {
        let name = short(&moment.name) + &moment.argument.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let values = moment.statistics.iter().map(summary).collect::<Vec<_>>().join("; ");
        rows.push(vec![moment.call.to_string(), name, access(moment.reads, moment.writes).into(), values]);
    }
    let device = history.device.as_ref().map(|device| format!("\nthe values were recomputed on {device}\n"));
    format!("{text}\n\n{}{}", table(&rows), device.unwrap_or_default())
}

pub fn work_item(story: &WorkItem) -> String {
    let id: Vec<_> = story.item.iter().map(u64::to_string).collect();
    let mut text = format!(
        "{BOLD}work-item ({}) of `{}`{BOLD:#}, call {}, on {}\n\n",
        id.join(","),
        short(&story.kernel),
        story.call,
        story.device
    );
    for line in &story.lines {
        if line.skipped > 0 {
            text += &format!("{DIM}    … | {} are left out{DIM:#}\n", count(line.skipped, "line"));
        }
        let file = line.source.file.as_ref().map(|file| format!("{file}:")).unwrap_or_default();
        text += &format!("{DIM}{:>5} |{DIM:#} {}\n", format!("{file}{}", line.source.line), line.source.text);
        let is_telling = line.evaluations.iter().any(|evaluation| evaluation.kind != "value");
        let skipped = if is_telling { 0 } else { line.evaluations.len().saturating_sub(1) };
        for evaluation in &line.evaluations[skipped..] {
            let (code, value) = (&evaluation.code, &evaluation.value);
            let place = evaluation.place.as_ref().unwrap_or(code);
            text += &match evaluation.kind {
                "assignment" | "store" => format!("            {BOLD}{place} = {value}{BOLD:#}\n"),
                "load" | "condition" => format!("            {place} is {value}\n"),
                "value" if !is_telling => format!("            {code} is {value}\n"),
                _ => String::new(),
            };
        }
    }
    if story.is_cut_short {
        text += &format!("{DIM}it goes on, but the log ends here{DIM:#}\n");
    }
    text
}
